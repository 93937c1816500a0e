# docs/reference/chart.md has the exact rules for these values.

# cleat's image, built from the Dockerfile's default target. Required. Give one string, or a table:
#   image: example.com/cleat-node:v1.2.3
#   image: {repository: example.com/cleat-node, tag: "v1.2.3", digest: "sha256:...", pullPolicy: Always}
# The default is null, since Helm warns when a table replaces a string, or a string a table.
image: null
imagePullPolicy: IfNotPresent
# Names of Secrets, for every pod.
imagePullSecrets: []

# Labels for every object and pod. They never become part of a selector.
commonLabels: {}
# More objects to install with the release. They are taken as written, and are not templates.
extraObjects: []

# Part of the name of every load balancer, and in the metadata of every volume.
# When you replace cloud-provider-openstack, keep its --cluster-name.
clusterName: kubernetes
logLevel: 0

# For the containers that call the cloud. Node pods get none of this.
cloud:
  # The Secret is mounted whole, so a clouds.yaml or a CA in it lies beside the file named by key.
  # With an empty name, the file mountPath/key must come from volumes and volumeMounts, such as a folder of the Node.
  secretName: cloud-config
  key: cloud.conf
  mountPath: /etc/config
  # If set, the chart creates the Secret with this text under key. Otherwise the Secret must exist.
  # An edit of that Secret outlasts upgrades until this text changes.
  config: ""
  # A PEM bundle, stored as ca.crt in the Secret that the chart creates. Name it in ca-file.
  ca: ""
  # Environment variables, such as HTTPS_PROXY, and volumes for files that are not in the Secret.
  env: []
  volumes: []
  volumeMounts: []

controller:
  enabled: true
  # An image for the controller alone, such as the Dockerfile's target "controller". A string or a table, as above.
  image: null
  # Each replica needs a Node of its own.
  replicas: 2
  # A port of the Node, for health and metrics.
  port: 10258
  # The range of pod addresses. Needed if the configuration has [Route] router-id.
  clusterCIDR: ""
  # Approve the kubelets' serving certificates where Nova confirms them, and report when the API servers' expire.
  manageCertificates: false
  extraArgs: []
  # Keep the pods, and so the credential, on Nodes with the label node-role.kubernetes.io/control-plane.
  controlPlaneOnly: true
  nodeSelector: {}
  # Added to those without which a new cluster could not start.
  tolerations: []
  # Applies together with controlPlaneOnly: a Node must satisfy both.
  affinity: {}
  # A constraint without a labelSelector gets that of these pods.
  topologySpreadConstraints: []
  # An empty string means no priority class.
  priorityClassName: system-cluster-critical
  podDisruptionBudget:
    # Allows one pod to be unavailable, unless you add minAvailable or maxUnavailable.
    enabled: false
  serviceAccount:
    # With false, name must be an account that exists. The chart binds its roles to the account either way.
    create: true
    # By default RELEASE-controller.
    name: ""
    annotations: {}
  # "Default" is the Node's resolver, which works before the cluster's DNS does.
  dnsPolicy: Default
  dnsConfig: {}
  hostAliases: []
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# Serve the Gateway API. Its CRDs must be installed first.
gateway:
  enabled: false
  class:
    create: true
    name: cleat
    # The name of a LoadBalancerParameters object of yours, in the release's namespace.
    parameters: ""

# Serve Ingresses.
ingress:
  enabled: false
  class:
    create: true
    name: cleat
    parameters: ""
    # Give this class to new Ingresses that name none.
    default: false

# With gateway or ingress, the controller may read the Secrets of these namespaces. With none listed, it may read all.
secretNamespaces: []

# Comes with gateway or ingress, and gives the answers that Octavia lacks, such as 404. It runs the controller's image.
responder:
  enabled: true
  replicas: 2
  # How long a pod goes on answering after it is told to stop.
  drainSeconds: 30
  # The rest works as for the cloud controller above.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podDisruptionBudget:
    enabled: true
  # The pods get no token and no rights.
  serviceAccount:
    create: false
    name: ""
    annotations: {}
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

