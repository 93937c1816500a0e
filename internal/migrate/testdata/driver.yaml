# What a release of the driver's chart holds, as far as a move looks at it.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: cinder.csi.openstack.org}
spec: {podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: retain}, provisioner: cinder.csi.openstack.org}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cinder-controller
  labels: {chart: openstack-cinder-csi-2.36.0}
spec:
  replicas: 1
  selector: {matchLabels: {app: cinder-controller}}
  template:
    metadata: {labels: {app: cinder-controller}}
    spec:
      containers:
        - name: csi-provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
          args: [--leader-election=true, --timeout=3m, --feature-gates=Topology=true]
        - name: csi-snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.4.0
          args: [--leader-election]
        - name: plugin
          image: registry.k8s.io/provider-os/cinder-csi-plugin:v1.36.0
          args: [/bin/cinder-csi-plugin, --cloud-config=/etc/config/cloud.conf, --cluster=prod]
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: cloud-config, mountPath: /etc/config}
            - {name: cacert, mountPath: /etc/cacert}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: cloud-config, secret: {secretName: cloud-config}}
        - {name: cacert, hostPath: {path: /etc/cacert}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cinder-node
  labels: {chart: openstack-cinder-csi-2.36.0}
spec:
  selector: {matchLabels: {app: cinder-node}}
  template:
    metadata: {labels: {app: cinder-node}}
    spec:
      hostNetwork: true
      containers:
        - name: node-driver-registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
        - name: plugin
          image: registry.k8s.io/provider-os/cinder-csi-plugin:v1.36.0
          args: [/bin/cinder-csi-plugin, --cloud-config=/etc/config/cloud.conf, --provide-controller-service=false]
          ports: [{containerPort: 9808}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/config}
            - {name: kubelet, mountPath: /srv/kubelet, mountPropagation: Bidirectional}
      volumes:
        - {name: cloud-config, secret: {secretName: cloud-config}}
        - {name: kubelet, hostPath: {path: /srv/kubelet/}}
