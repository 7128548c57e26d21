{{- /* nodemend deletes with its own rights, so whoever tells it to must have them too. */}}
{{- define "nodemend.rights" -}}
- name: enabled
  expression: >-
    {{ $enabled := list }}
    {{- range $target, $on := .Values.targets }}{{ if $on }}{{ $enabled = append $enabled $target }}{{ end }}{{ end }}
    {{- toJson $enabled }}
# One check to a variable: an expression's cost limit has room for two.
- name: clusterAPI
  expression: >-
    authorizer.group('cluster.x-k8s.io').resource('machines').namespace(request.namespace).check('delete').allowed()
- name: gardener
  expression: >-
    authorizer.group('machine.sapcloud.io').resource('machines').namespace(request.namespace).check('delete').allowed()
- name: localNodes
  expression: authorizer.group('').resource('nodes').check('delete').allowed()
# This server cannot ask another cluster, so a resource that exists only in roles stands in for its Nodes.
- name: remoteNodes
  expression: >-
    authorizer.group('rights.nodemend.dev').resource('remotenodes').namespace(request.namespace).check('delete').allowed()
- name: may
  expression: >-
    {'clusterAPI': variables.clusterAPI, 'gardener': variables.gardener,
    'localNodes': variables.localNodes, 'remoteNodes': variables.remoteNodes}
- name: names
  expression: >-
    {'clusterAPI': 'machines.cluster.x-k8s.io', 'gardener': 'machines.machine.sapcloud.io',
    'localNodes': 'nodes', 'remoteNodes': 'remotenodes.rights.nodemend.dev'}
