image: registry.k8s.io/metrics-server/metrics-server:v0.8.1
extraArgs: []
resources:
  requests: {cpu: 50m, memory: 128Mi}
replicas: 1
nodeSelector: {kubernetes.io/os: linux}
# A cluster may have no workers.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
affinity: {}
