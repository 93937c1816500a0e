{{/*
(root, the values' key, the image). Prints the image's reference. The image is a string, or a table of repository, tag
and digest.
*/}}
{{- define "cleat.imageReference" -}}
{{- $key := index . 1 }}
{{- $image := last . | default "" }}
{{- if kindIs "string" $image }}
  {{- required "set image, or image.repository and image.tag; docs/guides/install.md says how to build the image" $image }}
{{- else }}
  {{- $repository := required (printf "set %s.repository too, or give %s as one string" $key $key) $image.repository }}
  {{- if regexMatch "@|:[^/]*$" $repository }}
    {{- fail (printf "%s.repository is %q: move its tag to %s.tag, or its digest to %s.digest" $key $repository $key $key) }}
  {{- end }}
  {{- $tag := include "cleat.imageTag" (list (first .) $key $image.tag) }}
  {{- if not (or $tag $image.digest) }}
    {{- fail (printf "set %s.tag or %s.digest, to say which version of %s to run" $key $key $repository) }}
  {{- end }}
  {{- $repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/*
(root, the values' key, the tag). A number from --set has kept its digits. One from a file may not have, since YAML reads
1.10 as 1.1, 2.0 as 2 and 0123 as 83, so it is refused. Helm stores both kinds alike, so a number also passes if it is
the tag that the release runs.
*/}}
{{- define "cleat.imageTag" -}}
{{- $tag := last . }}
{{- if kindIs "float64" $tag }}
  {{- $digits := toString (int64 $tag) }}
  {{- $isWhole := eq $tag (floor $tag) }}
  {{- if not (and $isWhole (include "cleat.runsTag" (list (first .) $digits))) }}
    {{- fail (printf "%s.tag is a number, and YAML may have changed its digits: put it in quotes, or use --set-string" (index . 1)) }}
  {{- end }}
  {{- $digits }}
{{- else if not (kindIs "invalid" $tag) }}
  {{- $tag }}
{{- end }}
{{- end }}

{{/* (root, tag). Prints something if an installed workload of the release has cleat's image with that tag. */}}
{{- define "cleat.runsTag" -}}
{{- $release := (first .).Release }}
{{- range $component, $kind := dict "controller" "Deployment" "csi-controller" "Deployment" "csi-node" "DaemonSet" }}
  {{- $workload := lookup "apps/v1" $kind $release.Namespace (printf "%s-%s" $release.Name $component) }}
  {{- range dig "spec" "template" "spec" "containers" list $workload }}
    {{- if and (eq .name "cleat") (regexMatch (printf ":%s(@|$)" (last $)) .image) }}true{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
(root, controller.image or nil). The start of cleat's container. A table in controller.image takes the keys that it lacks
from a table in image, except the digest, which would win over its own repository and tag.
*/}}
{{- define "cleat.container" -}}
{{- $values := (first .).Values }}
{{- $shared := kindIs "map" $values.image | ternary $values.image dict }}
{{- $key := "image" }}
{{- $image := $values.image }}
{{- $pullPolicy := $shared.pullPolicy | default $values.imagePullPolicy }}
{{- $own := last . }}
{{- if kindIs "map" $own }}
  {{- $pullPolicy = $own.pullPolicy | default $pullPolicy }}
  {{- if or $own.repository $own.tag $own.digest }}
    {{- $key = "controller.image" }}
    {{- $image = merge dict $own (pick $shared "repository" "tag") }}
  {{- end }}
{{- else if $own }}
  {{- $image = $own }}
{{- end -}}
name: cleat
image: {{ include "cleat.imageReference" (list (first .) $key $image) | quote }}
imagePullPolicy: {{ $pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
