{{- $creators := dict }}
{{- range $component, $own := include "cleat.workloads" . | fromJson }}
{{- $workload := list $ $own $component }}
{{- if include "cleat.createsServiceAccount" $workload }}
{{- $name := include "cleat.serviceAccountName" $workload }}
{{- $key := include "cleat.valuesKey" $workload }}
{{- with get $creators $name }}
  {{- fail (printf "%s and %s both create the ServiceAccount %s: rename one, or set %s.serviceAccount.create to false" . $key $name $key) }}
{{- end }}
{{- $_ := set $creators $name $key }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ quote $.Release.Namespace }}
  name: {{ quote $name }}
  {{- with ($own.serviceAccount | default dict).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  labels:
    {{- include "cleat.labels" (list $ $component) | nindent 4 }}
{{- end }}
{{- end }}
