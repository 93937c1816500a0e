{{- if include "cleat.routing" . }}
{{- /* Helm skips the folder crds in an upgrade, so the CRD is a template. One that Helm could not import is left alone. */}}
{{- $definition := .Files.Get "files/loadbalancerparameters.yaml" | fromYaml }}
{{- $existing := lookup $definition.apiVersion $definition.kind "" $definition.metadata.name }}
{{- $annotations := dig "metadata" "annotations" dict $existing }}
{{- $owner := list (get $annotations "meta.helm.sh/release-namespace") (get $annotations "meta.helm.sh/release-name") }}
{{- if or (not $existing) (deepEqual $owner (list .Release.Namespace .Release.Name)) }}
apiVersion: {{ $definition.apiVersion }}
kind: {{ $definition.kind }}
metadata:
  name: {{ $definition.metadata.name }}
  labels:
    {{- include "cleat.labels" (list . "controller") | nindent 4 }}
  annotations:
    # Deleting a CRD deletes all its objects.
    helm.sh/resource-policy: keep
spec:
  {{- toYaml $definition.spec | nindent 2 }}
{{- end }}
{{- end }}

{{- $class := (.Values.gateway | default dict).class | default dict }}
{{- if and (include "cleat.gateway" .) (dig "create" true $class) }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  {{- include "cleat.routingClassMeta" (list . $class) | nindent 2 }}
spec:
  controllerName: cleat.internal/gateway
  {{- with $class.parameters }}
  parametersRef:
    group: cleat.internal
    {{- include "cleat.parametersReference" (list $ .) | nindent 4 }}
  {{- end }}
{{- end }}

{{- $class = (.Values.ingress | default dict).class | default dict }}
{{- if and (include "cleat.ingress" .) (dig "create" true $class) }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  {{- include "cleat.routingClassMeta" (list . $class) | nindent 2 }}
spec:
  controller: cleat.internal/ingress
  {{- with $class.parameters }}
  parameters:
    apiGroup: cleat.internal
    scope: Namespace
    {{- include "cleat.parametersReference" (list $ .) | nindent 4 }}
  {{- end }}
{{- end }}
