{{/* (root, component) */}}
{{- define "selector" -}}
{{- $root := first . -}}
{{ dict "app" $root.Chart.Name "component" (last .) "release" $root.Release.Name | toJson }}
{{- end }}

{{/* (name, image, flags...) */}}
{{- define "sidecar" -}}
name: {{ index . 0 }}
image: registry.k8s.io/sig-storage/{{ index . 1 }}
args: {{ prepend (slice . 2) "--csi-address=/csi/csi.sock" | toJson }}
volumeMounts:
  - {name: socket-dir, mountPath: /csi}
{{- end }}

{{/* (root, flags...). There is no command: the program is the first argument. */}}
{{- define "driver" -}}
{{- $root := first . -}}
name: cinder-csi-plugin
image: {{ with $root.Values.csi.plugin.image }}{{ .repository }}:{{ .tag | default $root.Chart.AppVersion }}{{ end }}
env:
  - {name: CLUSTER_NAME, value: {{ quote $root.Values.clusterID }}}
  - {name: CLOUD_CONFIG, value: /etc/config/cloud.conf}
  - {name: CSI_ENDPOINT, value: "unix://csi/csi.sock"}
args:
  - /bin/cinder-csi-plugin
  - --cloud-config=$(CLOUD_CONFIG)
  - --endpoint=$(CSI_ENDPOINT)
  - -v={{ $root.Values.logVerbosityLevel }}
  {{- rest . | toYaml | nindent 2 }}
ports: [{name: healthz, containerPort: 9808}]
livenessProbe: {httpGet: {port: healthz, path: /healthz}, initialDelaySeconds: 10, periodSeconds: 60}
volumeMounts:
  - {name: socket-dir, mountPath: /csi}
  - {name: cloud-config, mountPath: /etc/config, readOnly: true}
  - {name: cacert, mountPath: /etc/cacert, readOnly: true}
{{- end }}

{{- define "configuration" -}}
- {name: cloud-config, secret: {secretName: {{ .Values.secret.name }}}}
- {name: cacert, hostPath: {path: /etc/cacert}}
{{- end }}
