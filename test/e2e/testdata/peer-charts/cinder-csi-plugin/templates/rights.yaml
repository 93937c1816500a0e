{{- range list "controller" "node" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: csi-cinder-{{ . }}-sa, namespace: {{ $.Release.Namespace }}}
---
{{- end }}
# One role, for the two sidecars that really run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: csi-provisioner-role}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
  - {apiGroups: ["", storage.k8s.io], resources: [nodes, csinodes, storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: csi-provisioner-binding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-provisioner-role}
subjects: [{kind: ServiceAccount, name: csi-cinder-controller-sa, namespace: {{ .Release.Namespace }}}]
