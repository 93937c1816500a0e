{{/* The name of the PersistentVolume and of its claim. Neither can be changed to name another volume. */}}
{{- define "backup.volumeName" -}}
cleat-backup-{{ .Values.cluster.volumeID | lower | trunc 8 | trimSuffix "-" }}
{{- end }}
