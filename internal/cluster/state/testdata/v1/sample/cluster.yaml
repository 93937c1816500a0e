# Every field of cleat/v1 that can stand beside the others. The rest is in ../sealed.
apiVersion: cleat/v1
kind: Cluster
name: sample
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: ubuntu-24.04
zones: [az1, az2]
network:
  external: public
  externalSubnet: public-v4
  network: private
  router: edge
  cidr: 10.16.0.0/20
  dnsServers: [192.0.2.53]
  podCIDR: 10.244.0.0/16
  serviceCIDR: 10.96.0.0/12
api:
  loadBalancer: public
  provider: amphora
  floatingIP: 198.51.100.7
  floatingSubnet: public-v4
  access: [192.0.2.0/24]
  extraNames: [api.example.com]
ssh:
  publicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBgcGE7fUB0zv0wbrfnBSWtrDoTmzMPYAmSVRK5GJ2sA test
  access: [192.0.2.1/32]
storage:
  volumeType: fast
  ignoreVolumeZone: true
bootstrap:
  packageRepository: https://mirror.example.com/kubernetes/{minor}
  packageKey: |
    -----BEGIN PGP PUBLIC KEY BLOCK-----
    -----END PGP PUBLIC KEY BLOCK-----
  imageRegistry: registry.example.com/mirror
  proxy: http://proxy.example.com:3128
  noProxy: [.example.com]
  extraCA: |
    -----BEGIN CERTIFICATE-----
    AAAA
    -----END CERTIFICATE-----
  files:
    - path: /etc/motd
      mode: "0644"
      content: Hello
groups:
  - name: control-plane
    role: control-plane
    count: 1
    flavor: m1.medium
    image: ubuntu-24.04
    zones: [az1]
    rootVolume:
      sizeGB: 20
      type: fast
    placement: anti-affinity
    securityGroups: [monitoring]
    labels:
      team: core
  - name: nodes
    role: node
    count: 2
    flavor: m1.small
    image: ubuntu-24.04
    zones: [az2]
    taints:
      - dedicated=core:NoSchedule
