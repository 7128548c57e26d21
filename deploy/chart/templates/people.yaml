{{- /* Roles for people. The chart binds them to nobody. */}}
{{- range list "viewer" "approver" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-{{ . }}
rules:
  - {apiGroups: [nodemend.dev], resources: [healthpolicies, remediations], verbs: [get, list, watch]}
  - {apiGroups: [cluster.x-k8s.io, machine.sapcloud.io], resources: [machines], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodemend-hold], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodemend], verbs: [get]}
  {{- if $.Values.targets.localNodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  {{- end }}
  {{- if eq . "approver" }}
  - {apiGroups: [nodemend.dev], resources: [remediations], verbs: [patch]}
  # No server has this resource. The admission policy asks about it.
  - {apiGroups: [rights.nodemend.dev], resources: [approvals], verbs: [create]}
  {{- end }}
{{- end }}
