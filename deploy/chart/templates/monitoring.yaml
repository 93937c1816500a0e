{{- $monitoring := .Values.monitoring }}
{{- $components := list }}
{{- if .Values.controller.enabled }}{{ $components = append $components "controller" }}{{ end }}
{{- if include "cleat.csiController" . }}{{ $components = append $components "csi-controller" }}{{ end }}
{{- range $component := $components }}
{{- $it := list $ $component }}
{{- if include "cleat.metrics" $ }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "cleat.selector" $it | nindent 4 }}
  ports:
    - name: metrics
      port: {{ eq $component "controller" | ternary $.Values.controller.port $.Values.csi.controller.metricsPort }}
      targetPort: metrics
{{- end }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "cleat.namespacedMeta" (append $it $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cleat.selector" $it | nindent 6 }}
  endpoints:
    - port: metrics
      {{- if eq $component "controller" }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The controller makes its own certificate when it starts.
      tlsConfig: {insecureSkipVerify: true}
      {{- end }}
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cleat.namespacedMeta" (list . "alerts" $monitoring.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "RELEASE" .Release.Name | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cleat.namespacedMeta" (list . "dashboard" (dict "grafana_dashboard" "1") $monitoring.labels) | nindent 2 }}
data:
  cleat.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
