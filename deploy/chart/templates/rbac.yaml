{{- $targets := .Values.targets }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-watcher
rules:
  - {apiGroups: [nodemend.dev], resources: [healthpolicies], verbs: [list, watch]}
  - {apiGroups: [nodemend.dev], resources: [healthpolicies/status], verbs: [patch]}
  # `patch` is for its finalizer. The admission policy keeps it from approving or reviving one.
  - {apiGroups: [nodemend.dev], resources: [remediations], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [nodemend.dev], resources: [remediations/status], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # It follows every kind of Machine that the cluster serves, whatever the targets.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines, machinesets, machinedeployments, machinepools, machinehealthchecks]
    verbs: [list, watch]
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [list, watch]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [rke2controlplanes, kthreescontrolplanes, k0scontrolplanes, taloscontrolplanes], verbs: [list, watch]}
  - {apiGroups: [machine.sapcloud.io], resources: [machines, machinesets, machinedeployments], verbs: [list, watch]}
  {{- if $targets.clusterAPI }}
  # Verdicts, and taking back a hook or an order to an owner that no repair stands behind.
  - {apiGroups: [cluster.x-k8s.io], resources: [machines, machines/status], verbs: [patch]}
  {{- end }}
  {{- if $targets.localNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [remediation.medik8s.io], resources: [nodehealthchecks], verbs: [list, watch]}
  # Whether Karpenter's own repair is on. Used only once one of its Nodes is seen.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" (list . "nodemend-watcher") | nindent 2 }}
rules:
  # Repair slots, and `nodemend hold --all`.
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodemend], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-worker
rules:
  - {apiGroups: [nodemend.dev], resources: [healthpolicies], verbs: [get, list]}
  - {apiGroups: [nodemend.dev], resources: [remediations], verbs: [get]}
  - {apiGroups: [nodemend.dev], resources: [remediations/status], verbs: [update]}
  {{- if $targets.clusterAPI }}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines/status], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinesets, machinedeployments, machinepools], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinehealthchecks], verbs: [list]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [get, patch]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [rke2controlplanes, kthreescontrolplanes, k0scontrolplanes, taloscontrolplanes], verbs: [get]}
  {{- end }}
  {{- if $targets.gardener }}
  - {apiGroups: [machine.sapcloud.io], resources: [machines], verbs: [get, list, delete]}
  - {apiGroups: [machine.sapcloud.io], resources: [machinesets, machinedeployments], verbs: [get]}
  {{- end }}
  {{- if $targets.localNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [remediation.medik8s.io], resources: [nodehealthchecks], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- end }}
  {{- range .Values.templateKinds }}
  - apiGroups: [{{ quote .group }}]
    resources: [{{ .templateResource | default (printf "%ss" (lower .kind)) }}]
    verbs: [get]
  - apiGroups: [{{ quote .group }}]
    resources: [{{ .resource | default (printf "%ss" (trimSuffix "Template" .kind | lower)) }}]
    verbs: [get, create, patch, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" (list . "nodemend-worker") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  # The probe of the API server.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- range list "nodemend-watcher" "nodemend-worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodemend.metadata" (list $ .) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" (list $ .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
# Kubeconfigs and etcd's certificates, read by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-secrets
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- range .Values.secretNamespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: nodemend-secrets
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend-secrets}
subjects:
  - {kind: ServiceAccount, name: nodemend-watcher, namespace: {{ quote $.Release.Namespace }}}
  - {kind: ServiceAccount, name: nodemend-worker, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if $targets.localNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodemend-etcd, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodemend-etcd, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-etcd}
subjects:
  - {kind: ServiceAccount, name: nodemend-worker, namespace: {{ quote .Release.Namespace }}}
{{- end }}
