# What a release of cleat's chart holds, as far as a move looks at it.
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: cinder.csi.openstack.org}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: cleat-csi-node}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cleat-controller}
spec:
  template:
    spec:
      containers:
        - {name: cleat, command: [/bin/cleat, controller], args: [--cluster-name=prod, --secure-port=10268]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cleat-csi-controller}
spec:
  template:
    spec:
      containers:
        - {name: cleat, command: [/bin/cleat, csi], args: [--cluster=prod]}
        - {name: csi-provisioner, args: [--leader-election]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cleat-csi-node}
spec:
  template:
    spec:
      hostNetwork: true
      containers:
        - {name: cleat, command: [/bin/cleat, csi], ports: [{containerPort: 9808}]}
