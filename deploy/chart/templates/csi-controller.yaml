{{- if include "cleat.csiController" . }}
{{- $own := .Values.csi.controller }}
{{- $it := list . "csi-controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  {{- if $own.hostNetwork }}
  {{- include "cleat.replaceInPlace" . | nindent 2 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "cleat.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "cleat.podMeta" (list . $own "csi-controller") | nindent 6 }}
    spec:
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- include "cleat.podBasics" (list . $own "csi-controller") | nindent 6 }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- with $own.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- include "cleat.nonRoot" . | nindent 6 }}
      containers:
        - {{ include "cleat.container" (list . nil) | indent 10 | trim }}
          command: [/bin/cleat, csi]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --provide-node-service=false
            - {{ include "cleat.cloudConfigFlag" . }}
            - {{ include "cleat.flag" (list "cluster" .Values.clusterName) }}
            {{- range $own.cloudNames }}
            - {{ include "cleat.flag" (list "cloud-name" .) }}
            {{- end }}
            - --with-topology={{ .Values.csi.topology }}
            - --pvc-annotations={{ $own.pvcAnnotations }}
            {{- if include "cleat.metrics" . }}
            - --http-endpoint=:{{ $own.metricsPort }}
            {{- end }}
            - --v={{ .Values.logLevel }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.cloud.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, containerPort: {{ $own.healthPort }}, protocol: TCP}
            {{- if include "cleat.metrics" . }}
            - {name: metrics, containerPort: {{ $own.metricsPort }}, protocol: TCP}
            {{- end }}
          {{- include "cleat.probes" "{port: health, path: /healthz}" | nindent 10 }}
          {{- include "cleat.unprivileged" . | nindent 10 }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- include "cleat.cloudMounts" . | nindent 12 }}
        {{- /* A call to the driver takes up to 170 seconds. */}}
        {{- $common := list "--leader-election" "--timeout=3m" }}
        {{- $provisioner := concat $common (list "--extra-create-metadata" "--default-fstype=ext4") }}
        {{- if and .Values.csi.topology $own.strictTopology }}
        {{- $provisioner = append $provisioner "--strict-topology" }}
        {{- end }}
        {{- include "cleat.sidecar" (list . "provisioner" $provisioner) | nindent 8 }}
        {{- include "cleat.sidecar" (list . "attacher" $common) | nindent 8 }}
        {{- /* Volumes grow while in use, so the resizer need not watch every pod. */}}
        {{- include "cleat.sidecar" (list . "resizer" (append $common "--handle-volume-inuse-error=false")) | nindent 8 }}
        {{- if .Values.csi.snapshots.enabled }}
        {{- include "cleat.sidecar" (list . "snapshotter" (append $common "--extra-create-metadata")) | nindent 8 }}
        {{- end }}
        {{- include "cleat.sidecar" (list . "liveness" (list "--probe-timeout=5s" (printf "--http-endpoint=:%d" (int $own.healthPort)))) | nindent 8 }}
      volumes:
        - name: socket
          emptyDir: {}
        {{- include "cleat.cloudVolumes" . | nindent 8 }}
{{- end }}
