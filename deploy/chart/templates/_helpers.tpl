{{/* Templates whose argument is a list take the root context as its first item. */}}

{{- define "cleat.selector" -}}
app.kubernetes.io/name: cleat
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
(root, component), and optionally the object's own labels, which win over commonLabels. Neither may replace a label of the
selector, since the API server lets no upgrade change a workload's selector.
*/}}
{{- define "cleat.labels" -}}
{{- $selector := include "cleat.selector" (slice . 0 2) }}
{{- $labels := deepCopy ((first .).Values.commonLabels | default dict) }}
{{- range $own := slice . 2 }}
  {{- $labels = mergeOverwrite $labels ($own | default dict) }}
{{- end }}
{{- range $key, $value := fromYaml $selector }}
  {{- if ne (dig $key $value $labels) $value }}
    {{- fail (printf "the label %s is the chart's own, and selects its pods: remove it from the values" $key) }}
  {{- end }}
  {{- $labels = omit $labels $key }}
{{- end }}
{{- $selector }}
{{- with $labels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The name and labels of a component's objects. The argument is that of cleat.labels. */}}
{{- define "cleat.meta" -}}
name: {{ (first .).Release.Name }}-{{ index . 1 }}
labels:
  {{- include "cleat.labels" . | nindent 2 }}
{{- end }}

{{- define "cleat.namespacedMeta" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "cleat.meta" . }}
{{- end }}

{{/* A flag and its value, as one argument in which the kubelet expands nothing. */}}
{{- define "cleat.flag" -}}
{{ printf "--%s=%s" (first .) (last .) | replace "$" "$$" | quote }}
{{- end }}

{{- define "cleat.metrics" -}}
{{ if or .Values.monitoring.metrics .Values.monitoring.serviceMonitor }}true{{ end }}
{{- end }}

{{- define "cleat.csiController" -}}
{{ if and .Values.csi.enabled .Values.csi.controller.enabled }}true{{ end }}
{{- end }}

{{/* The values of each workload that is enabled, by component, as JSON. */}}
{{- define "cleat.workloads" -}}
{{- $all := dict }}
{{- if .Values.controller.enabled }}{{ $_ := set $all "controller" .Values.controller }}{{ end }}
{{- if include "cleat.csiController" . }}{{ $_ := set $all "csi-controller" .Values.csi.controller }}{{ end }}
{{- if and .Values.csi.enabled .Values.csi.node.enabled }}{{ $_ := set $all "csi-node" .Values.csi.node }}{{ end }}
{{- if include "cleat.responder" . }}{{ $_ := set $all "responder" (include "cleat.responderValues" . | fromJson) }}{{ end }}
{{- toJson $all }}
{{- end }}

{{/* A new pod could not start beside the old one, which holds the Node's port. */}}
{{- define "cleat.replaceInPlace" -}}
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
{{- end }}

{{- define "cleat.nonRoot" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 1001
  runAsGroup: 1001
  fsGroup: 1001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "cleat.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "cleat.cloudConfigFlag" -}}
{{ include "cleat.flag" (list "cloud-config" (clean (printf "%s/%s" .Values.cloud.mountPath .Values.cloud.key))) }}
{{- end }}

{{/* Without subPath, since the kubelet never updates such a mount. */}}
{{- define "cleat.cloudMounts" -}}
{{- if .Values.cloud.secretName -}}
- {name: cloud-config, mountPath: {{ quote .Values.cloud.mountPath }}, readOnly: true}
{{- end }}
{{- with .Values.cloud.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "cleat.cloudVolumes" -}}
{{- if .Values.cloud.secretName -}}
- name: cloud-config
  secret: {secretName: {{ quote .Values.cloud.secretName }}, defaultMode: 288} # 0440
{{- end }}
{{- with .Values.cloud.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the httpGet of a path that makes no call to the cloud. */}}
{{- define "cleat.probes" -}}
startupProbe:
  httpGet: {{ . }}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {{ . }}
  periodSeconds: 15
  timeoutSeconds: 10
  failureThreshold: 5
{{- end }}

{{/* (root, key in csi.sidecars, arguments). A further mount may follow. */}}
{{- define "cleat.sidecar" -}}
{{- $values := (first .).Values }}
{{- $sidecar := get $values.csi.sidecars (index . 1) -}}
- name: csi-{{ index . 1 }}
  image: {{ printf "%s/%s" $values.csi.sidecars.registry $sidecar.image | quote }}
  imagePullPolicy: {{ $values.imagePullPolicy }}
  terminationMessagePolicy: FallbackToLogsOnError
  args:
    - --csi-address=/csi/csi.sock
    {{- range concat (last .) $sidecar.extraArgs }}
    - {{ quote . }}
    {{- end }}
  {{- include "cleat.unprivileged" . | nindent 2 }}
  resources:
    {{- $shared := deepCopy ($values.csi.sidecars.resources | default dict) }}
    {{- toYaml (mergeOverwrite $shared ($sidecar.resources | default dict)) | nindent 4 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}
