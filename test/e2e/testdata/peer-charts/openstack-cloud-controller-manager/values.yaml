image:
  repository: registry.k8s.io/provider-os/openstack-cloud-controller-manager
  tag: "" # the chart's appVersion
cluster: {name: kubernetes}
logVerbosityLevel: 2
# The text of a YAML list.
controllerExtraArgs: ""
secret: {enabled: true, create: true, name: cloud-config}
# The sections of cloud.conf, each with its keys and values.
cloudConfig: {}
