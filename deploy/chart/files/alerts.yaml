groups:
  - name: cleat
    rules:
      - alert: CleatCredentialInvalid
        expr: cleat_credential_valid{job=~"RELEASE-(csi-)?controller"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: cleat cannot log in to OpenStack.
          description: The log of {{ $labels.pod }} has Keystone's answer. If the credential is refused, put a new one in the Secret.
      # A token is renewed with a quarter of its life left, and ends no later than the credential that it came from.
      - alert: CleatCredentialExpiring
        expr: cleat_token_expiry_timestamp_seconds{job=~"RELEASE-(csi-)?controller"} - time() < 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: cleat's token has less than five minutes left, and has not been renewed.
          description: The credential of {{ $labels.pod }} is about to end, or Keystone is down. `cleat doctor` tells which.
      - alert: CleatConfigurationRefused
        expr: cleat_config_reload_successful{job=~"RELEASE-(csi-)?controller"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: cleat has refused the changed Secret, and still uses the previous credential.
          description: The log of {{ $labels.pod }} has the cause. Correct the Secret now, since a restart would fail.
      - alert: CleatLoadBalancerStuck
        expr: max by (job, namespace) (cleat_services_failing{job="RELEASE-controller"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The load balancer of a Service has been failing for 15 minutes.
          description: The Events of the Services of type LoadBalancer have the cause.
      # "Not found" counts as an error, so a few failures are part of normal work.
      - alert: CleatCloudErrors
        expr: >-
          sum by (job, namespace) (rate(openstack_api_request_errors_total{job=~"RELEASE-(csi-)?controller"}[10m]))
          / sum by (job, namespace) (rate(openstack_api_requests_total{job=~"RELEASE-(csi-)?controller"}[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than a quarter of cleat's calls to OpenStack fail.
          description: The log of {{ $labels.job }} has the cloud's messages and request IDs.
      # Only the leader has the metric, and only with controller.manageCertificates.
      - alert: CleatAPICertificateExpiring
        expr: >-
          min by (job, namespace, server) (cleat_api_certificate_expiration_timestamp_seconds{job="RELEASE-controller"})
          - time() < 60 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificates of a control plane server expire within 60 days.
          description: >-
            If cleat built {{ $labels.server }}, its timer should have renewed them 90 days ahead. Read
            `journalctl -u cleat-renew-certificates` there, or replace the server with `cleat delete instance NAME`.
            Elsewhere run `kubeadm certs renew all`, and restart the control plane's pods.
      - alert: CleatAPICertificateAboutToExpire
        expr: >-
          min by (job, namespace, server) (cleat_api_certificate_expiration_timestamp_seconds{job="RELEASE-controller"})
          - time() < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The certificates of a control plane server expire within 7 days, or have expired.
          description: >-
            If cleat built {{ $labels.server }}, read `journalctl -u cleat-renew-certificates` there, or replace the
            server with `cleat delete instance NAME`. Elsewhere run `kubeadm certs renew all`, and restart the control
            plane's pods.
