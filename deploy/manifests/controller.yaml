# Generated from deploy/chart by `make generate`. docs/guides/install.md says how to use it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: "cleat-controller"
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cleat-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # With externalTrafficPolicy Local, traffic goes only to the Nodes with a pod.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # This namespace's UID is the cluster's identity.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cleat-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cleat-controller}
subjects:
  - kind: ServiceAccount
    name: "cleat-controller"
    namespace: "kube-system"
---
# The Lease is cloud-provider-openstack's, whatever the release's namespace, so the two never act at once.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: cleat-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: cleat-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cleat-controller}
subjects:
  - kind: ServiceAccount
    name: "cleat-controller"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "kube-system"
  name: cleat-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: cleat
      app.kubernetes.io/instance: "cleat"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cleat
        app.kubernetes.io/instance: "cleat"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: cleat
    spec:
      # The pod network may be waiting for this controller.
      hostNetwork: true
      enableServiceLinks: false
      serviceAccountName: "cleat-controller"
      priorityClassName: "system-cluster-critical"
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        runAsGroup: 1001
        fsGroup: 1001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cleat
          image: "YOUR_IMAGE"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [/bin/cleat, controller]
          args:
            - "--cloud-config=/etc/config/cloud.conf"
            - "--cluster-name=kubernetes"
            - --bind-address=127.0.0.1
            - --secure-port=10258
            - --v=0
          ports:
            - {name: metrics, containerPort: 10258, protocol: TCP}
          startupProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: 10258, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {scheme: HTTPS, host: 127.0.0.1, port: 10258, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          volumeMounts:
            - {name: cloud-config, mountPath: "/etc/config", readOnly: true}
      volumes:
        - name: cloud-config
          secret: {secretName: "cloud-config", defaultMode: 288} # 0440
