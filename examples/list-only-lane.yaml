# Only this account's LISTs and watches are fenced: newer informers list by watching.
# Its other requests keep their routing.
apiVersion: tenantlane.io/v1alpha1
kind: TenantLane
metadata:
  name: inventory-lists
spec:
  subjects:
    serviceAccounts:
    - {namespace: inventory, name: scanner}
  shares: 1
  precedence: 8400  # below the 8500 of the team's own lane, so this one matches first
  adaptive: false  # keep the limit of 1 share even while the API server has spare capacity
  resourceRules:
  - verbs: [list, watch]
