# Generated from deploy/chart by `make generate`. docs/guides/install.md says how to use it.
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "cinder"
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
provisioner: cinder.csi.openstack.org
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
