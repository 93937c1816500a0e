{{- $selector := include "selector" (list . "nodeplugin") }}
{{- $folder := "/var/lib/kubelet/plugins/cinder.csi.openstack.org" }}
{{- $path := printf "--kubelet-registration-path=%s/csi.sock" $folder }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: {{ .Chart.Name }}-nodeplugin, namespace: {{ .Release.Namespace }}, labels: {{ $selector }}}
spec:
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      hostNetwork: true
      serviceAccountName: csi-cinder-node-sa
      tolerations: [{operator: Exists}]
      volumes:
        - {name: socket-dir, hostPath: {path: {{ $folder }}, type: DirectoryOrCreate}}
        - {name: registration-dir, hostPath: {path: /var/lib/kubelet/plugins_registry/}}
        - {name: kubelet-dir, hostPath: {path: /var/lib/kubelet}}
        - {name: pods-probe-dir, hostPath: {path: /dev}}
        {{- include "configuration" . | nindent 8 }}
      containers:
        - {{ include "sidecar" (list "node-driver-registrar" "csi-node-driver-registrar:v2.15.0" $path) | indent 10 | trim }}
            - {name: registration-dir, mountPath: /registration}
        - {{ include "sidecar" (list "liveness-probe" "livenessprobe:v2.17.0") | indent 10 | trim }}
        - {{ include "driver" (list . "--provide-controller-service=false") | indent 10 | trim }}
            - {name: kubelet-dir, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: pods-probe-dir, mountPath: /dev}
          securityContext: {privileged: true}
