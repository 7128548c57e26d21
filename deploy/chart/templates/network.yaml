{{- define "nodemend.basicEgress" -}}
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
- ports: [{port: 6379}]
  to:
    - podSelector:
        matchLabels: {{- include "nodemend.selector" "redis" | nindent 10 }}
{{- end }}

{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "nodemend.metadata" (list . "nodemend") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodemend}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [watcher, worker]}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  {{- with $policy.metricsFrom }}
  ingress:
    - ports: [{port: 9780}]
      from: {{ toJson . }}
  {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- include "nodemend.basicEgress" $ | nindent 4 }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- if not .Values.redis.urlSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "nodemend.metadata" (list . "nodemend-redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "nodemend.selector" "redis" | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: nodemend}
{{- end }}
{{- if .Values.flower.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "nodemend.metadata" (list . "nodemend-flower") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "nodemend.selector" "flower" | nindent 6 }}
  policyTypes: [Ingress{{ if not .Values.redis.urlSecret }}, Egress{{ end }}]
  {{- with $policy.flowerFrom }}
  ingress:
    - ports: [{port: 5555}]
      from: {{ toJson . }}
  {{- end }}
  {{- if not .Values.redis.urlSecret }}
  egress: {{- include "nodemend.basicEgress" . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
