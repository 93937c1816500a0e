# By default the spec's cleatImage.
image: ""
extraArgs: []
resources:
  requests: {cpu: 10m, memory: 64Mi}
# Added to that of the control plane's taint.
tolerations: []
monitoring:
  # These two need the CRDs of the Prometheus operator.
  podMonitor: false
  alerts: false
  # The labels by which Prometheus selects them.
  labels: {}
