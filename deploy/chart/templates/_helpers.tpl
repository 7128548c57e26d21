{{/* One nodemend watches a whole cluster, so names are fixed, and Helm refuses a second release. */}}

{{- define "nodemend.selector" -}}
app.kubernetes.io/name: nodemend
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and the name. */}}
{{- define "nodemend.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  app.kubernetes.io/name: nodemend
{{- end }}

{{- define "nodemend.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every pod's spec has. Takes the root and the component. */}}
{{- define "nodemend.pod" -}}
{{- $values := (first .).Values -}}
{{- $component := index . 1 -}}
enableServiceLinks: false
priorityClassName: {{ $values.priorityClassName | default "nodemend" }}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
tolerations:
  {{- /* Kubernetes would leave a pod on a dead Node for five minutes. */}}
  {{- range list "not-ready" "unreachable" }}
  - key: node.kubernetes.io/{{ . }}
    operator: Exists
    effect: NoExecute
    tolerationSeconds: {{ int $values.evictAfterSeconds }}
  {{- end }}
  {{- range $values.tolerations }}
  - {{ toJson . }}
  {{- end }}
topologySpreadConstraints:
  {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    whenUnsatisfiable: {{ $otherwise }}
    maxSkew: 1
    nodeTaintsPolicy: Honor # or a dead Node would count as a place to spread to
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- include "nodemend.selector" $component | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "nodemend.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "nodemend.redisPassword" -}}
- name: REDIS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ .Values.redis.passwordSecret | default "nodemend-redis" | quote }}, key: password}
{{- end }}

{{- define "nodemend.redisEnv" -}}
{{- if .Values.redis.urlSecret -}}
- name: NODEMEND_REDIS
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.redis.urlSecret }}, key: url}
{{- else -}}
{{ include "nodemend.redisPassword" . }}
- name: NODEMEND_REDIS
  value: redis://:$(REDIS_PASSWORD)@nodemend-redis:6379/0
{{- end }}
{{- end }}

{{/* The mounts and the volumes of every client of Redis. */}}
{{- define "nodemend.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if .Values.redis.tlsSecret }}
- {name: redis-tls, mountPath: /etc/nodemend/redis, readOnly: true}
{{- end }}
{{- end }}

{{- define "nodemend.volumes" -}}
- name: tmp
  emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- with .Values.redis.tlsSecret }}
- name: redis-tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "nodemend.settings" -}}
historyRetention: {{ .Values.historyRetention }}
{{- $kinds := list }}
{{- range .Values.templateKinds }}
{{- $kinds = append $kinds (printf "%s.%s" .kind .group) }}
{{- end }}
templateKinds: {{ toJson $kinds }}
{{- $webhooks := dict }}
{{- range $name, $webhook := .Values.webhooks }}
{{- $_ := set $webhooks $name (set (omit $webhook "keySecret") "keyFile" (printf "/etc/nodemend/keys/%s" $name)) }}
{{- end }}
webhooks: {{ toJson $webhooks }}
{{- end }}
