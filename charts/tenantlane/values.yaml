image:
  # No image is published. Build one, push it to your own registry, and set it here.
  repository: localhost/tenantlane
  # Default: the chart's appVersion.
  tag: ""
  # Overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# Findings and metrics, with read-only RBAC, and no admission policy or lane of the operator's own.
observeOnly: false

logFormat: json

# The operator creates GuardrailPolicy default if it is missing. Disable this if another Helm release installs it.
defaultPolicy: true

# One small level for the LISTs and watch starts of every client that has no lane. See docs/default-lane.md.
defaultLane:
  # true turns it on regardless of the GuardrailPolicy. false leaves that to the policy's defaultLane.enabled.
  enabled: false

crds:
  # They are upgraded with the chart, and are kept after an uninstall.
  install: true

admissionPolicy:
  # Omitted on Kubernetes 1.29, which does not have it.
  enabled: true

# A priority level for the operator itself, so that it does not queue behind a flood in workload-low.
ownLane:
  enabled: true
  shares: 4
  precedence: 8000

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  labels: {}

dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the metrics port. Empty: anyone.
  metricsFrom: []
  # Peers and ports of the API server. Empty peers: any address.
  apiServerTo: []
  apiServerPorts: [443, 6443]

resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    memory: 384Mi

priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
