{{- if .Values.controller.enabled }}
{{- $own := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cleat.namespacedMeta" (list . "controller") | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  {{- include "cleat.replaceInPlace" . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "cleat.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      {{- include "cleat.podMeta" (list . $own "controller") | nindent 6 }}
    spec:
      # The pod network may be waiting for this controller.
      hostNetwork: true
      {{- include "cleat.podBasics" (list . $own "controller") | nindent 6 }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        {{- with $own.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- include "cleat.nonRoot" . | nindent 6 }}
      containers:
        - {{ include "cleat.container" (list . $own.image) | indent 10 | trim }}
          command: [/bin/cleat, controller]
          args:
            - {{ include "cleat.cloudConfigFlag" . }}
            - {{ include "cleat.flag" (list "cluster-name" .Values.clusterName) }}
            {{- with $own.clusterCIDR }}
            - {{ include "cleat.flag" (list "cluster-cidr" .) }}
            {{- end }}
            {{- if $own.manageCertificates }}
            - --manage-certificates
            {{- end }}
            {{- if include "cleat.routing" . }}
            - --controllers=*{{ if include "cleat.gateway" . }},gateway{{ end }}{{ if include "cleat.ingress" . }},ingress{{ end }}
            {{- if include "cleat.responder" . }}
            - --responder-service={{ .Release.Namespace }}/{{ .Release.Name }}-responder
            {{- end }}
            {{- with .Values.secretNamespaces }}
            - --secret-namespaces={{ join "," . }}
            {{- end }}
            {{- end }}
            - --bind-address={{ if include "cleat.metrics" . }}0.0.0.0{{ else }}127.0.0.1{{ end }}
            - --secure-port={{ $own.port }}
            - --v={{ .Values.logLevel }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.cloud.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $own.port }}, protocol: TCP}
          {{- /* A Node that is not initialised may have no address, so the probes name one. */}}
          {{- include "cleat.probes" (printf "{scheme: HTTPS, host: 127.0.0.1, port: %d, path: /healthz}" (int $own.port)) | nindent 10 }}
          {{- include "cleat.unprivileged" . | nindent 10 }}
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            {{- include "cleat.cloudMounts" . | nindent 12 }}
      volumes:
        {{- include "cleat.cloudVolumes" . | nindent 8 }}
{{- end }}