csi:
  enabled: true
  # Place volumes by availability zone.
  topology: true
  # volumeLifecycleModes and podInfoOnMount of the CSIDriver object. One that exists keeps its own if helm can see it.
  # Set them for "helm template" in a cluster that has cinder-csi-plugin's, since the modes are immutable.
  driver: {}

  controller:
    # The CSIDriver object and the classes come with this part.
    enabled: true
    replicas: 2
    # Allow a volume only in the zone of the Node that the scheduler first chose. A clone or a restored
    # snapshot then stays pending whenever that is not its source's zone, which the scheduler cannot know.
    strictTopology: false
    # Take Cinder's scheduler hints from the annotations of claims.
    pvcAnnotations: false
    # For several clouds: the names of the [Global "name"] sections, and of the Secrets in this
    # namespace by which classes choose one.
    cloudNames: []
    cloudSecrets: []
    hostNetwork: false
    healthPort: 9809
    metricsPort: 9810
    extraArgs: []
    # The rest works as for the cloud controller above.
    controlPlaneOnly: true
    nodeSelector: {}
    tolerations: []
    affinity: {}
    topologySpreadConstraints: []
    priorityClassName: system-cluster-critical
    podDisruptionBudget:
      enabled: false
    serviceAccount:
      create: true
      name: ""
      annotations: {}
    dnsPolicy: Default
    dnsConfig: {}
    hostAliases: []
    podLabels: {}
    podAnnotations: {}
    resources:
      requests: {cpu: 20m, memory: 48Mi}

  node:
    enabled: true
    kubeletDir: /var/lib/kubelet
    # The sections [Metadata] and [BlockStorage] of a cloud.conf. Node pods do not see the Secret.
    config: ""
    # A port on the Node's loopback address.
    healthPort: 9808
    extraArgs: []
    nodeSelector: {}
    tolerations:
      - operator: Exists
    affinity: {}
    priorityClassName: system-node-critical
    # Node pods get no token and no rights. An account matters only to admission policies and for its pull secrets.
    serviceAccount:
      create: false
      name: ""
      annotations: {}
    dnsPolicy: Default
    dnsConfig: {}
    hostAliases: []
    podLabels: {}
    podAnnotations: {}
    resources:
      requests: {cpu: 10m, memory: 32Mi}

  # Each key is the name of a StorageClass. Set one to null to leave it out.
  storageClasses:
    cinder:
      # auto: a new class becomes the default if helm sees that the cluster has none, and one that exists stays as it is.
      # true: the default, unless helm sees one that is not of this release. "helm template" sees no cluster.
      default: auto
      # Without a reclaimPolicy, a class keeps the one that it has, and a new one gets Delete.
      parameters: {}
      labels: {}
      annotations: {}

  snapshots:
    # Needs the VolumeSnapshot CRDs and the snapshot controller, which the chart does not install.
    enabled: false
    # Each key is the name of a VolumeSnapshotClass.
    classes:
      cinder:
        # default and deletionPolicy work like default and reclaimPolicy above.
        default: auto
        parameters:
          force-create: "true"
        labels: {}
        annotations: {}

  sidecars:
    registry: registry.k8s.io
    provisioner: {image: "sig-storage/csi-provisioner:v6.3.0", extraArgs: [], resources: {}}
    attacher: {image: "sig-storage/csi-attacher:v4.12.0", extraArgs: [], resources: {}}
    resizer: {image: "sig-storage/csi-resizer:v2.2.1", extraArgs: [], resources: {}}
    snapshotter: {image: "sig-storage/csi-snapshotter:v8.6.0", extraArgs: [], resources: {}}
    registrar: {image: "sig-storage/csi-node-driver-registrar:v2.17.0", extraArgs: [], resources: {}}
    liveness: {image: "sig-storage/livenessprobe:v2.19.0", extraArgs: [], resources: {}}
    # For every sidecar. A sidecar's own resources are merged over these.
    resources:
      requests: {cpu: 10m, memory: 24Mi}

monitoring:
  # Serve metrics beyond the loopback address, behind Services. serviceMonitor implies it.
  metrics: false
  # These two need the CRDs of the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false
  # Labels for those three, by which Prometheus and Grafana select them.
  labels: {}
