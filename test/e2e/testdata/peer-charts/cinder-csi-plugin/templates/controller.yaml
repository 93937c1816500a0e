{{- $selector := include "selector" (list . "controllerplugin") }}
{{- $common := list "--leader-election=true" "--timeout=3m" }}
{{- $ext4 := append $common "--default-fstype=ext4" }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Chart.Name }}-controllerplugin, namespace: {{ .Release.Namespace }}, labels: {{ $selector }}}
spec:
  replicas: 1
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      serviceAccountName: csi-cinder-controller-sa
      volumes:
        - {name: socket-dir, emptyDir: {}}
        {{- include "configuration" . | nindent 8 }}
      containers:
        {{- range list
          (concat (list "csi-attacher" "csi-attacher:v4.10.0") $ext4)
          (concat (list "csi-provisioner" "csi-provisioner:v5.3.0" "--extra-create-metadata") $ext4)
          (concat (list "csi-snapshotter" "csi-snapshotter:v8.4.0") $common)
          (concat (list "csi-resizer" "csi-resizer:v1.14.0") $common)
          (list "liveness-probe" "livenessprobe:v2.17.0") }}
        - {{ include "sidecar" . | indent 10 | trim }}
        {{- end }}
        - {{ include "driver" (list . "--provide-node-service=false" "--cluster=$(CLUSTER_NAME)") | indent 10 | trim }}
