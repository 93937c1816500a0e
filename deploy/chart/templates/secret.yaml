{{- if and .Values.cloud.ca (not .Values.cloud.config) }}
{{- fail "cloud.ca needs cloud.config; to use a Secret of your own, put the CA in that" }}
{{- end }}
{{- if .Values.cloud.config }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote .Values.cloud.secretName }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "cleat.selector" (list . "cloud-config") | nindent 4 }}
data:
  {{ quote .Values.cloud.key }}: {{ b64enc .Values.cloud.config | quote }}
  {{- with .Values.cloud.ca }}
  ca.crt: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
