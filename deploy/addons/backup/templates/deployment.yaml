{{- $cluster := .Values.cluster }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cleat-backup
  namespace: kube-system
spec:
  replicas: 1
  # The old pod holds the Node's port, and the volume.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: cleat-backup}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cleat-backup}
      annotations:
        # Replaces the pod when the key changes. The key is too long to be guessed from its hash.
        checksum/recipient: {{ sha256sum $cluster.recipient | quote }}
    spec:
      serviceAccountName: cleat-backup
      priorityClassName: system-cluster-critical
      # etcd is reached on the Node's loopback address.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      # Only root can read etcd's client key.
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cleat
          {{- include "addon.container" .Values | nindent 10 }}
          imagePullPolicy: IfNotPresent
          command: [/bin/cleat, backup, serve]
          args:
            - --cloud-config=/etc/config/cloud.conf
            - --recipient-file=/etc/backup/recipient
            - --interval={{ $cluster.interval }}
            - --retention-days={{ $cluster.retentionDays }}
            - --listen=:9811
            {{- if $cluster.volumeID }}
            - {{ print "--volume-id=" $cluster.volumeID | quote }}
            - --folder=/backups
            {{- else }}
            - {{ print "--container=" $cluster.container | replace "$" "$$" | quote }}
            {{- end }}
            {{- include "addon.extraArgs" .Values | indent 12 }}
          ports:
            - {name: metrics, containerPort: 9811, protocol: TCP}
          readinessProbe:
            httpGet: {port: 9811, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- include "addon.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
            - {name: recipient, mountPath: /etc/backup, readOnly: true}
            - {name: etcd-ca, mountPath: /etc/etcd/ca.crt, readOnly: true}
            - {name: etcd-certificate, mountPath: /etc/etcd/client.crt, readOnly: true}
            - {name: etcd-key, mountPath: /etc/etcd/client.key, readOnly: true}
            {{- if $cluster.volumeID }}
            - {name: backups, mountPath: /backups}
            {{- end }}
      volumes:
        - name: cloud-config
          secret: {secretName: cloud-config, defaultMode: 288} # 0440
        - name: recipient
          secret: {secretName: cleat-backup, defaultMode: 288}
        # Single files, since their folder also holds the key of etcd's CA.
        - name: etcd-ca
          hostPath: {path: /etc/kubernetes/pki/etcd/ca.crt, type: File}
        - name: etcd-certificate
          hostPath: {path: /etc/kubernetes/pki/etcd/healthcheck-client.crt, type: File}
        - name: etcd-key
          hostPath: {path: /etc/kubernetes/pki/etcd/healthcheck-client.key, type: File}
        {{- if $cluster.volumeID }}
        - name: backups
          persistentVolumeClaim: {claimName: {{ include "backup.volumeName" . | quote }}}
        {{- end }}
