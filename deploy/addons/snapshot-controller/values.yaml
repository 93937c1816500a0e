image: registry.k8s.io/sig-storage/snapshot-controller:v8.6.0
extraArgs: []
resources:
  requests: {cpu: 10m, memory: 32Mi}
replicas: 1
nodeSelector: {kubernetes.io/os: linux}
# A cluster may have no workers.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
affinity: {}
