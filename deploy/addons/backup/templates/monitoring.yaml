{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: cleat-backup
  namespace: kube-system
  labels: {{ toJson ($monitoring.labels | default dict) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cleat-backup}
  podMetricsEndpoints:
    - {port: metrics, path: /metrics}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: cleat-backup
  namespace: kube-system
  labels: {{ toJson ($monitoring.labels | default dict) }}
spec:
  groups:
    - name: cleat-backup
      rules:
        - alert: CleatBackupStale
          expr: >-
            time() - cleat_backup_last_success_timestamp_seconds > {{ add (mul 2 .Values.cluster.intervalSeconds) 600 }}
            or absent(cleat_backup_last_success_timestamp_seconds)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The cluster has no recent backup.
            description: Two backups in a row were missed, or none is reported. The log of cleat-backup in kube-system has the cause.
{{- end }}
