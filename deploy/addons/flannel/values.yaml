image: ghcr.io/flannel-io/flannel:v0.28.11
pluginImage: ghcr.io/flannel-io/flannel-cni-plugin:v1.10.0-flannel1
extraArgs: []
resources:
  requests: {cpu: 50m, memory: 48Mi}
