{{- if include "cleat.csiController" . }}
{{- /*
The modes are immutable, so a CSIDriver that the release adopts keeps its own. With Ephemeral among them, podInfoOnMount
is what lets the driver recognise an inline volume, and refuse it with a clear message.
*/}}
{{- $stored := lookup "storage.k8s.io/v1" "CSIDriver" "" "cinder.csi.openstack.org" }}
{{- $spec := pick ($stored.spec | default dict) "volumeLifecycleModes" "podInfoOnMount" "fsGroupPolicy" }}
{{- range $key, $value := .Values.csi.driver }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $spec $key $value }}{{ end }}
{{- end }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: cinder.csi.openstack.org
  labels:
    {{- include "cleat.labels" (list . "csi-controller") | nindent 4 }}
  {{- /* An uninstall heeds this annotation only if the manifest has it. */}}
  {{- with dig "metadata" "annotations" "helm.sh/resource-policy" "" $stored }}
  annotations:
    helm.sh/resource-policy: {{ quote . }}
  {{- end }}
spec:
  attachRequired: true
  volumeLifecycleModes: [{{ $spec.volumeLifecycleModes | default (list "Persistent") | join ", " }}]
  {{- with omit $spec "volumeLifecycleModes" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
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
    {{- include "cleat.labels" (list $ "csi-controller" $class.labels) | nindent 4 }}
  {{- with include "cleat.classAnnotations" (set $query "name" $name) }}
  annotations:
    {{- . | nindent 4 }}
  {{- end }}
provisioner: cinder.csi.openstack.org
reclaimPolicy: {{ $class.reclaimPolicy | default $stored.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default $stored.volumeBindingMode | default "WaitForFirstConsumer" }}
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
    {{- include "cleat.labels" (list $ "csi-controller" $class.labels) | nindent 4 }}
  {{- with include "cleat.classAnnotations" (set $query "name" $name) }}
  annotations:
    {{- . | nindent 4 }}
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
