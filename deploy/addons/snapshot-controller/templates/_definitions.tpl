{{/* (kind, scope, short names). A CRD as far as the fields of its only version. */}}
{{- define "snapshot.definition" -}}
{{- $kind := first . }}
{{- $plural := printf "%s%s" (lower $kind) (hasSuffix "s" $kind | ternary "es" "s") -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $plural }}.snapshot.storage.k8s.io
  annotations:
    # The API server takes a CRD in a group under k8s.io only with a link to that API's review.
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshotter/pull/814
spec:
  group: snapshot.storage.k8s.io
  scope: {{ index . 1 }}
  names: {kind: {{ $kind }}, plural: {{ $plural }}, shortNames: {{ toJson (slice . 2) }}}
  versions:
    - name: v1
      served: true
      storage: true
{{- end }}

{{/* Takes the names of two fields. The schema of a source, which has one of them and never changes. */}}
{{- define "snapshot.source" -}}
type: object
properties:
  {{ first . }}: {type: string}
  {{ last . }}: {type: string}
x-kubernetes-validations:
  - rule: has(self.{{ first . }}) != has(self.{{ last . }})
    message: give either {{ first . }} or {{ last . }}
  - rule: self == oldSelf
    message: the source cannot be changed
{{- end }}

{{- define "snapshot.error" -}}
type: object
properties:
  message: {type: string}
  time: {type: string, format: date-time}
{{- end }}
