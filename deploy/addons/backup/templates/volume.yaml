{{- $cluster := .Values.cluster }}
{{- if $cluster.volumeID }}
{{- $name := include "backup.volumeName" . | quote }}
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $name }}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: {{ $cluster.volumeSizeGB }}Gi}
  persistentVolumeReclaimPolicy: Retain
  storageClassName: ""
  claimRef: {namespace: kube-system, name: {{ $name }}}
  csi:
    driver: cinder.csi.openstack.org
    volumeHandle: {{ quote $cluster.volumeID }}
    fsType: ext4
  {{- with $cluster.volumeZone }}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: topology.cinder.csi.openstack.org/zone, operator: In, values: [{{ quote . }}]}
  {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: kube-system
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: ""
  volumeName: {{ $name }}
  resources:
    requests: {storage: {{ $cluster.volumeSizeGB }}Gi}
{{- end }}
