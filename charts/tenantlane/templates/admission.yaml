{{- if and .Values.admissionPolicy.enabled (not .Values.observeOnly) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{ .Files.Get "files/admission.yaml" | replace "RELEASE_NAMESPACE" .Release.Namespace }}
{{- end }}
