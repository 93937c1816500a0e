{{- if include "cleat.csiController" . }}
{{- $labels := include "cleat.selector" (list . "csi-controller") }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: cinder.csi.openstack.org
  labels:
    {{- $labels | nindent 4 }}
spec:
  attachRequired: true
  volumeLifecycleModes: [Persistent]
{{- range $name, $class := .Values.csi.storageClasses }}
{{- if kindIs "map" $class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- $labels | nindent 4 }}
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: cinder.csi.openstack.org
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: true
{{- range $field := list "parameters" "mountOptions" "allowedTopologies" }}
{{- with get $class $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $class := .Values.csi.snapshots.classes }}
{{- if and $.Values.csi.snapshots.enabled (kindIs "map" $class) }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- $labels | nindent 4 }}
  {{- if $class.default }}
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
  {{- end }}
driver: cinder.csi.openstack.org
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- with $class.parameters }}
parameters:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
