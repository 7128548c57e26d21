{{- if not .Values.redis.urlSecret }}
{{- if not .Values.redis.passwordSecret }}
apiVersion: v1
kind: Secret
metadata: {{- include "nodemend.metadata" (list . "nodemend-redis") | nindent 2 }}
data:
  password: {{ lookup "v1" "Secret" .Release.Namespace "nodemend-redis" | dig "data" "password" (randAlphaNum 40 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" (list . "nodemend-redis") | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" "redis" | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
---
# Not a StatefulSet: its pod is replaced only once the dead Node is gone, and that is the repair which needs Redis.
# No disruption budget either, as losing the data is safe.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" (list . "nodemend-redis") | nindent 2 }}
spec:
  replicas: 1
  strategy: # one at a time. Recreate would wait for a pod on a dead Node
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "nodemend.selector" "redis" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.selector" "redis" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodemend.pod" (list . "redis") | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: # the password goes in on stdin, where `ps` cannot see it
            - sh
            - -c
            - |
              exec redis-server - "$@" <<END
              requirepass "${REDIS_PASSWORD:?}"
              END
            - redis-server
          args: [--dir, /data, --appendonly, "yes", --save, ""]
          env: {{- include "nodemend.redisPassword" . | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            exec: # a refusal for want of the password is an answer too
              command: [redis-cli, ping]
            timeoutSeconds: 5
          resources: {{ toJson .Values.redis.resources }}
          {{- include "nodemend.restricted" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          {{- .Values.redis.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
{{- end }}
