apiVersion: v1
kind: Secret
metadata:
  name: cleat-backup
  namespace: kube-system
data:
  recipient: {{ b64enc .Values.cluster.recipient | quote }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cleat-backup
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cleat-backup
  namespace: kube-system
rules:
  # The pod makes this ConfigMap itself. The right to create cannot be limited to a name.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cleat-backup], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cleat-backup
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cleat-backup}
subjects:
  - {kind: ServiceAccount, name: cleat-backup, namespace: kube-system}
