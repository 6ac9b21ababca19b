# Health checks. Merge these keys into your argocd-cm.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
  labels:
    app.kubernetes.io/part-of: argocd
data:
  resource.customizations.health.tenantlane.io_TenantLane: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the tenantlane operator."}
    end
    local found = {}
    for _, condition in ipairs(status.conditions or {}) do
      found[condition.type] = condition
    end
    local ready, health = found.Ready or {}, "Progressing"
    if ready.reason == "Suspended" then
      health = "Suspended"
    elseif ready.status == "True" then
      health = "Healthy"
    elseif found.Stalled or ready.reason == "Refused" or ready.reason == "Contested" then
      health = "Degraded"
    end
    return {status = health, message = ready.message or ""}
  resource.customizations.health.flowcontrol.apiserver.k8s.io_FlowSchema: |
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.type == "Dangling" then
        return {status = condition.status == "True" and "Degraded" or "Healthy", message = condition.message or ""}
      end
    end
    return {status = "Progressing", message = "Waiting for the API server."}
