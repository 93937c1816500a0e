{{- if include "cleat.csiController" . }}
{{- $labels := include "cleat.labels" (list . "csi-controller") }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: cinder.csi.openstack.org
  labels:
    {{- $labels | nindent 4 }}
spec:
  attachRequired: true
  volumeLifecycleModes: [Persistent]
{{- $marks := list "storageclass.kubernetes.io/is-default-class" "storageclass.beta.kubernetes.io/is-default-class" }}
{{- $query := dict "root" . "classes" .Values.csi.storageClasses "marks" $marks "stored" (lookup "storage.k8s.io/v1" "StorageClass" "" "") }}
{{- range $name, $class := .Values.csi.storageClasses }}
{{- if kindIs "map" $class }}
{{- $stored := lookup "storage.k8s.io/v1" "StorageClass" "" $name }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- $labels | nindent 4 }}
  {{- if include "cleat.isDefaultClass" (set $query "name" $name) }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: cinder.csi.openstack.org
reclaimPolicy: {{ $class.reclaimPolicy | default $stored.reclaimPolicy | default "Delete" }}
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
{{- if .Values.csi.snapshots.enabled }}
{{- $marks := list "snapshot.storage.kubernetes.io/is-default-class" }}
{{- $all := lookup "snapshot.storage.k8s.io/v1" "VolumeSnapshotClass" "" "" }}
{{- $query := dict "root" . "classes" .Values.csi.snapshots.classes "marks" $marks "driver" "cinder.csi.openstack.org" "stored" $all }}
{{- range $name, $class := .Values.csi.snapshots.classes }}
{{- if kindIs "map" $class }}
{{- $stored := lookup "snapshot.storage.k8s.io/v1" "VolumeSnapshotClass" "" $name }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- $labels | nindent 4 }}
  {{- if include "cleat.isDefaultClass" (set $query "name" $name) }}
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
  {{- end }}
driver: cinder.csi.openstack.org
deletionPolicy: {{ $class.deletionPolicy | default $stored.deletionPolicy | default "Delete" }}
{{- with $class.parameters }}
parameters:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
