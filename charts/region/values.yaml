# docs/kubernetes.md explains these. Install, scale, upgrade and scale-in are all `helm upgrade --install`.

# Fixed at the first start. The default is the release's name.
regionName: ""

# The values of zoneLabel on your machines. The metastore is in the first three.
zones: [a, b, c]
zoneLabel: topology.kubernetes.io/zone
# Accept a layout that cannot survive the loss of a zone.
allowUnsafeLayout: false

image:
  repository: geminga
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

metastore:
  # Members in each of the first three zones: 1-1-1 or 2-2-1. `single` is one member in all, which is unsafe.
  layout: 1-1-1
  storage: {size: 10Gi, className: ""}
  # Further flags of `geminga metastore`, as in `threads: 2`.
  config: {}
  resources: {requests: {cpu: 100m, memory: 256Mi}}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

lookup:
  perZone: 1
  # For zones that differ, as in `a: 2`.
  inZone: {}
  # Further flags of `geminga lookup`, as in `max-connections: 100000`.
  config: {}
  resources: {requests: {cpu: 250m, memory: 256Mi}}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

# Be a bootstrap address for Kafka's clients, on port 9092, and with `external` on 9094. Its clusters need it too.
kafka:
  enabled: false

# The chart makes no Secret. A region and its clusters need the same authority of nodes, and the same credentials.
security:
  enabled: true
  # tls.crt for the name geminga-node, tls.key and ca.crt.
  nodeSecret: geminga-node
  # tls.crt and tls.key that clients are shown.
  serverSecret: geminga-server
  tokens:
    secret: geminga-tokens
    # Its keys. Name two to rotate them.
    publicKeys: [token.pub]
    secretKeys: []
  # ca.crt of clients' certificates.
  clientCaSecret: ""
  # htpasswd, for basic authentication.
  passwordSecret: ""
  superusers: [admin]

# For clients outside Kubernetes: a Service at RELEASE.DOMAIN:6651. Every cluster needs this on too.
external:
  enabled: false
  domain: ""
  # Or ClusterIP, behind a gateway of your own.
  type: LoadBalancer
  annotations: {}
  sourceRanges: []
  # Offer the admin API and the console there too, on port 8080.
  admin: false

# Limits who may connect to the pods. Each list has peers, as in a NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  # To the ports for clients and the admin API. If there are none, anybody may.
  clients: []
  # To every pod's HTTP port.
  scrapers: []
  # To every port, beside Geminga's own pods in this namespace: the region's releases in other namespaces.
  nodes: []

# These need the Prometheus operator.
monitoring:
  serviceMonitor: false
  interval: 30s
  # Those by which your Prometheus selects.
  labels: {}
  # ca.crt of the server's certificate. The default is security.serverSecret.
  caSecret: ""
  # The key `token` has one of a superuser or of one of `roles`. Without it, no series names a tenant.
  tokenSecret: ""
  roles: []

# The hooks that carry out a change.
rollout:
  # Every pod must have been ready for this long before the next is replaced, since DNS caches keep its old address.
  pause: 30s
  # A hook fails after waiting this long for any one thing, or after the deadline in all.
  patience: 30m
  deadlineSeconds: 86400
  resources: {requests: {cpu: 50m, memory: 64Mi}}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}

log: {level: info, format: json}
# On every pod. A change rolls them, as any other does.
podLabels: {}
podAnnotations: {}
# The user and group of every process and volume; null where the platform chooses them.
user: 10001
# "::" for IPv6; "pod" for the pod's address alone, which `kubectl port-forward` cannot reach.
bind: 0.0.0.0
kubernetes:
  domain: cluster.local
  apiServer: kubernetes.default.svc:443
