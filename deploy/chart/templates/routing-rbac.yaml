{{- if include "cleat.routing" . }}
{{- $it := list . "routing" }}
{{- $subjects := include "cleat.subjects" (list . .Values.controller "controller") }}
{{- $readSecrets := `{apiGroups: [""], resources: [secrets], verbs: [list, watch]}` }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "cleat.meta" $it | nindent 2 }}
rules:
  - {apiGroups: [cleat.internal], resources: [loadbalancerparameters], verbs: [get, list, watch]}
  # For the Services that give a backend a node port.
  - {apiGroups: [""], resources: [services], verbs: [get, create, update, delete]}
  {{- if not .Values.secretNamespaces }}
  # For the certificates. The value secretNamespaces replaces this rule with Roles.
  - {{ $readSecrets }}
  {{- end }}
  {{- if include "cleat.gateway" . }}
  # A listener may admit routes by the labels of their namespace.
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, httproutes, grpcroutes, tcproutes, tlsroutes, udproutes, referencegrants,
      backendtlspolicies]
    verbs: [get, list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, gatewayclasses/status, gateways/status,
      httproutes/status, grpcroutes/status, tcproutes/status, tlsroutes/status, udproutes/status]
    verbs: [update, patch]
  {{- end }}
  {{- if include "cleat.ingress" . }}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses, ingresses], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "cleat.meta" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-routing}
{{ $subjects }}
{{- range $namespace := .Values.secretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $namespace }}
  {{- include "cleat.meta" $it | nindent 2 }}
rules:
  - {{ $readSecrets }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $namespace }}
  {{- include "cleat.meta" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }}-routing}
{{ $subjects }}
{{- end }}
{{- end }}