# The garbage collector deletes an object whose owner is gone, so to change the owners is to delete.
- name: sameOwners
  expression: >-
    request.operation == 'UPDATE' &&
    dyn(object.metadata).?ownerReferences.orValue([]) == dyn(oldObject.metadata).?ownerReferences.orValue([])
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- $account := printf "system:serviceaccount:%s:nodemend" .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemend-policies
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodemend.dev], apiVersions: ["*"], resources: [healthpolicies], operations: [CREATE, UPDATE, DELETE]}
  variables:
    {{- include "nodemend.rights" . | nindent 4 }}
    # The new spec, then the old. Removing or softening one policy lifts its limits from the machines of another.
    - name: specs
      expression: >-
        [dyn(object), dyn(oldObject)].filter(o, o != null).map(o, o.spec)
    - name: targets
      expression: >-
        variables.specs.map(s, {
          'acts': dyn(s.remediation.mode in ['Approve', 'Automatic']),
          'name': dyn(s.target == 'ClusterAPI' ? 'clusterAPI' : s.target == 'Gardener' ? 'gardener' :
            has(s.kubeconfigSecret) ? 'remoteNodes' : 'localNodes')})
    - name: harmless # nothing changes but labels, annotations or finalizers, or it is paused
      expression: >-
        variables.sameOwners && (object.spec.paused || !oldObject.spec.paused) &&
        variables.specs.all(s, s.all(field, field == 'paused' || variables.specs[0][?field] == variables.specs[1][?field]))
    - name: needed
      expression: variables.targets.filter(t, t.acts).map(t, t.name)
  validations:
    # In any mode, since a manual Remediation acts under any, and is checked against the enabled targets only.
    - expression: request.operation == 'DELETE' || variables.harmless || variables.targets[0].name in variables.enabled
      messageExpression: >-
        'this target is turned off; set targets.' + string(variables.targets[0].name) + ' in the chart of nodemend'
      reason: Forbidden
    - expression: variables.harmless || variables.needed.all(t, variables.may[t])
      messageExpression: >-
        'to write or delete an Approve or Automatic policy, you need the right to delete ' +
        (variables.needed[0] == variables.needed[size(variables.needed) - 1] ? [variables.needed[0]] : variables.needed)
        .map(t, variables.names[t]).join(' and ')
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemend-remediations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodemend.dev], apiVersions: ["*"], resources: [remediations], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: not-the-watchers-own-work
      expression: >-
        !(request.userInfo.username == '{{ $account }}-watcher' &&
        (request.operation == 'DELETE' || request.operation == 'CREATE' && !object.spec.manual && !object.spec.approved))
  variables:
    {{- include "nodemend.rights" . | nindent 4 }}
    # A Remediation names only a policy, which may be written later. So every target that it could have counts.
    - name: needed
      expression: >-
        variables.enabled.filter(t,
          t != 'localNodes' || request.namespace == '{{ .Release.Namespace }}' || size(variables.enabled) == 1)
    - name: approver
      expression: >-
        authorizer.group('rights.nodemend.dev').resource('approvals').namespace(request.namespace).check('create').allowed()
    - name: dropsOurFinalizer
      expression: >-
        request.operation == 'UPDATE' && dyn(oldObject.metadata).?finalizers.orValue([])
        .exists(f, f.startsWith('nodemend.dev/') && !(f in dyn(object.metadata).?finalizers.orValue([])))
  validations:
    # Without its finalizer, a deleted Remediation goes before its hook, fence or cordon has been taken back.
    - expression: >-
        !variables.dropsOurFinalizer || request.userInfo.username == '{{ $account }}-watcher' ||
        variables.needed.all(t, variables.may[t])
      messageExpression: >-
        'to remove the finalizer of a Remediation, you need the right to delete ' +
        variables.needed.map(t, variables.names[t]).join(' and ')
      reason: Forbidden
    # Deleting one forgets a cancellation and a retry count. The CRD keeps the rest of the spec from changing.
    - expression: >-
        variables.sameOwners && (object.spec.cancelled || !oldObject.spec.cancelled) ||
        variables.needed.all(t, variables.may[t])
      messageExpression: >-
        'to create, revive or delete a Remediation, you need the right to delete ' +
        variables.needed.map(t, variables.names[t]).join(' and ')
      reason: Forbidden
    - expression: >-
        request.operation != 'UPDATE' || !object.spec.approved || oldObject.spec.approved ||
        variables.approver || variables.needed.all(t, variables.may[t])
      messageExpression: >-
        'to approve a Remediation, you need the role nodemend-approver or the right to delete ' +
        variables.needed.map(t, variables.names[t]).join(' and ')
      reason: Forbidden
---
# Workers act on the journal, and it names a cluster, so rights within one namespace are not enough to write it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemend-journals
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodemend.dev], apiVersions: ["*"], resources: [remediations/status], operations: [UPDATE]}
  validations:
    - expression: >-
        request.userInfo.username in ['{{ $account }}-watcher', '{{ $account }}-worker'] ||
        authorizer.group('admissionregistration.k8s.io').resource('validatingadmissionpolicies').check('delete').allowed()
      message: only nodemend writes the status of a Remediation
      reason: Forbidden
{{- $names := list "policies" "remediations" "journals" }}
{{- if .Values.targets.gardener }}
{{- $names = append $names "node-labels" }}
---
# A label is all that ties a Gardener Machine to its Node. Pointed at a bad or missing one, it condemns the Machine.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemend-node-labels
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [machine.sapcloud.io], apiVersions: ["*"], resources: [machines], operations: [UPDATE]}
  matchConditions:
    # Setting it counts too, as it could follow a removal. The provider's controller, which sets it, may delete.
    - name: the-label-changes
      expression: dyn(object.metadata).?labels.?node.orValue('') != dyn(oldObject.metadata).?labels.?node.orValue('')
  variables:
    {{- include "nodemend.rights" . | nindent 4 }}
  validations:
    - expression: variables.gardener
      messageExpression: >-
        'to set, change or remove the node label of a Machine, you need the right to delete ' + variables.names.gardener
      reason: Forbidden
{{- end }}
{{- range $names }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemend-{{ . }}
spec:
  policyName: nodemend-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
