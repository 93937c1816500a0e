{{- if include "cleat.responder" . }}
{{- $own := include "cleat.responderValues" . | fromJson }}
{{- $it := list . "responder" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    {{- include "cleat.podSelector" $it | nindent 4 }}
  template:
    metadata:
      {{- include "cleat.podMeta" (list . $own "responder") | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "cleat.podBasics" (list . $own "responder") | nindent 6 }}
      {{- with $own.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "cleat.nonRoot" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $own.drainSeconds 15 }}
      containers:
        - {{ include "cleat.container" (list . .Values.controller.image) | indent 10 | trim }}
          command: [/bin/cleat, responder]
          ports:
            - {name: health, containerPort: 8080, protocol: TCP}
          {{- include "cleat.probes" "{port: health, path: /healthz}" | nindent 10 }}
          readinessProbe:
            httpGet: {port: health, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The pod answers on until kube-proxy and Octavia have stopped sending to it.
            preStop:
              sleep: {seconds: {{ $own.drainSeconds }}}
          {{- include "cleat.unprivileged" . | nindent 10 }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
---
# The controller finds an answer by the name of its port, and adds node ports for those that are in use.
apiVersion: v1
kind: Service
metadata:
  {{- include "cleat.namespacedMeta" $it | nindent 2 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "cleat.selector" $it | nindent 4 }}
  ports:
    - {name: not-found, port: 8404, protocol: TCP}
    - {name: server-error, port: 8500, protocol: TCP}
    - {name: unavailable, port: 8503, protocol: TCP}
    - {name: refuse, port: 8001, protocol: TCP}
    - {name: refuse-udp, port: 8002, protocol: UDP}
    {{- range list 301 302 303 307 308 }}
    - {name: to-https-{{ . }}, port: 8{{ . }}, protocol: TCP}
    {{- end }}
{{- end }}
