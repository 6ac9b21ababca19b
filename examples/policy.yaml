apiVersion: tenantlane.io/v1alpha1
kind: GuardrailPolicy
metadata:
  name: default
spec:
  budget:
    maxShares: 80
    incidentShares: 5
  adaptive:
    targetLatencyMilliseconds: 30
    maxSeats: 128
  exempt:
    enforcement: Deny
    allowed:
    - name: health-for-strangers
      reason: The load balancer's probes must be answered under any load.
  allowedSystemSubjects:
  - {namespace: kube-system, name: cluster-autoscaler}
  rules:
    unused-level: warning
