{{- if and .Values.cloud.ca (not .Values.cloud.config) }}
{{- fail "cloud.ca needs cloud.config; to use a Secret of your own, put the CA in that" }}
{{- end }}
{{- if and (not .Values.cloud.secretName) (or .Values.cloud.config (not .Values.cloud.volumeMounts)) }}
{{- fail "cloud.secretName is empty: name a Secret, or leave cloud.config empty and mount the file with cloud.volumes and cloud.volumeMounts" }}
{{- end }}
{{- if .Values.cloud.config }}
{{- $json := include "cleat.secretData" . }}
{{- $data := fromJson $json }}
{{- if include "cleat.keepsEditedSecret" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace .Values.cloud.secretName }}
{{- $data = merge (pick $stored.data .Values.cloud.key "ca.crt") $data }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote .Values.cloud.secretName }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "cleat.labels" (list . "cloud-config") | nindent 4 }}
  annotations:
    cleat.v1/values: {{ sha256sum $json | quote }}
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
