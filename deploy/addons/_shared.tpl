{{/*
What the charts in this folder share. cleat adds this file to the templates of each, and sets the value "cluster" from
the cluster's spec. Every template here takes the chart's values.
*/}}

{{/* The user's arguments, as further items of a list. */}}
{{- define "addon.extraArgs" -}}
{{- range .extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The fields of a container that are the same in every chart. */}}
{{- define "addon.container" -}}
image: {{ quote .image }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson (.resources | default dict) }}
{{- end }}

{{- define "addon.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The fields of a pod that can run on any Node, and as any user. */}}
{{- define "addon.ordinaryPod" -}}
priorityClassName: system-cluster-critical
enableServiceLinks: false
nodeSelector: {{ toJson (.nodeSelector | default dict) }}
tolerations: {{ toJson (.tolerations | default list) }}
{{- with .affinity }}
affinity: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1001
  runAsGroup: 1001
  seccompProfile: {type: RuntimeDefault}
{{- end }}
