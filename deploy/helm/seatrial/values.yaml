# Built from deploy/Dockerfile as <repository>-light, <repository>-cpu and <repository>-gpu.
image:
  repository: seatrial
  tag: ""  # The chart's appVersion by default.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names.

s3:
  endpoint: ""  # Leave it empty for AWS.
  region: us-east-1
  bucket: seatrial
  # Give the keys, or a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither and a role in
  # serviceAccountAnnotations, such as eks.amazonaws.com/role-arn.
  accessKey: ""
  secretKey: ""
  existingSecret: ""
  serviceAccountAnnotations: {}

hub:
  existingSecret: ""  # Its `token` reads the Hub for submissions that name no secret of their own.

kserve:
  mode: Standard  # Or Knative. With None there is no KServe, and each model gets a Deployment and a Service.
  knativeFeatures: []  # The kubernetes.podspec-* features that Knative has enabled.

hardware:
  default: gpu
  # Everything about the pods of Jobs and predictors: nodes, runtime class, volumes, cache. See docs/reference/configuration.md.
  profiles: {}
  gpuBudgets: {}  # GPUs for each pool, such as {default: 8}.

env: {}  # More variables for the services, such as OTEL_EXPORTER_OTLP_ENDPOINT.
workloadEnv: {}  # More variables for Jobs and predictors, such as HF_ENDPOINT.

# Each service takes these, under its own changes in `services`.
serviceDefaults:
  replicas: 2
  maxReplicas: 6  # With KEDA.
  resources:
    requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 256Mi}
    limits: {memory: 512Mi}
  env: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  podAnnotations: {}
  volumes: []  # As in a pod, such as a ConfigMap with your certificate authority.
  volumeMounts: []

services:
  deployment-manager: {}
  quantizer: {}
  deployer:
    env: {SEATRIAL_DEPLOY_SLOTS: 16, SEATRIAL_RECONCILE_INTERVAL: 15}
  stress-checker: {}
  scorer:
    resources:  # The judge runs here, on as many cores as are requested. The guard model takes 3Gi for each slot.
      requests: {cpu: "1", memory: 6Gi, ephemeral-storage: 4Gi}
      limits: {memory: 8Gi}
  profiler: {}
  gateway:
    resources:  # Queries of the request log run here.
      limits: {memory: 1Gi}
  recorder:
    resources:
      limits: {memory: 1Gi}

# Workers of your own stages, each from an image that has Seatrial and your module. They take `serviceDefaults` too.
#   licence:
#     image: example/gates:1
#     module: licence_gate
#     names: [licence]  # The module's stages, if the key is not its only one. Clients may not touch their consumers.
#     existingSecret: ""  # Its keys become variables.
stages: {}

# The names of the webhooks' receivers, so that the manager may read their Secrets and clients may not touch their
# consumers. SEATRIAL_WEBHOOKS, if you use it, belongs in the Secret of `services.deployment-manager.existingSecret`.
webhooks: []

# The keys of hosted models' providers that the gateway may read: a provider's name if the policy gives its `api_key`, or
# else the name of its `secret`. SEATRIAL_PROVIDERS belongs in the Secret of `services.gateway.existingSecret`.
providers: []

gateway:
  # A Secret with `developers` and `admins`, each a JSON object of names and keys. Without one, an admin's key is generated.
  existingSecret: ""
  # The URL to which clients on NATS send `chat` and `predict`. By default the Ingress if it has a tlsSecret, and
  # otherwise the Service.
  advertisedUrl: ""
  drainSeconds: 5  # A pod that is to stop still takes requests for that long, while load balancers drop it.
  service:
    type: ClusterIP
    annotations: {}
  ingress:
    enabled: false
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}  # Let it wait as long as a reply may take, and pass streams on unbuffered.

nats:
  # Set a URL to use a NATS of your own instead of the chart's.
  externalUrl: ""
  streamReplicas: 3
  # A Secret with the passwords of the users `services`, `operator` and `client`, each starting with a letter. Without
  # one they are generated, which needs `helm install`: `helm template` would change them every time.
  existingSecret: ""
  # A Secret with ca.crt, tls.crt and tls.key. Without one they are generated in the same way.
  existingTlsSecret: ""
  extraHosts: []  # More names for the generated certificate.
  image: nats:2.11-alpine
  replicas: 3
  syncInterval: always
  storage: 10Gi
  storageClassName: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}  # Reading a stream of 100,000 submissions from end to end takes up to half of it.

# Peers as a NetworkPolicy has them.
networkPolicy:
  enabled: true
  natsClients:
    - namespaceSelector: {}
      podSelector: {matchLabels: {seatrial/client: "true"}}
  predictorClients:
    - namespaceSelector: {}
      podSelector: {matchLabels: {seatrial/client: "true"}}
  gatewayClients:  # It asks for a key, so by default anyone may call it. A load balancer is no pod, and has an address.
    - namespaceSelector: {}
    - ipBlock: {cidr: 0.0.0.0/0}
    - ipBlock: {cidr: "::/0"}
  monitoring:
    - namespaceSelector:
        matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [monitoring, keda]}]
  knative:  # Its activator, its autoscaler, the controllers that probe a revision, and its ingress gateway.
    - namespaceSelector:
        matchExpressions:
          - key: kubernetes.io/metadata.name
            operator: In
            values: [knative-serving, knative-serving-ingress, kourier-system, istio-system, istio-ingress, contour-internal]

keda:
  enabled: false  # Scales the stages' services on their consumers' lag.
  lagThreshold: 4
  monitoringEndpoint: ""  # host:port, for an external NATS.
  account: $G

monitoring:
  serviceMonitor: false  # With a PodMonitor for the predictors.
  alerts: false
  dashboard: false  # A ConfigMap for Grafana's sidecar.
  labels: {}  # What your Prometheus selects monitors and rules by.
  prometheusUrl: ""  # Where KEDA reads the load of predictors whose max_replicas is above their min_replicas.
