csi:
  plugin:
    image:
      repository: registry.k8s.io/provider-os/cinder-csi-plugin
      tag: "" # the chart's appVersion
clusterID: kubernetes
logVerbosityLevel: 2
secret: {enabled: false, create: false, name: "", data: {}}
storageClass: {enabled: true}
