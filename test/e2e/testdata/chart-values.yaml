# The values for pods, labels and extra objects, with text that YAML or Helm could take for something else.
image: {repository: "images.test:5000/cleat", tag: "1.10", pullPolicy: Always}
imagePullSecrets: [plain, {name: "123"}]
global: {anything: of a parent chart}
commonLabels: {team: "true", tier: "010", app.kubernetes.io/name: cleat}
controller:
  image: {repository: images.test/controller}
  podLabels: {tier: "no"}
  priorityClassName: "1e3"
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: zone, operator: In, values: ["1"]}]
          - matchFields: [{key: metadata.name, operator: In, values: [spare]}]
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}
    - {maxSkew: 2, topologyKey: rack, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {team: "true"}}}
  podDisruptionBudget: {enabled: true, minAvailable: 50%}
  serviceAccount: {create: false, name: "007"}
  dnsPolicy: None
  dnsConfig: {nameservers: [192.0.2.53], options: [{name: ndots, value: "1"}]}
  hostAliases: [{ip: "2001:db8::1", hostnames: [keystone.test]}]
csi:
  controller:
    priorityClassName: ""
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 5, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 7, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {team: "true"}}}}
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
    podDisruptionBudget: {enabled: true, maxUnavailable: 0, unhealthyPodEvictionPolicy: IfHealthyBudget}
    serviceAccount: {name: volumes, annotations: {note: "a: #b {{ c }}\n---\nd\n"}}
    dnsPolicy: ClusterFirst
    hostAliases: [{ip: 192.0.2.1, hostnames: [cinder.test]}]
  node:
    podLabels: {disk: "1.0"}
    priorityClassName: lower
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: metal, operator: DoesNotExist}]}]
    serviceAccount: {name: privileged}
    dnsConfig: {searches: [cloud.test]}
  sidecars:
    provisioner: {resources: {requests: {memory: 100Mi}, limits: {memory: 200Mi}}}
    registrar: {resources: {limits: {cpu: 1}}}
monitoring: {dashboard: true, labels: {team: observers}}
extraObjects:
  - apiVersion: v1
    kind: Secret
    metadata: {name: extra, labels: {tier: own}}
    stringData: {text: "{{ $labels.pod }}\n---\nkind: other\n"}
