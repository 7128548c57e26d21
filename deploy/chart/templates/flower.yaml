{{- if .Values.flower.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" (list . "nodemend-flower") | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" "flower" | nindent 4 }}
  ports:
    - {name: http, port: 5555}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" (list . "nodemend-flower") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "nodemend.selector" "flower" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.selector" "flower" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodemend.pod" (list . "flower") | nindent 6 }}
      containers:
        - name: flower
          {{- include "nodemend.image" . | nindent 10 }}
          args:
            - flower
            - --listen=0.0.0.0:5555 # `kubectl port-forward` arrives on the pod's loopback
            {{- if .Values.flower.writable }}
            - --writable
            {{- end }}
          env:
            {{- include "nodemend.redisEnv" . | nindent 12 }}
            - name: NODEMEND_FLOWER_LOGIN
              valueFrom:
                secretKeyRef:
                  name: {{ required "Flower needs flower.loginSecret" .Values.flower.loginSecret | quote }}
                  key: login
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.flower.resources }}
          {{- include "nodemend.restricted" . | nindent 10 }}
          volumeMounts: {{- include "nodemend.mounts" . | nindent 12 }}
      volumes: {{- include "nodemend.volumes" . | nindent 8 }}
{{- end }}
