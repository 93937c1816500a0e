# The kernel queues the first packet of each connection of a pod that a policy selects, and this program decides on it.
# Nodes need the modules nft_queue and nfnetlink_queue.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-network-policies
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-network-policies
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-network-policies
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-network-policies}
subjects:
  - {kind: ServiceAccount, name: kube-network-policies, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-network-policies
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kube-network-policies}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kube-network-policies}
    spec:
      serviceAccountName: kube-network-policies
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # No policy holds on a Node without this pod.
      tolerations:
        - operator: Exists
      containers:
        - name: netpol
          {{- include "addon.container" .Values | nindent 10 }}
          command: [/bin/netpol]
          args:
            - --hostname-override=$(NODE_NAME)
            - --metrics-bind-address=127.0.0.1:9806
            {{- include "addon.extraArgs" .Values | indent 12 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
          # It writes the Node's nftables rules, and enters the network namespaces of pods to read their addresses.
          securityContext: {privileged: true}
          volumeMounts:
            - {name: runtime-plugins, mountPath: /var/run/nri}
            - {name: pod-namespaces, mountPath: /var/run/netns, mountPropagation: HostToContainer}
      volumes:
        # Through this socket containerd tells of a pod's address before the pod starts, and so sooner than the API does.
        - name: runtime-plugins
          hostPath: {path: /var/run/nri, type: DirectoryOrCreate}
        - name: pod-namespaces
          hostPath: {path: /var/run/netns, type: DirectoryOrCreate}
