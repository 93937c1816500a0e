{{/* Templates whose argument is a list take the root context as its first item. */}}

{{- define "cleat.selector" -}}
app.kubernetes.io/name: cleat
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* The name and labels of a component's objects. */}}
{{- define "cleat.meta" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels:
  {{- include "cleat.selector" . | nindent 2 }}
{{- end }}

{{- define "cleat.namespacedMeta" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "cleat.meta" . }}
{{- end }}

{{- define "cleat.monitoringMeta" -}}
{{ include "cleat.namespacedMeta" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "cleat.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ (first .).Release.Name }}-{{ last . }}
    namespace: {{ (first .).Release.Namespace | quote }}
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

{{/* (root, the workload's values, component) */}}
{{- define "cleat.podMeta" -}}
labels:
  {{- include "cleat.selector" . | nindent 2 }}
annotations:
  kubectl.kubernetes.io/default-container: cleat
  {{- with (index . 1).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* (root, the workload's values) */}}
{{- define "cleat.podBasics" -}}
enableServiceLinks: false
# The Node's resolver knows the cloud's names, and works before the cluster's does.
dnsPolicy: Default
nodeSelector:
  {{- toYaml (merge (dict) (last .).nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 2 }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "cleat.controlPlaneAffinity" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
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

{{/* (root, image) */}}
{{- define "cleat.container" -}}
name: cleat
image: {{ last . | required "set image to cleat's image; docs/guides/install.md says how to build it" | quote }}
imagePullPolicy: {{ (first .).Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "cleat.cloudConfigFlag" -}}
{{ include "cleat.flag" (list "cloud-config" (clean (printf "%s/%s" .Values.cloud.mountPath .Values.cloud.key))) }}
{{- end }}

{{/* Without subPath, since the kubelet never updates such a mount. */}}
{{- define "cleat.cloudMounts" -}}
- {name: cloud-config, mountPath: {{ quote .Values.cloud.mountPath }}, readOnly: true}
{{- with .Values.cloud.volumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "cleat.cloudVolumes" -}}
- name: cloud-config
  secret: {secretName: {{ quote .Values.cloud.secretName }}, defaultMode: 288} # 0440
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
    {{- toYaml $values.csi.sidecars.resources | nindent 4 }}
  volumeMounts:
    - {name: socket, mountPath: /csi}
{{- end }}
