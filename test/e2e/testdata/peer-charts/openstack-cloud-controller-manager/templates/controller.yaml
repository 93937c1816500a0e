{{- $selector := dict "app" .Chart.Name "component" "controllermanager" "release" .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: {{ .Chart.Name }}
    app.kubernetes.io/instance: {{ .Release.Name }}
    helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
spec:
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata:
      labels: {{ toJson $selector }}
      annotations: {checksum/config: {{ include "cloud.conf" . | sha256sum | quote }}}
    spec:
      hostNetwork: true
      serviceAccountName: cloud-controller-manager
      securityContext: {runAsUser: 1001}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}
      volumes:
        - {name: cloud-config-volume, secret: {secretName: {{ .Values.secret.name }}}}
        - {name: k8s-certs, hostPath: {path: /etc/kubernetes/pki}}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ with .Values.image }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
          env:
            - {name: CLUSTER_NAME, value: {{ quote .Values.cluster.name }}}
            - {name: CLOUD_CONFIG, value: /etc/config/cloud.conf}
          volumeMounts:
            - {name: cloud-config-volume, mountPath: /etc/config, readOnly: true}
            - {name: k8s-certs, mountPath: /etc/kubernetes/pki, readOnly: true}
          # There is no command: the program is the first argument.
          args:
            - /bin/{{ .Chart.Name }}
            - --cloud-provider=openstack
            - --cluster-name=$(CLUSTER_NAME)
            - --cloud-config=$(CLOUD_CONFIG)
            - --controllers=cloud-node,cloud-node-lifecycle,route,service
            - --use-service-account-credentials=false
            - --bind-address=127.0.0.1
            - --v={{ .Values.logVerbosityLevel }}
            {{- range fromYamlArray .Values.controllerExtraArgs }}
            - {{ quote . }}
            {{- end }}
