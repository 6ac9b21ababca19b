apiVersion: v1
kind: Service
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
spec:
  # A replica that cannot reach the API server is not ready, but the alert needs its watch age.
  publishNotReadyAddresses: true
  selector:
    {{- include "tenantlane.labels" . | nindent 4 }}
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
