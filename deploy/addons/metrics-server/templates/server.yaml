apiVersion: apps/v1
kind: Deployment
metadata:
  name: metrics-server
  namespace: kube-system
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: metrics-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: metrics-server}
    spec:
      serviceAccountName: metrics-server
      {{- include "addon.ordinaryPod" .Values | nindent 6 }}
      containers:
        - name: metrics-server
          {{- include "addon.container" .Values | nindent 10 }}
          args:
            - --secure-port=8443
            - --cert-dir=/certificates
            # No DNS knows the Nodes' names. A kubelet's certificate has its address, and is signed by the cluster's CA.
            - --kubelet-preferred-address-types=InternalIP
            - --metric-resolution=20s
            {{- include "addon.extraArgs" .Values | indent 12 }}
          ports:
            - {name: api, containerPort: 8443, protocol: TCP}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: api, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: api, path: /livez}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 5
          {{- include "addon.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: certificates, mountPath: /certificates}
      volumes:
        - name: certificates
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: metrics-server
  namespace: kube-system
spec:
  selector: {app.kubernetes.io/name: metrics-server}
  ports:
    - {name: api, port: 443, targetPort: api, protocol: TCP}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.metrics.k8s.io
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {namespace: kube-system, name: metrics-server, port: 443}
  # The pod makes its own certificate when it starts.
  insecureSkipTLSVerify: true
