# No image is published: build deploy/Dockerfile, push it, and name it here.
image:
  repository: nodemend
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# What policies may repair. Each adds rights to nodemend, and a right that people need to create a Remediation.
targets:
  clusterAPI: true
  gardener: false
  remoteNodes: false # target Node with a kubeconfigSecret
  localNodes: false # target Node without one: the cluster that nodemend runs in

# The namespaces in which nodemend may get Secrets. Empty means all.
secretNamespaces: []

# By name, such as
#   power: {url: "https://power.example/repair", keySecret: {name: power, key: key}, namespaces: [prod], timeout: 10s}
webhooks: {}
# Such as {kind: Metal3RemediationTemplate, group: infrastructure.cluster.x-k8s.io}. Add `templateResource` and
# `resource` if the plurals of the template and of what is made from it are not their kinds with an "s".
templateKinds: []
historyRetention: 720h
logLevel: info

watcher:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}

worker:
  replicas: 2
  concurrency: 16
  resources:
    requests: {cpu: 100m, memory: 256Mi}

redis:
  # A Secret whose key `url` names your own Redis. The chart then runs none.
  urlSecret: ""
  # A Secret with the certificates that this URL names. Its keys appear in /etc/nodemend/redis/.
  tlsSecret: ""
  # A Secret whose key `password` holds letters and digits. Unset, Helm makes one up and keeps it across upgrades.
  passwordSecret: ""
  image: redis:8-alpine
  # A volume source. The default is an emptyDir. Use `ephemeral` for a disk from a StorageClass. Avoid a
  # persistentVolumeClaim: it stays attached to a dead Node, and keeps Redis from starting on another.
  volume: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}

flower:
  enabled: false
  # A Secret whose key `login` holds user:password.
  loginSecret: ""
  writable: false
  resources:
    requests: {cpu: 20m, memory: 128Mi}

# Without it, whoever may write a policy or a Remediation can have machines deleted.
admissionPolicy:
  enabled: true

networkPolicy:
  enabled: true
  # Lists of NetworkPolicyPeer. An empty one admits nobody.
  metricsFrom:
    - namespaceSelector: {}
  flowerFrom: []
  # Egress rules for the watchers and the workers, besides DNS and the chart's Redis. Empty means no limit.
  egress: []

monitoring:
  # A PodMonitor and a PrometheusRule, with these labels.
  prometheusOperator: false
  labels: {}

# For every pod.
priorityClassName: "" # unset: the chart makes one, just below the system's own
evictAfterSeconds: 20 # how long a pod stays on a Node that is not ready or unreachable
nodeSelector: {}
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
