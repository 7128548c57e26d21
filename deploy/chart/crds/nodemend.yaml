---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: healthpolicies.nodemend.dev
  labels:
    clusterctl.cluster.x-k8s.io: ''
    clusterctl.cluster.x-k8s.io/move: ''
spec:
  group: nodemend.dev
  scope: Namespaced
  names:
    kind: HealthPolicy
    plural: healthpolicies
    shortNames:
    - hp
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Target
      type: string
      jsonPath: .spec.target
    - name: Mode
      type: string
      jsonPath: .spec.remediation.mode
    - name: Machines
      type: string
      jsonPath: .status.expectedMachines
    - name: Healthy
      type: string
      jsonPath: .status.currentHealthy
    - name: Allowed
      type: string
      jsonPath: .status.remediationsAllowed
    - name: Valid
      type: string
      jsonPath: .status.conditions[?(@.type=="Valid")].status
    - name: Frozen
      type: string
      jsonPath: .status.conditions[?(@.type=="Frozen")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            properties:
              target:
                default: ClusterAPI
                enum:
                - ClusterAPI
                - Gardener
                - Node
                type: string
              clusterName:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: ClusterAPI only. Its kubeconfig is read from Secret <clusterName>-kubeconfig.
              kubeconfigSecret:
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  key:
                    default: kubeconfig
                    maxLength: 253
                    pattern: ^[-._a-zA-Z0-9]+$
                    type: string
                required:
                - name
                type: object
                description: Required for Gardener. For Node, unset means the cluster that nodemend runs in.
              selector:
                description: Selects Machines, or Nodes for target Node.
                properties:
                  matchLabels:
                    default: {}
                    maxProperties: 64
                    type: object
                    additionalProperties:
                      maxLength: 63
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9])?$
                      type: string
                  matchExpressions:
                    default: []
                    items:
                      properties:
                        key:
                          maxLength: 316
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          default: []
                          items:
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9])?$
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                type: object
              paused:
                default: false
                description: Holds every repair. Verdicts are still written.
                type: boolean
              checks:
                properties:
                  nodeStartupTimeout:
                    default: 10m
                    description: How long a Machine may go without a Node. 0s turns the check off.
                    maxLength: 64
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                    type: string
                  unhealthyNodeConditions:
                    default:
                    - type: Ready
                      status: 'False'
                      timeout: 5m
                    - type: Ready
                      status: Unknown
                      timeout: 5m
                    description: Any one of these makes a machine unhealthy. An explicit [] means none.
                    items:
                      description: A condition that counts as bad, and how long it may last.
                      properties:
                        type:
                          maxLength: 316
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$
                          type: string
                        status:
                          enum: &id001
                          - 'True'
                          - 'False'
                          - Unknown
                          type: string
                        timeout:
                          maxLength: 64
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                          type: string
                      required: &id002
                      - type
                      - status
                      - timeout
                      type: object
                    maxItems: 100
                    type: array
                  unhealthyMachineConditions:
                    default: []
                    description: The same, over the conditions of a Cluster API Machine.
                    items:
                      description: A condition that counts as bad, and how long it may last.
                      properties:
                        type:
                          maxLength: 316
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$
                          type: string
                        status:
                          enum: *id001
                          type: string
                        timeout:
                          maxLength: 64
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                          type: string
                      required: *id002
                      type: object
                    maxItems: 100
                    type: array
                    x-kubernetes-validations:
                    - message: type may not be one of Ready, Available, HealthCheckSucceeded, OwnerRemediated, ExternallyRemediated
                      rule: self.all(r, !(r.type in ['Ready', 'Available', 'HealthCheckSucceeded', 'OwnerRemediated', 'ExternallyRemediated']))
                  recoveryPeriod:
                    default: 1m
                    description: Bad time adds up across recoveries shorter than this.
                    maxLength: 64
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                    type: string
                type: object
                default: {}
              surfaceNodeConditions:
                default: []
                description: Node conditions to mirror on the Cluster API Machine. They never count toward a verdict.
                items:
                  maxLength: 316
                  pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$
                  type: string
                maxItems: 12
                type: array
                x-kubernetes-validations:
                - message: Cluster API or nodemend owns that type
                  rule: self.all(t, !(t in ['Ready', 'Available', 'HealthCheckSucceeded', 'OwnerRemediated', 'ExternallyRemediated',
                    'BootstrapConfigReady', 'BootstrapReady', 'InfrastructureReady', 'NodeReady', 'NodeHealthy', 'Deleting',
                    'Updating', 'Paused', 'UpToDate', 'DrainingSucceeded', 'VolumeDetachSucceeded', 'PreDrainDeleteHookSucceeded',
                    'PreTerminateDeleteHookSucceeded', 'APIServerPodHealthy', 'ControllerManagerPodHealthy', 'SchedulerPodHealthy',
                    'EtcdPodHealthy', 'EtcdMemberHealthy', 'NodeKubeadmLabelsAndTaintsSet', 'ExternalRemediationTemplateAvailable',
                    'ExternalRemediationRequestAvailable']))
              freeze:
                properties:
                  unfrozenGracePeriod:
                    default: 1m
                    description: Time that Nodes get to report after an outage, before any machine fails or is repaired.
                    maxLength: 64
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                    type: string
                  unreachableNodes:
                    default: 60%
                    description: Freeze when this share of a cluster's or a zone's Nodes is Ready=Unknown or missing. Or Never.
                    maxLength: 5
                    pattern: ^(Never|(100|[1-9][0-9]?)%)$
                    type: string
                type: object
                default: {}
              remediation:
                properties:
                  mode:
                    default: DryRun
                    description: DryRun only records; Observe writes verdicts; Approve waits for a person; Automatic repairs.
                    enum:
                    - DryRun
                    - Observe
                    - Approve
                    - Automatic
                    type: string
                  maxUnhealthy:
                    default: 40%
                    description: No repair starts while more machines than this are Unknown, Failed or Remediating.
                    maximum: 999999999
                    minimum: 0
                    pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  unhealthyRange:
                    maxLength: 32
                    pattern: ^\[[0-9]{1,9}-[0-9]{1,9}\]$
                    type: string
                    description: 'Such as [1-5]: repair only while the unhealthy count lies within it. Overrides maxUnhealthy.'
                  maxInFlight:
                    default: 10%
                    description: How many repairs may run at once.
                    maximum: 999999999
                    minimum: 0
                    pattern: ^([0-9]{1,9}|(100|[0-9]{1,2})%)$
                    x-kubernetes-int-or-string: true
                  maxRetry:
                    default: 3
                    description: How often a repair that did not last is repeated.
                    maximum: 2147483647
                    minimum: 0
                    type: integer
                  retryPeriod:
                    default: 0s
                    description: The least time between a repair and its retry.
                    maxLength: 64
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                    type: string
                  minHealthyPeriod:
                    default: 1h
                    description: A replacement that has been Running this long starts with a clean record.
                    maxLength: 64
                    pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                    type: string
                  actions:
                    items:
                      description: One rung of the repair ladder.
                      properties:
                        type:
                          enum:
                          - Delete
                          - Owner
                          - Template
                          - Webhook
                          type: string
                        timeout:
                          default: 30m
                          description: How long to wait for the machine, or its replacement, once the request is delivered.
                          maxLength: 64
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                          type: string
                        templateRef:
                          properties:
                            apiVersion:
                              maxLength: 316
                              pattern: ^[a-z0-9][-a-z0-9.]*/[a-z0-9]+$
                              type: string
                            kind:
                              maxLength: 63
                              pattern: ^[A-Z][A-Za-z0-9]*Template$
                              type: string
                            name:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                            namespace:
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                              type: string
                              description: 'Gardener and Node only: the namespace in the Nodes'' cluster. The default is the
                                policy''s own.'
                          required:
                          - apiVersion
                          - kind
                          - name
                          type: object
                        webhook:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                          description: The name of a webhook in nodemend's settings.
                        effect:
                          enum:
                          - Restart
                          - Replace
                          type: string
                          description: Template and Webhook only. Restart, the default, keeps the machine and its etcd member.
                        drainTimeout:
                          maxLength: 64
                          pattern: ^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h)){1,6})$
                          type: string
                          description: 'Webhook on a plain Node only: how long the drain may take. The default is 5m, and
                            0s means no deadline.'
                        onDrainTimeout:
                          enum:
                          - Proceed
                          - Hold
                          type: string
                          description: 'What follows that deadline. Unset: Hold while the Node is Ready and an eviction is
                            refused, else Proceed.'
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: templateRef goes with type Template
                        rule: (self.type == 'Template') == has(self.templateRef)
                      - message: webhook goes with type Webhook
                        rule: (self.type == 'Webhook') == has(self.webhook)
                    maxItems: 10
                    minItems: 1
                    type: array
                    description: The ladder. The default is one Delete; target Node has no default.
                type: object
                default: {}
              etcd:
                properties:
                  access:
                    default: PortForward
                    description: Through the workload API server to each etcd pod, straight to the members, or no etcd steps
                      at all.
                    enum:
                    - PortForward
                    - Direct
                    - External
                    type: string
                  endpoints:
                    default: []
                    description: 'Direct only: where to ask for the member list.'
                    items:
                      maxLength: 300
                      pattern: ^https://[-A-Za-z0-9.:\[\]]+:[0-9]+/?$
                      type: string
                    maxItems: 16
                    type: array
                  secretName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: 'A Secret with ca.crt, tls.crt and tls.key. Unset: a short-lived certificate is signed with
                      <cluster>-etcd.'
                type: object
                default: {}
            required:
            - selector
            type: object
            x-kubernetes-validations:
            - message: clusterName goes with target ClusterAPI
              rule: (self.target == 'ClusterAPI') == has(self.clusterName)
            - message: target Gardener needs kubeconfigSecret
              rule: self.target != 'Gardener' || has(self.kubeconfigSecret)
          status:
            properties:
              observedGeneration:
                type: integer
              expectedMachines:
                type: integer
              currentHealthy:
                type: integer
              remediationsAllowed:
                type: integer
              conditions:
                items:
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
              unhealthy:
                description: Up to 100 machines that are not Running, the worst first.
                items:
                  properties:
                    name:
                      type: string
                    state:
                      type: string
                    rule:
                      description: What is wrong, in words.
                      type: string
                    deadline:
                      format: date-time
                      type: string
                      description: When it fails, or failed. Unset while a freeze holds that off.
                    detail:
                      type: string
                      description: The reason and message of the matching condition.
                    hold:
                      type: string
                      description: The reason code of what holds its repair.
                    holdMessage:
                      type: string
                    zone:
                      type: string
                      description: That of its Node, which it keeps when the Node goes.
                  required:
                  - name
                  - state
                  - rule
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              unreachable:
                items:
                  description: The cluster or a zone, frozen because too many of its Nodes are unreachable.
                  properties:
                    zone:
                      description: Empty for the whole cluster.
                      type: string
                    reporting:
                      description: How many of its Nodes report. The freeze lasts until more do, or no unreachable machine
                        is left.
                      type: integer
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
            x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: remediations.nodemend.dev
