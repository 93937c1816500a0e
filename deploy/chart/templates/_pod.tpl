{{/*
What the workloads share. Each template takes (root, the workload's values, component).

"helm upgrade --reuse-values" renders with the defaults of the chart that made the release. So a template must not count
on a key that values.yaml has gained, and repeats that key's default.
*/}}

{{- define "cleat.podMeta" -}}
{{- $own := index . 1 -}}
labels:
  {{- include "cleat.labels" (list (first .) (last .) $own.podLabels) | nindent 2 }}
annotations:
  {{- $defaults := dict "kubectl.kubernetes.io/default-container" "cleat" }}
  {{- toYaml (merge dict ($own.podAnnotations | default dict) $defaults) | nindent 2 }}
{{- end }}

{{- define "cleat.podBasics" -}}
{{- $own := index . 1 -}}
enableServiceLinks: false
{{- with include "cleat.serviceAccountName" . }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- $critical := eq (last .) "csi-node" | ternary "system-node-critical" "system-cluster-critical" }}
{{- with dig "priorityClassName" $critical $own }}
priorityClassName: {{ quote . }}
{{- end }}
{{ include "cleat.nameResolution" . }}
nodeSelector:
  {{- toYaml (merge dict ($own.nodeSelector | default dict) (dict "kubernetes.io/os" "linux")) | nindent 2 }}
{{- with include "cleat.affinity" . | fromYaml }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $own.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- /* A constraint without a labelSelector counts no pods, and so would spread none. */}}
  {{- $ownPods := include "cleat.podSelector" $ | fromYaml }}
  {{- range . }}
  - {{ toYaml (set (deepCopy .) "labelSelector" (.labelSelector | default $ownPods)) | indent 4 | trim }}
  {{- end }}
{{- end }}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "cleat.podSelector" -}}
matchLabels:
  {{- include "cleat.selector" . | nindent 2 }}
{{- end }}

{{/* Where a component's values are, for messages. */}}
{{- define "cleat.valuesKey" -}}
{{ last . | replace "-" "." }}
{{- end }}

{{/* The default is the Node's resolver, which knows the cloud's names and works before the cluster's does. */}}
{{- define "cleat.nameResolution" -}}
{{- $own := index . 1 }}
{{- $policy := $own.dnsPolicy | default "Default" }}
{{- if and (eq $policy "None") (not ($own.dnsConfig | default dict).nameservers) }}
  {{- $key := include "cleat.valuesKey" . }}
  {{- fail (printf "%s.dnsPolicy is None, so set %s.dnsConfig.nameservers" $key $key) }}
{{- end -}}
dnsPolicy: {{ $policy }}
{{- range $field := list "dnsConfig" "hostAliases" }}
{{- with get $own $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* The user's affinity, with the chart's own rules added to it. */}}
{{- define "cleat.affinity" -}}
{{- $own := index . 1 }}
{{- $affinity := deepCopy ($own.affinity | default dict) }}

{{- /* A Node needs to match only one term, so each term must ask for the control plane. */}}
{{- if $own.controlPlaneOnly }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $controlPlane := dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" }}
  {{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
  {{- $terms := (get $nodeAffinity $required | default dict).nodeSelectorTerms | default (list dict) }}
  {{- range $term := $terms }}
    {{- $_ := set $term "matchExpressions" (append ($term.matchExpressions | default list) $controlPlane) }}
  {{- end }}
  {{- $_ := set $affinity "nodeAffinity" (set $nodeAffinity $required (dict "nodeSelectorTerms" $terms)) }}
{{- end }}

{{- /* The cloud controller needs no such rule: its port keeps its replicas on separate Nodes. */}}
{{- if has (last .) (list "csi-controller" "responder") }}
  {{- $preferred := "preferredDuringSchedulingIgnoredDuringExecution" }}
  {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (include "cleat.podSelector" . | fromYaml) }}
  {{- $antiAffinity := $affinity.podAntiAffinity | default dict }}
  {{- $terms := append (get $antiAffinity $preferred | default list) (dict "weight" 100 "podAffinityTerm" $apart) }}
  {{- $_ := set $affinity "podAntiAffinity" (set $antiAffinity $preferred $terms) }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* Only the controllers call the API server, so by default the other pods have no ServiceAccount of their own. */}}
{{- define "cleat.createsServiceAccount" -}}
{{ if dig "create" (hasSuffix "controller" (last .)) ((index . 1).serviceAccount | default dict) }}true{{ end }}
{{- end }}

{{/* Never falls back to the namespace's default account, whose other pods would then get cleat's rights. */}}
{{- define "cleat.serviceAccountName" -}}
{{- $name := ((index . 1).serviceAccount | default dict).name }}
{{- if $name }}
  {{- $name }}
{{- else if include "cleat.createsServiceAccount" . }}
  {{- (first .).Release.Name }}-{{ last . }}
{{- else if hasSuffix "controller" (last .) }}
  {{- $key := include "cleat.valuesKey" . }}
  {{- fail (printf "%s.serviceAccount.create is false, so set %s.serviceAccount.name to an account that exists" $key $key) }}
{{- end }}
{{- end }}

{{- define "cleat.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "cleat.serviceAccountName" . | quote }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* Takes only the workload's values. Kubernetes rounds a percentage up. */}}
{{- define "cleat.budgetAllowsNoEviction" -}}
{{- $budget := .podDisruptionBudget | default dict }}
{{- $needed := $budget.minAvailable | default 0 }}
{{- if kindIs "string" $needed }}
  {{- $needed = divf (mul (trimSuffix "%" $needed | atoi) .replicas) 100 | ceil }}
{{- end }}
{{- $needsAll := and $needed (ge (int $needed) (int .replicas)) }}
{{- $allowsNone := has (toString $budget.maxUnavailable) (list "0" "0%") }}
{{- if and $budget.enabled (or $needsAll $allowsNone) }}true{{ end }}
{{- end }}
