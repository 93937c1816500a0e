# What `helm uninstall` would delete, although volumes and claims depend on it.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: cinder.csi.openstack.org}
spec: {attachRequired: true, podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}
{{- if .Values.storageClass.enabled }}
{{- range list "Delete" "Retain" }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: csi-cinder-sc-{{ lower . }}}
provisioner: cinder.csi.openstack.org
allowVolumeExpansion: true
reclaimPolicy: {{ . }}
{{- end }}
{{- end }}
{{- if .Values.secret.create }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ .Values.secret.name }}, namespace: {{ .Release.Namespace }}}
stringData: {{ toJson .Values.secret.data }}
{{- end }}
