# Roles for users and pipelines. The chart creates no bindings for them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantlane-view
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
rules:
- apiGroups: [tenantlane.io]
  resources: [tenantlanes, guardrailpolicies, flowincidents]
  verbs: [get, list, watch]
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantlane-triage
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
rules:
{{ include "tenantlane.samplingRules" . }}
# To list the fences in force, and to determine which subjects contain would reject.
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [list]
- apiGroups: [tenantlane.io]
  resources: [tenantlanes, guardrailpolicies]
  verbs: [list]
{{- if not .Values.observeOnly }}
---
# For contain and release. RBAC cannot limit it to fences: whoever has it can change any lane, schema or level.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantlane-contain
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
rules:
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [get, list, create, patch, delete]
- apiGroups: [tenantlane.io]
  resources: [tenantlanes]
  verbs: [get, list, create, patch, delete]
- apiGroups: [tenantlane.io]
  resources: [flowincidents]
  verbs: [get, list, create, patch]
- apiGroups: [tenantlane.io]
  resources: [guardrailpolicies]
  verbs: [list]
# OwnerReferencesPermissionEnforcement requires this before a fence's lane may be made the owner of its children.
- apiGroups: [tenantlane.io]
  resources: [tenantlanes/finalizers]
  verbs: [update]
# To check whether an operator is running to expire a fence created with --for.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tenantlane]
  verbs: [get]
- nonResourceURLs:
  - /debug/api_priority_and_fairness/dump_priority_levels
  - /debug/api_priority_and_fairness/dump_requests
  verbs: [get]
{{- end }}
