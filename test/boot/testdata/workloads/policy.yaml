apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: friends-only}
spec:
  podSelector:
    matchLabels: {app: server}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: friend}
