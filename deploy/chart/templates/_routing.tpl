{{/* Gateways and Ingresses. Each template takes the root context, and repeats the defaults for --reuse-values. */}}

{{- define "cleat.gateway" -}}
{{ if and .Values.controller.enabled (.Values.gateway | default dict).enabled }}true{{ end }}
{{- end }}

{{- define "cleat.ingress" -}}
{{ if and .Values.controller.enabled (.Values.ingress | default dict).enabled }}true{{ end }}
{{- end }}

{{- define "cleat.routing" -}}
{{ or (include "cleat.gateway" .) (include "cleat.ingress" .) }}
{{- end }}

{{- define "cleat.responder" -}}
{{ if and (include "cleat.routing" .) (dig "enabled" true (.Values.responder | default dict)) }}true{{ end }}
{{- end }}

{{/* The responder's values, as JSON. */}}
{{- define "cleat.responderValues" -}}
{{- $own := deepCopy (.Values.responder | default dict) }}
{{- $budget := $own.podDisruptionBudget | default dict }}
{{- $_ := set $own "podDisruptionBudget" (set $budget "enabled" (dig "enabled" true $budget)) }}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") }}
{{- range $key, $default := dict "replicas" 2 "drainSeconds" 30 "priorityClassName" "" "resources" $resources }}
  {{- $_ := set $own $key (dig $key $default $own) }}
{{- end }}
{{- toJson $own }}
{{- end }}

{{/*
Takes (root, the values of a class). A class outlasts the release: a controller that saw it vanish while it is itself
being stopped would take its objects for another's, and delete their load balancers.
*/}}
{{- define "cleat.routingClassMeta" -}}
{{- $class := last . -}}
name: {{ $class.name | default "cleat" | quote }}
labels:
  {{- include "cleat.labels" (list (first .) "controller") | nindent 2 }}
annotations:
  helm.sh/resource-policy: keep
  {{- if $class.default }}
  ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
{{- end }}

{{- define "cleat.parametersReference" -}}
kind: LoadBalancerParameters
namespace: {{ (first .).Release.Namespace | quote }}
name: {{ last . | quote }}
{{- end }}
