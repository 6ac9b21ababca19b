{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tenantlane.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports:
    - {protocol: TCP, port: 8080}
    from: {{ toJson .Values.networkPolicy.metricsFrom }}
  egress:
  - ports:
    {{- range .Values.networkPolicy.apiServerPorts }}
    - {protocol: TCP, port: {{ int . }}}
    {{- end }}
    to: {{ toJson .Values.networkPolicy.apiServerTo }}
  # Some providers give the API server's address as a name.
  - ports:
    - {protocol: UDP, port: 53}
    - {protocol: TCP, port: 53}
{{- end }}
