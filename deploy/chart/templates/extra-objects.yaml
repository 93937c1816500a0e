{{- /* The objects do not pass through tpl, so that text such as an alert's {{ $labels.pod }} stays as it is. */}}
{{- range $given := .Values.extraObjects }}
{{- $object := deepCopy $given }}
{{- with $.Values.commonLabels }}
  {{- $_ := set $object.metadata "labels" (mergeOverwrite (deepCopy .) ($object.metadata.labels | default dict)) }}
{{- end }}
---
{{ toYaml $object }}
{{- /* Helm trims each document, which would cut the line break off a text in the last field. */}}
# from extraObjects
{{- end }}