spec:
  group: nodemend.dev
  scope: Namespaced
  names:
    kind: Remediation
    plural: remediations
    shortNames:
    - rem
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Machine
      type: string
      jsonPath: .spec.machine.name
    - name: Policy
      type: string
      jsonPath: .spec.policy
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Retry
      type: string
      jsonPath: .status.retryCount
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        properties:
          spec:
            properties:
              policy:
                description: The HealthPolicy, in the same namespace, whose actions and limits apply.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              machine:
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  uid:
                    maxLength: 64
                    pattern: ^[-0-9a-zA-Z]+$
                    type: string
                required:
                - name
                - uid
                type: object
              etcdMember:
                maxLength: 16
                pattern: ^[0-9a-f]{1,16}$
                type: string
                description: The id, in hexadecimal as etcdctl prints it, of an orphaned member to remove.
              manual:
                default: false
                description: A person asked for this repair, so it needs no Failed verdict.
                type: boolean
              approved:
                default: false
                type: boolean
              cancelled:
                default: false
                description: Ends the repair, unless it is past its first irreversible step.
                type: boolean
            required:
            - policy
            type: object
            x-kubernetes-validations:
            - message: name a machine or an etcdMember, not both
              rule: has(self.machine) != has(self.etcdMember)
            - message: 'etcdMember needs manual: true'
              rule: '!has(self.etcdMember) || self.manual'
            - message: policy and manual are immutable
              rule: self.policy == oldSelf.policy && self.manual == oldSelf.manual
            - message: machine and etcdMember are immutable
              rule: 'has(self.machine) ? has(oldSelf.machine) && self.machine == oldSelf.machine : has(oldSelf.etcdMember)
                && self.etcdMember == oldSelf.etcdMember'
          status:
            properties:
              phase:
                enum:
                - Waiting
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
              reason:
                type: string
              message:
                type: string
              retryCount:
                type: integer
              resetByHand:
                type: boolean
                description: Its retry count began with a manual repair.
              cause:
                description: What is wrong with the machine. Empty for a manual repair of a machine that was not Failed.
                type: string
              rung:
                type: integer
              rungFailure:
                type: string
                description: Why the rung before this one was given up.
              action:
                description: One rung of the repair ladder.
                properties:
                  type:
                    enum:
                    - Delete
                    - Owner
                    - Template
                    - Webhook
                    type: string
                  timeout:
                    description: How long to wait for the machine, or its replacement, once the request is delivered.
                    maxLength: 64
                    type: string
                  templateRef:
                    properties:
                      apiVersion:
                        maxLength: 316
                        type: string
                      kind:
                        maxLength: 63
                        type: string
                      name:
                        maxLength: 253
                        type: string
                      namespace:
                        maxLength: 253
                        type: string
                        description: 'Gardener and Node only: the namespace in the Nodes'' cluster. The default is the policy''s
                          own.'
                    required: &id002
                    - apiVersion
                    - kind
                    - name
                    type: object
                  webhook:
                    maxLength: 253
                    type: string
                    description: The name of a webhook in nodemend's settings.
                  effect:
                    enum:
                    - Restart
                    - Replace
                    type: string
                    description: Template and Webhook only. Restart, the default, keeps the machine and its etcd member.
                  drainTimeout:
                    maxLength: 64
                    type: string
                    description: 'Webhook on a plain Node only: how long the drain may take. The default is 5m, and 0s means
                      no deadline.'
                  onDrainTimeout:
                    enum:
                    - Proceed
                    - Hold
                    type: string
                    description: 'What follows that deadline. Unset: Hold while the Node is Ready and an eviction is refused,
                      else Proceed.'
                required:
                - type
                type: object
              next:
                description: The task that is due.
                enum: &id001
                - cordon_node
                - drain_node
                - move_leadership
                - add_hook
                - remove_member
                - forget_endpoint
                - mark_control_plane
                - delete_machine
                - hand_over
                - create_remediator
                - call_webhook
                - release_hook
                - check_remediator
                - fence_node
                - withdraw
                - restore
                type: string
              steps:
                items:
                  properties:
                    name:
                      description: Each value is also the name of the step's Celery task, after `nodemend.`.
                      enum: *id001
                      type: string
                    rung:
                      type: integer
                    state:
                      description: 'Started: a worker is on it. InDoubt: it was sent and not answered. Retrying: it certainly
                        had no effect.'
                      enum:
                      - Started
                      - InDoubt
                      - Retrying
                      - Waiting
                      - Done
                      - Failed
                      - Withdrawn
                      type: string
                    attempts:
                      type: integer
                    startedAt:
                      format: date-time
                      type: string
                    updatedAt:
                      format: date-time
                      type: string
                    message:
                      type: string
                    template:
                      properties:
                        apiVersion:
                          maxLength: 316
                          type: string
                        kind:
                          maxLength: 63
                          type: string
                        name:
                          maxLength: 253
                          type: string
                        namespace:
                          maxLength: 253
                          type: string
                          description: 'Gardener and Node only: the namespace in the Nodes'' cluster. The default is the policy''s
                            own.'
                      required: *id002
                      type: object
                      description: What a remediator's object was made from, so that it can be found when later rungs have
                        run.
                  required:
                  - name
                  - state
                  - startedAt
                  - updatedAt
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              gates:
                items:
                  description: One gate's answer.
                  properties:
                    name:
                      type: string
                    holds:
                      type: boolean
                    message:
                      type: string
                  required:
                  - name
                  - holds
                  - message
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              members:
                description: etcd as last measured for this repair.
                items:
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                    role:
                      type: string
                    health:
                      type: string
                    detail:
                      type: string
                  required:
                  - id
                  - name
                  - role
                  - health
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              replacement:
                properties:
                  name:
                    type: string
                  uid:
                    type: string
                  runningSince:
                    format: date-time
                    type: string
                required:
                - name
                - uid
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replacementNeeded:
                type: boolean
                description: False once its owner had as many machines as it wants without one.
              markLeft:
                type: boolean
                description: Its owner kept remediation-in-progress, which it clears only when it makes a Machine.
              soughtSince:
                format: date-time
                type: string
                description: Since when this finished repair looks for the machine that carries its retry count on.
              cluster:
                description: One workload cluster, as the policies of one namespace reach it.
                properties:
                  namespace:
                    type: string
                  target:
                    enum:
                    - ClusterAPI
                    - Gardener
                    - Node
                    type: string
                  name:
                    type: string
                  secret:
                    properties:
                      name:
                        maxLength: 253
                        type: string
                      key:
                        maxLength: 253
                        type: string
                    required:
                    - name
                    type: object
                required:
                - namespace
                - target
                type: object
              etcd:
                properties:
                  access:
                    description: Through the workload API server to each etcd pod, straight to the members, or no etcd steps
                      at all.
                    enum:
                    - PortForward
                    - Direct
                    - External
                    type: string
                  endpoints:
                    description: 'Direct only: where to ask for the member list.'
                    items:
                      maxLength: 300
                      type: string
                    maxItems: 16
                    type: array
                  secretName:
                    maxLength: 253
                    type: string
                    description: 'A Secret with ca.crt, tls.crt and tls.key. Unset: a short-lived certificate is signed with
                      <cluster>-etcd.'
                type: object
              controlPlane:
                type: boolean
              nodeName:
                type: string
              zone:
                type: string
              bootId:
                type: string
              nodeBefore:
                description: How a Node stood when its repair acted. Only a later report shows that it has recovered.
                properties:
                  uid:
                    description: Empty if the machine had no Node.
                    type: string
                  resourceVersion:
                    type: string
                  conditions:
                    description: A digest of their types and statuses.
                    type: string
                  heartbeat:
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              baseline:
                description: The newest machines of a lineage when a repair began. It tells replacements from them without
                  a clock.
                properties:
                  lineage:
                    type: string
                  created:
                    type: integer
                  uids:
                    items:
                      type: string
                    type: array
                  name:
                    type: string
                    description: 'Plain Nodes only: one with this name is a replacement too.'
                  group:
                    type: string
                    description: 'Plain Nodes only: so is one of this autoscaled group.'
                required:
                - lineage
                - created
                - uids
                type: object
                x-kubernetes-preserve-unknown-fields: true
              owner:
                properties:
                  kind:
                    type: string
                  name:
                    type: string
                  uid:
                    type: string
                required:
                - kind
                - name
                - uid
                type: object
                description: The set, deployment or control plane that would make the replacement.
                x-kubernetes-preserve-unknown-fields: true
              member:
                description: The id of the machine's etcd member.
                type: string
              poweredOff:
                type: boolean
              providerBusy:
                type: boolean
                description: The provider has said that it is at work, so asking again starts nothing new.
              evictedAt:
                format: date-time
                type: string
                description: When its drain first evicted a pod.
              startedAt:
                format: date-time
                type: string
              rungDeadline:
                format: date-time
                type: string
              rungClock:
                format: date-time
                type: string
                description: Freezes before this moment are already part of the deadline.
              finishedAt:
                format: date-time
                type: string
              recoveredAt:
                format: date-time
                type: string
                description: When the machine itself was first seen Running after this repair ended.
            type: object
            x-kubernetes-preserve-unknown-fields: true
