apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tenantlane.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tenantlane.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: tenantlane
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      # The image names its numeric user, so a platform that assigns its own may do so.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        {{- with .Values.image }}
        image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (ne .digest "") | quote }}
        imagePullPolicy: {{ .pullPolicy }}
        {{- end }}
        args:
        - run
        - --listen=:8080
        - --log-format={{ .Values.logFormat }}
        {{- if .Values.observeOnly }}
        - --observe-only
        {{- else if .Values.defaultLane.enabled }}
        - --default-lane
        {{- end }}
        {{- if not .Values.defaultPolicy }}
        - --no-default-policy
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
      topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "tenantlane.labels" $ | nindent 12 }}
      {{- end }}
      {{- range $field, $value := set (pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity") "imagePullSecrets" .Values.image.pullSecrets }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tenantlane.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tenantlane.labels" . | nindent 6 }}
{{- end }}
