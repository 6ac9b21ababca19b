# A plain Prometheus rule file. Every expression aggregates over replicas, so two replicas fire one alert.
groups:
- name: tenantlane
  rules:
  - alert: TenantlaneClientLoop
    expr: max by (cluster, incident, subject) (tenantlane_incident{cause="loop", phase="Open", slowing="true"})
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The client {{ $labels.subject }} loops and slows others, and is not fenced.
      runbook: docs/metrics-and-alerts.md#tenantlaneclientloop
  - alert: TenantlaneClientFenced
    expr: max by (cluster, fence, subject) (tenantlane_fence_age_seconds{automatic="true"}) < 86400
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: The operator has fenced {{ $labels.subject }}, which looped and slowed others.
      runbook: docs/metrics-and-alerts.md#tenantlaneclientfenced
  - alert: TenantlaneOldFence
    expr: max by (cluster, fence, subject) (tenantlane_fence_age_seconds) >= 86400
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The fence around {{ $labels.subject }} has been active for {{ $value | humanizeDuration }}.
      runbook: docs/metrics-and-alerts.md#tenantlaneoldfence
  - alert: TenantlaneIncident
    expr: max by (cluster, incident, cause) (tenantlane_incident{cause!="loop", phase="Open"})
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: FlowIncident {{ $labels.incident }} is open, with the cause {{ $labels.cause }}.
      runbook: docs/metrics-and-alerts.md#tenantlaneincident
  - alert: TenantlaneServerSlow
    expr: |
      max by (cluster, server) (tenantlane_probe_seconds) > 0.5
      unless on (cluster) tenantlane_incident{cause="loop", phase="Open", slowing="true"}
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: The API server {{ $labels.server }} is slow for all clients, and no looping client is identified.
      runbook: docs/metrics-and-alerts.md#tenantlaneserverslow
  - alert: TenantlaneBlindSpot
    expr: max by (cluster) (tenantlane_blind_spots) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: The operator cannot sample all the data that it needs to identify a flooding client.
      runbook: docs/metrics-and-alerts.md#tenantlaneblindspot
  - alert: TenantlaneDanglingSchema
    expr: |
      max by (cluster, flow_schema, priority_level) (tenantlane_flowschema_dangling)
      and on (cluster, flow_schema)
      label_replace(tenantlane_finding{rule="dangling"}, "flow_schema", "$1", "name", "(.*)")
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: FlowSchema {{ $labels.flow_schema }} names the missing level {{ $labels.priority_level }}.
      runbook: docs/metrics-and-alerts.md#tenantlanedanglingschema
  - alert: TenantlaneExemptRoute
    expr: max by (cluster, name, severity) (tenantlane_finding{rule="exempt-route"})
    for: 2m
    labels:
      severity: '{{ if eq $labels.severity "error" }}critical{{ else }}{{ $labels.severity }}{{ end }}'
    annotations:
      summary: FlowSchema {{ $labels.name }} routes to exempt and is not listed.
      runbook: docs/metrics-and-alerts.md#tenantlaneexemptroute
  - alert: TenantlaneErrorFinding
    expr: |
      max by (cluster, rule, kind, name) (
        tenantlane_finding{severity="error", rule!~"dangling|exempt-route|lane-refused"}
      )
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.kind }} {{ $labels.name }} violates the rule {{ $labels.rule }}.'
      runbook: docs/metrics-and-alerts.md#tenantlaneerrorfinding
  - alert: TenantlaneLaneNotReady
    expr: max by (cluster, lane) (tenantlane_lane_ready) == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: TenantLane {{ $labels.lane }} is not Ready.
      runbook: docs/metrics-and-alerts.md#tenantlanelanenotready
  - alert: TenantlaneBudgetNearlySpent
    expr: |
      max by (cluster) (tenantlane_budget_used_shares{budget="lanes"})
      / max by (cluster) (tenantlane_budget_limit_shares{budget="lanes"}) >= 0.9
    for: 30m
    labels: {severity: info}
    annotations:
      summary: Lanes hold {{ $value | humanizePercentage }} of the share budget.
      runbook: docs/metrics-and-alerts.md#tenantlanebudgetnearlyspent
  # Each `for` below is longer than its rate's window, so one short burst never fires it.
  - alert: TenantlaneControlPlaneRejected
    expr: |
      sum by (cluster, priority_level) (
        rate(apiserver_flowcontrol_rejected_requests_total{priority_level=~"leader-election|node-high|system"}[2m])
      ) > 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: The API server is rejecting requests in {{ $labels.priority_level }}.
      runbook: docs/metrics-and-alerts.md#tenantlanecontrolplanerejected
  - alert: TenantlaneLeasesRejected
    expr: |
      sum by (cluster) (
        rate(apiserver_flowcontrol_rejected_requests_total{priority_level="tenantlane-leases"}[2m])
      ) > 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: The API server is rejecting Lease requests in the level that all lanes share.
      runbook: docs/metrics-and-alerts.md#tenantlaneleasesrejected
  - alert: TenantlaneLaneRejected
    expr: |
      sum by (cluster, priority_level) (rate(apiserver_flowcontrol_rejected_requests_total[5m]))
      * on (cluster, priority_level) group_left (lane) max by (cluster, priority_level, lane) (tenantlane_lane_info)
      > 0
      unless on (cluster, priority_level) tenantlane_fence_age_seconds
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The API server is rejecting requests in {{ $labels.priority_level }}, of TenantLane {{ $labels.lane }}.
      runbook: docs/metrics-and-alerts.md#tenantlanelanerejected
  - alert: TenantlaneLevelRejected
    expr: |
      sum by (cluster, priority_level) (
        rate(apiserver_flowcontrol_rejected_requests_total{
          priority_level!~"leader-election|node-high|system|tenantlane-leases"
        }[5m])
      ) > 0
      unless on (cluster, priority_level) (tenantlane_lane_info or tenantlane_fence_age_seconds)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The API server is rejecting requests in {{ $labels.priority_level }}.
      runbook: docs/metrics-and-alerts.md#tenantlanelevelrejected
  - alert: TenantlaneLongQueueWait
    expr: |
      histogram_quantile(0.99, sum by (cluster, priority_level, le) (
        rate(apiserver_flowcontrol_request_wait_duration_seconds_bucket[5m])
      )) > 1
      unless on (cluster, priority_level) tenantlane_fence_age_seconds
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Requests in {{ $labels.priority_level }} wait over a second for a seat.
      runbook: docs/metrics-and-alerts.md#tenantlanelongqueuewait
  # Each change of a limit clears the gauge for some seconds, so the window bridges those gaps.
  - alert: TenantlaneLimitHeld
    expr: |
      max by (cluster, priority_level) (max_over_time(tenantlane_level_limit_held[2m])) > 0
      unless on (cluster, priority_level) (
        tenantlane_fence_age_seconds
        or label_replace(tenantlane_fence_age_seconds, "priority_level", "$1.writes", "priority_level", "(.*)")
      )
    for: 7m
    labels: {severity: warning}
    annotations:
      summary: Requests queue in {{ $labels.priority_level }}, and the operator does not raise its limit.
      runbook: docs/metrics-and-alerts.md#tenantlanelimitheld
  - alert: TenantlaneDefaultLaneFrozen
    expr: |
      sum by (cluster) (
        rate(apiserver_flowcontrol_dispatched_requests_total{priority_level="lane-tenantlane-default"}[5m])
      ) > 0
      unless on (cluster) tenantlane_leader == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The default lane still routes requests and no operator leads, so its limit is frozen.
      runbook: docs/metrics-and-alerts.md#tenantlanedefaultlanefrozen
  - alert: TenantlaneOperatorAbsent
    expr: absent(tenantlane_build_info)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: No tenantlane operator is being scraped.
      runbook: docs/metrics-and-alerts.md#tenantlaneoperatorabsent
  - alert: TenantlaneOperatorStale
    expr: |
      max by (cluster) (tenantlane_watch_age_seconds) > 120
      or (max by (cluster) (tenantlane_leader) == 0 and on (cluster) tenantlane_build_info{mode="enforce"})
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A tenantlane replica has a stale watch, or there is no leader.
      runbook: docs/metrics-and-alerts.md#tenantlaneoperatorstale
