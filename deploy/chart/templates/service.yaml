{{- if not (has true (values .Values.targets)) }}
{{- fail "turn on at least one of targets" }}
{{- end }}
# A Secret, as a webhook's URL may hold a token.
apiVersion: v1
kind: Secret
metadata: {{- include "nodemend.metadata" (list . "nodemend-settings") | nindent 2 }}
data:
  settings.yaml: {{ include "nodemend.settings" . | b64enc }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: nodemend
value: 1000000000
description: nodemend must find room in a cluster that has just lost machines.
{{- end }}
{{- range $component, $command := dict "watcher" "watch" "worker" "worker" }}
{{- $own := index $.Values $component }}
{{- $name := printf "nodemend-%s" $component }}
{{- $keys := and (eq $component "worker") $.Values.webhooks }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" (list $ $name) | nindent 2 }}
spec:
  replicas: {{ int $own.replicas }}
  selector:
    matchLabels: {{- include "nodemend.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.selector" $component | nindent 8 }}
      annotations:
        checksum/settings: {{ include "nodemend.settings" $ | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nodemend.pod" (list $ $component) | nindent 6 }}
      containers:
        - name: {{ $component }}
          {{- include "nodemend.image" $ | nindent 10 }}
          args:
            - {{ $command }}
            - --namespace={{ $.Release.Namespace }}
            - --listen=[$(POD_IP)]:9780
            - --config=/etc/nodemend/settings/settings.yaml
            - --log-format=json
            - --log-level={{ $.Values.logLevel }}
            {{- with $own.concurrency }}
            - --concurrency={{ int . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- include "nodemend.redisEnv" $ | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 9780}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          {{- include "nodemend.restricted" $ | nindent 10 }}
          volumeMounts:
            {{- include "nodemend.mounts" $ | nindent 12 }}
            - {name: settings, mountPath: /etc/nodemend/settings, readOnly: true}
            {{- if $keys }}
            - {name: keys, mountPath: /etc/nodemend/keys, readOnly: true}
            {{- end }}
      volumes:
        {{- include "nodemend.volumes" $ | nindent 8 }}
        - name: settings
          secret: {secretName: nodemend-settings}
        {{- if $keys }}
        - name: keys
          projected:
            sources:
              {{- range $webhook, $settings := $keys }}
              - secret:
                  name: {{ quote $settings.keySecret.name }}
                  optional: true # a missing key stops its own webhook, and no other repair
                  items:
                    - {key: {{ quote $settings.keySecret.key }}, path: {{ quote $webhook }}}
              {{- end }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nodemend.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # our own pod must not hold up the drain of a broken machine
  selector:
    matchLabels: {{- include "nodemend.selector" $component | nindent 6 }}
{{- end }}
