apiVersion: cleat/v1
kind: Cluster
name: sealed
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: ubuntu-24.04
network:
  subnet: private-v4
groups:
  - {name: control-plane, role: control-plane, count: 1, flavor: m1.medium}
  - {name: nodes, count: 2, flavor: m1.small}
