# The pod network of the clusters that cleat creates: flannel over VXLAN, on UDP port 8472.
# Nodes need the module br_netfilter, the CNI plugins bridge, host-local and portmap, and a spec.podCIDR.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flannel
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flannel
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flannel
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel}
subjects:
  - {kind: ServiceAccount, name: flannel, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: flannel
  namespace: kube-system
data:
  network.json: |
    {"Network": {{ quote .Values.cluster.podCIDR }}, "Backend": {"Type": "vxlan", "Port": 8472}}
  cni.json: |
    {
      "cniVersion": "1.0.0",
      "name": "pods",
      "plugins": [
        {"type": "flannel", "delegate": {"isDefaultGateway": true, "hairpinMode": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}}
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: flannel
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: flannel}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flannel}
    spec:
      serviceAccountName: flannel
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      # A Node is not Ready until this pod has run on it.
      tolerations:
        - operator: Exists
      initContainers:
        - name: plugin
          image: {{ quote .Values.pluginImage }}
          command: [cp, -f, /flannel, /host/bin/flannel]
          volumeMounts:
            - {name: cni-programs, mountPath: /host/bin}
        - name: settings
          image: {{ quote .Values.image }}
          command: [/opt/bin/install-conf, /config/cni.json, /host/net.d/10-flannel.conflist]
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: cni-settings, mountPath: /host/net.d}
      containers:
        - name: flannel
          {{- include "addon.container" .Values | nindent 10 }}
          command: [/opt/bin/flanneld]
          args:
            - --kube-subnet-mgr
            - --net-config-path=/config/network.json
            - --ip-masq
            - --healthz-ip=127.0.0.1
            - --healthz-port=9807
            # Without it flannel follows the default route, which on a server with further networks may lead elsewhere.
            - --iface=$(NODE_ADDRESS)
            {{- include "addon.extraArgs" .Values | indent 12 }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.hostIP}
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 9807, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: state, mountPath: /run/flannel}
            - {name: iptables-lock, mountPath: /run/xtables.lock}
      volumes:
        - name: config
          configMap: {name: flannel}
        - name: cni-programs
          hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
        - name: cni-settings
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /run/flannel, type: DirectoryOrCreate}
        - name: iptables-lock
          hostPath: {path: /run/xtables.lock, type: FileOrCreate}
