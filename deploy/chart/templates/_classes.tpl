{{/*
Prints "true" if a class is to carry the mark of the default. No install or upgrade takes the default from a class that
has it. The argument is a dict of: root; name; classes, the values of all classes of that kind; stored, the result of
lookup for that kind, which has no items where helm cannot see the cluster; marks, the annotations of a default; and, for
snapshot classes, of which each driver has its own default, driver.
*/}}
{{- define "cleat.isDefaultClass" -}}
{{- $wish := toString (get (get .classes .name) "default") }}
{{- $exists := false }}
{{- $isDefault := false }}
{{- $otherDefault := false }}
{{- $foreignDefault := false }}
{{- range $class := .stored.items }}
  {{- $annotations := $class.metadata.annotations | default dict }}
  {{- $marked := false }}
  {{- range $.marks }}
    {{- $marked = or $marked (eq (get $annotations .) "true") }}
  {{- end }}
  {{- if eq $class.metadata.name $.name }}
    {{- $exists = true }}
    {{- $isDefault = $marked }}
  {{- else if and $marked (eq (get $class "driver") (get $ "driver")) }}
    {{- $otherDefault = true }}
    {{- $foreignDefault = or $foreignDefault (ne (get $annotations "meta.helm.sh/release-name") $.root.Release.Name) }}
  {{- end }}
{{- end }}

{{- $anotherIsChosen := false }}
{{- range $name, $class := .classes }}
  {{- if and (ne $name $.name) (kindIs "map" $class) }}
    {{- $anotherIsChosen = or $anotherIsChosen (eq (toString $class.default) "true") }}
  {{- end }}
{{- end }}

{{- if eq $wish "true" }}
  {{- if or $isDefault (not $foreignDefault) }}true{{ end }}
{{- else if and (eq $wish "auto") (not $anotherIsChosen) }}
  {{- $isFirstDefault := and (hasKey .stored "items") (not $exists) (not $otherDefault) }}
  {{- if or $isDefault $isFirstDefault }}true{{ end }}
{{- end }}
{{- end }}

{{/* A class's own annotations, and the mark of the default. The argument is that of cleat.isDefaultClass. */}}
{{- define "cleat.classAnnotations" -}}
{{- $annotations := deepCopy ((get .classes .name).annotations | default dict) }}
{{- range $mark := .marks }}
  {{- if hasKey $annotations $mark }}
    {{- fail (printf "the class %s has the annotation %s: set the class's value default instead" $.name $mark) }}
  {{- end }}
{{- end }}
{{- if include "cleat.isDefaultClass" . }}
  {{- $_ := set $annotations (first .marks) "true" }}
{{- end }}
{{- with $annotations }}{{ toYaml . }}{{ end }}
{{- end }}
