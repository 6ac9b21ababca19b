{{/* A cluster has one tenantlane, so names are fixed and do not depend on the release. */}}

{{- define "tenantlane.labels" -}}
app.kubernetes.io/name: tenantlane
{{- end }}

{{- define "tenantlane.metadata" -}}
name: tenantlane
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tenantlane.labels" . | nindent 2 }}
{{- end }}

{{- define "tenantlane.subject" -}}
subjects:
- kind: ServiceAccount
  name: tenantlane
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
