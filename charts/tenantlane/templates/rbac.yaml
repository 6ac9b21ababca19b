{{- define "tenantlane.samplingRules" -}}
- nonResourceURLs:
  - /metrics
  - /debug/api_priority_and_fairness/dump_priority_levels
  - /debug/api_priority_and_fairness/dump_requests
  verbs: [get]
# The list discovers each API server, and the get measures etcd read latency.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list]
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantlane
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
rules:
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [get, list, watch]
- apiGroups: [tenantlane.io]
  resources: [tenantlanes, guardrailpolicies, flowincidents]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
# For the server's seat total, and to detect floods.
{{ include "tenantlane.samplingRules" . }}
{{- if not .Values.observeOnly }}
- apiGroups: [flowcontrol.apiserver.k8s.io]
  resources: [flowschemas, prioritylevelconfigurations]
  verbs: [create, patch, delete]
- apiGroups: [tenantlane.io]
  resources: [tenantlanes/status, guardrailpolicies/status]
  verbs: [patch]
# To record incidents, to create and delete fences and the default lane, and to emit Events in the tenant's namespace.
- apiGroups: [tenantlane.io]
  resources: [flowincidents, tenantlanes]
  verbs: [create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- if .Values.defaultPolicy }}
# To create the policy that holds the summary, if it is missing.
- apiGroups: [tenantlane.io]
  resources: [guardrailpolicies]
  resourceNames: [default]
  verbs: [create, patch]
{{- end }}
# This role owns the default lane, so that an uninstall deletes the lane.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [tenantlane]
  verbs: [get]
# To check whether another install is still running.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tenantlane]
  verbs: [get]
# OwnerReferencesPermissionEnforcement requires this to set blockOwnerDeletion. The operator adds no finalizer.
- apiGroups: [tenantlane.io]
  resources: [tenantlanes/finalizers]
  verbs: [update]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantlane
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantlane}
{{ include "tenantlane.subject" . }}
{{- if not .Values.observeOnly }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tenantlane]
  verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantlane}
{{ include "tenantlane.subject" . }}
---
# The Events of cluster-scoped objects live in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tenantlane-events
  namespace: default
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tenantlane-events
  namespace: default
  labels:
    {{- include "tenantlane.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantlane-events}
{{ include "tenantlane.subject" . }}
{{- end }}
