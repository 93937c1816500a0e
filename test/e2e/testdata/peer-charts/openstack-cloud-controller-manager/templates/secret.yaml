{{- define "cloud.conf" }}
{{- range $section, $settings := .Values.cloudConfig }}
[{{ title $section }}]
{{- range $key, $value := $settings }}
{{ $key }} = {{ quote $value }}
{{- end }}
{{- end }}
{{ end }}
{{- if .Values.secret.create }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Values.secret.name }}, namespace: {{ .Release.Namespace }}}
data: {cloud.conf: {{ include "cloud.conf" . | b64enc }}}
{{- end }}
