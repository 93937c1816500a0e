image: registry.k8s.io/networking/kube-network-policies:v0.8.0
extraArgs: []
resources:
  requests: {cpu: 50m, memory: 48Mi}
