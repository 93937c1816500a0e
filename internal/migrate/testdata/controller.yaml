# What a release of the controller's chart holds, as far as a move looks at it.
{apiVersion: v1, kind: ServiceAccount, metadata: {name: cloud-controller-manager}}
---
apiVersion: v1
kind: Secret
metadata: {name: cloud-config}
stringData:
  cloud.conf: |
    [Global]
    password = hunter2
    [Metadata]
    search-order = configDrive # the old password was hunter2
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: occm
  labels: {helm.sh/chart: openstack-cloud-controller-manager-2.36.0}
spec:
  selector: {matchLabels: {app: occm}}
  template:
    metadata: {labels: {app: occm, team: platform}}
    spec:
      hostNetwork: true
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      securityContext: {runAsUser: 1001}
      containers:
        - name: manager
          image: registry.k8s.io/provider-os/openstack-cloud-controller-manager:v1.36.0
          args:
            - /bin/openstack-cloud-controller-manager
            - --cloud-config=/etc/config/cloud.conf
            - --cluster-name=$(CLUSTER_NAME)
            - --bind-address=127.0.0.1
            - --v=2
          env:
            - {name: CLUSTER_NAME, value: prod}
          volumeMounts:
            - {name: conf, mountPath: /etc/config}
            - {name: keys, mountPath: /etc/kubernetes/pki}
      volumes:
        - {name: conf, secret: {secretName: cloud-config}}
        - {name: keys, hostPath: {path: /etc/kubernetes/pki}}
