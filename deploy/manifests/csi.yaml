# Generated from deploy/chart by `make generate`. docs/guides/install.md says how to use it.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "kube-system"
  name: "cleat-csi-controller"
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cleat-csi-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, volumeattributesclasses, csinodes], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
  # The provisioner watches snapshots wherever their CRDs are installed.
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, list, watch, update]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cleat-csi-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cleat-csi-controller}
subjects:
  - kind: ServiceAccount
    name: "cleat-csi-controller"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "kube-system"
  name: cleat-csi-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - cinder-csi-openstack-org
      - external-attacher-leader-cinder-csi-openstack-org
      - external-resizer-cinder-csi-openstack-org
      - external-snapshotter-leader-cinder-csi-openstack-org
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "kube-system"
  name: cleat-csi-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cleat-csi-controller}
subjects:
  - kind: ServiceAccount
    name: "cleat-csi-controller"
    namespace: "kube-system"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "kube-system"
  name: cleat-csi-node
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-node
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: cleat
      app.kubernetes.io/instance: "cleat"
      app.kubernetes.io/component: csi-node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cleat
        app.kubernetes.io/instance: "cleat"
        app.kubernetes.io/component: csi-node
      annotations:
        kubectl.kubernetes.io/default-container: cleat
    spec:
      automountServiceAccountToken: false
      # The metadata service knows a server by its address.
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      securityContext: {runAsUser: 0, runAsGroup: 0}
      containers:
        - name: cleat
          image: "YOUR_IMAGE"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [/bin/cleat, csi]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --provide-controller-service=false
            - --with-topology=true
            - --v=0
          ports:
            - {name: health, containerPort: 9808, protocol: TCP}
          startupProbe:
            httpGet: {host: 127.0.0.1, port: 9808, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 9808, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 5
          securityContext: {privileged: true}
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: "/var/lib/kubelet", mountPropagation: Bidirectional}
            - {name: devices, mountPath: /dev}
        - name: csi-registrar
          image: "registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--kubelet-registration-path=/var/lib/kubelet/plugins/cinder.csi.openstack.org/csi.sock"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
        - name: csi-liveness
          image: "registry.k8s.io/sig-storage/livenessprobe:v2.19.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--probe-timeout=5s"
            - "--http-endpoint=127.0.0.1:9808"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          hostPath: {path: "/var/lib/kubelet/plugins/cinder.csi.openstack.org", type: DirectoryOrCreate}
        - name: registration
          hostPath: {path: "/var/lib/kubelet/plugins_registry", type: Directory}
        - name: kubelet
          hostPath: {path: "/var/lib/kubelet", type: Directory}
        - name: devices
          hostPath: {path: /dev, type: Directory}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "kube-system"
  name: cleat-csi-controller
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: cleat
      app.kubernetes.io/instance: "cleat"
      app.kubernetes.io/component: csi-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cleat
        app.kubernetes.io/instance: "cleat"
        app.kubernetes.io/component: csi-controller
      annotations:
        kubectl.kubernetes.io/default-container: cleat
    spec:
      enableServiceLinks: false
      serviceAccountName: "cleat-csi-controller"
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
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: csi-controller
                  app.kubernetes.io/instance: cleat
                  app.kubernetes.io/name: cleat
              topologyKey: kubernetes.io/hostname
            weight: 100
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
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
          command: [/bin/cleat, csi]
          args:
            - --endpoint=unix:///csi/csi.sock
            - --provide-node-service=false
            - "--cloud-config=/etc/config/cloud.conf"
            - "--cluster=kubernetes"
            - --with-topology=true
            - --pvc-annotations=false
            - --v=0
          ports:
            - {name: health, containerPort: 9809, protocol: TCP}
          startupProbe:
            httpGet: {port: health, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {port: health, path: /healthz}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 20m
              memory: 48Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: cloud-config, mountPath: "/etc/config", readOnly: true}
        - name: csi-provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
            - "--extra-create-metadata"
            - "--default-fstype=ext4"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.12.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.2.1"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--leader-election"
            - "--timeout=3m"
            - "--handle-volume-inuse-error=false"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-liveness
          image: "registry.k8s.io/sig-storage/livenessprobe:v2.19.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - --csi-address=/csi/csi.sock
            - "--probe-timeout=5s"
            - "--http-endpoint=:9809"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - name: socket
          emptyDir: {}
        - name: cloud-config
          secret: {secretName: "cloud-config", defaultMode: 288} # 0440
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: cinder.csi.openstack.org
  labels:
    app.kubernetes.io/name: cleat
    app.kubernetes.io/instance: "cleat"
    app.kubernetes.io/component: csi-controller
spec:
  attachRequired: true
  volumeLifecycleModes: [Persistent]
