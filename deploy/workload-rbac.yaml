# Apply this in a workload cluster, and put the account's token in the Secret that a policy's kubeconfigSecret names.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodemend, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-workload
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # Targets Gardener and Node: verdicts go on the Nodes.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  # Leave alone what a NodeHealthCheck selects.
  - {apiGroups: [remediation.medik8s.io], resources: [nodehealthchecks], verbs: [list, watch]}
  # Only with Karpenter: to see that its own repair is off. Without this, its Nodes are treated as DryRun.
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  # For a drain, and to notice etcd pods in openshift-etcd, for which `etcd.access: External` is refused.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Target Node with action Webhook: cordon, drain and fence.
  - {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # For action Template, add `get` on the templates, and `get, create, patch, delete` on what is made from them.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemend-workload
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend-workload}
subjects:
  - {kind: ServiceAccount, name: nodemend, namespace: kube-system}
---
# Only for control plane machines: the way to etcd, and kubeadm's list of API endpoints.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodemend-workload, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodemend-workload, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-workload}
subjects:
  - {kind: ServiceAccount, name: nodemend, namespace: kube-system}
