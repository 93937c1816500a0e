{{- if and .Values.csi.enabled .Values.csi.node.enabled }}
{{- $own := .Values.csi.node }}
{{- $it := list . "csi-node" }}
{{- $kubelet := clean $own.kubeletDir }}
{{- $plugin := printf "%s/plugins/cinder.csi.openstack.org" $kubelet }}
{{- if regexMatch "(?im)^\\s*\\[\\s*global" $own.config }}
{{- fail "csi.node.config has a [Global] section, but node pods need no credential: keep only [Metadata] and [BlockStorage]" }}
{{- end }}
{{- if $own.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
data:
  node.conf: {{ quote $own.config }}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "cleat.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "cleat.podMeta" (list . $own "csi-node") | nindent 6 }}
        {{- with $own.config }}
        checksum/config: {{ sha256sum . | quote }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # The metadata service knows a server by its address.
      hostNetwork: true
      {{- include "cleat.podBasics" (list . $own "csi-node") | nindent 6 }}
      {{- with $own.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {runAsUser: 0, runAsGroup: 0}
      containers:
        - {{ include "cleat.container" (list . nil) | indent 10 | trim }}
          command: [/bin/cleat, csi]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --provide-controller-service=false
            {{- if $own.config }}
            - --cloud-config=/etc/cleat/node.conf
            {{- end }}
            - --with-topology={{ .Values.csi.topology }}
            - --v={{ .Values.logLevel }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- /* The scheduler then keeps this pod off a Node until cinder-csi-plugin's, which has the same socket, has gone. */}}
          ports:
            - {name: health, containerPort: {{ $own.healthPort }}, protocol: TCP}
          {{- include "cleat.probes" (printf "{host: 127.0.0.1, port: %d, path: /healthz}" (int $own.healthPort)) | nindent 10 }}
          securityContext: {privileged: true}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
            {{- if $own.config }}
            - {name: config, mountPath: /etc/cleat, readOnly: true}
            {{- end }}
        {{- include "cleat.sidecar" (list . "registrar" (list (printf "--kubelet-registration-path=%s/csi.sock" $plugin))) | nindent 8 }}
            - {name: registration, mountPath: /registration}
        {{- include "cleat.sidecar" (list . "liveness" (list "--probe-timeout=5s" (printf "--http-endpoint=127.0.0.1:%d" (int $own.healthPort)))) | nindent 8 }}
      volumes:
        - name: socket
          hostPath: {path: {{ quote $plugin }}, type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}
        - name: kubelet
          hostPath: {path: {{ quote $kubelet }}, type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
        {{- if $own.config }}
        - name: config
          configMap: {name: {{ .Release.Name }}-csi-node}
        {{- end }}
{{- end }}
