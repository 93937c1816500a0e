package migrate

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/installed"
)

func TestTheMoveToTheChartRemovesNothingBeforeItsSuccessorRuns(t *testing.T) {
	const install = "helm upgrade --install cleat deploy/chart -f cleat-values.yaml"
	runRouteTests(t, Chart, map[string]routeTest{
		"one release takes over both": {
			want: []string{
				"secret/cloud-config " + keepAnnotation, "storageclass/retain " + keepAnnotation,
				"csidriver/" + driverName + " " + releaseNameKey + "=cleat ",
				install + " --set csi.node.enabled=false -n",
				"status deployment/cleat-controller", "status deployment/cleat-csi-controller", install + " -n",
				"helm upgrade occm ./replaced-by-cleat --reuse-values", "helm upgrade cinder ./replaced-by-cleat",
				"status daemonset/cleat-csi-node",
			},
			never: []string{"kubectl delete", "uninstall", "serviceaccount/"},
		},
		"parts with two cluster names get two releases": {
			setUp: func(s *scene) { s.driver("--cluster=prod", "--cluster=other") },
			want: []string{
				"clusterName: prod", "csi: enabled: false", install, "helm upgrade occm",
				releaseNameKey + "=cleat-cinder", "clusterName: other controller: enabled: false",
				"--install cleat-cinder", "helm upgrade cinder",
			},
		},
		"a controller with another Lease stops first": {
			setUp: func(s *scene) { s.controller("--v=2", "--leader-elect-resource-name=mine") },
			want:  []string{"--set controller.enabled=false", "delete daemonset/occm --cascade=foreground", install + " -n"},
			never: []string{"mine"},
		},
		"sidecars that elect no leader stop first": {
			setUp: func(s *scene) { s.driver("[--leader-election]", "[]") },
			want:  []string{"--set csi.controller.enabled=false", "delete deployment/cinder-controller", install + " -n"},
		},
		"node pods that claim no port stop first": {
			setUp: func(s *scene) { s.driver("[{containerPort: 9808}]", "[]") },
			want:  []string{"status deployment/cleat-csi-controller", "delete daemonset/cinder-node", install + " -n"},
		},
		"a move that ended after the first install": {
			setUp: func(s *scene) {
				controllers, _, _ := strings.Cut(manifest(s.T, "cleat"), "---\napiVersion: apps/v1\nkind: DaemonSet")
				s.upgrade("cleat", cleatChart, controllers)
			},
			want: []string{install + " -n", "helm upgrade occm"}, never: []string{"cleat-cloud"},
		},
		"a move that ended after a workload was stopped": {
			setUp: func(s *scene) {
				s.Programs = slices.DeleteFunc(s.Programs, func(p installed.Program) bool { return roleOf(p) == roleDriverNode })
			},
			want: []string{"kubeletDir: /srv/kubelet", install + " -n"},
		},
		"a move that ended between the two old releases": {
			setUp: func(s *scene) {
				s.upgrade("cleat", cleatChart, manifest(s.T, "cleat"))
				s.upgrade("occm", retiredChart, "")
			},
			want:  []string{"installed already", "helm upgrade cinder ./replaced-by-cleat"},
			never: []string{"--install", "helm upgrade occm"},
		},
		"another chart has the name": {
			setUp: func(s *scene) { s.upgrade("cleat", "shop", "") }, want: []string{"--install cleat-cloud"},
		},
		"a class that the operator has deleted": {
			setUp: func(s *scene) { s.driver().Objects[1].Resource = "" }, never: []string{"retain"},
		},
		"Flux has one of the two": {
			setUp: func(s *scene) { labelled("helm.toolkit.fluxcd.io/name", "cloud")(&s.Programs[0]) },
			want:  []string{"leaves out DaemonSet kube-system/occm", "controller: enabled: false"},
			never: []string{"helm upgrade occm"},
		},
		"manifests":      {setUp: (*scene).withoutHelm, blocker: "use --migrate in-place"},
		"a move is done": {setUp: (*scene).movedToChart, blocker: "has no Helm release of"},
		"two releases of the driver": {
			setUp:   func(s *scene) { s.upgrade("west", peerDriverChart, manifest(s.T, "driver")) },
			blocker: "can take over only one",
		},
		"hooks": {
			setUp:   func(s *scene) { s.controller("  name: occm\n", "  name: occm\n  annotations: {helm.sh/hook: x}\n") },
			blocker: "is a Helm hook",
		},
	})
}

func TestTheChartsValuesCarryTheInstallationOver(t *testing.T) {
	const variable, fromSecret = "- {name: CLUSTER_NAME, value: prod}", "secret: {secretName: cloud-config}"
	withEnv := func(more string) func(*scene) {
		return func(s *scene) { s.controller(variable, variable+"\n            - "+more) }
	}
	ready := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"node-role.kubernetes.io/control-plane": ""}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: "Ready", Status: "True"}}},
	}
	withClassSecret := func(namespace string) func(*scene) {
		return func(s *scene) {
			s.StorageClasses = []storagev1.StorageClass{{Provisioner: driverName, Parameters: map[string]string{
				"csi.storage.k8s.io/provisioner-secret-name":      "west",
				"csi.storage.k8s.io/provisioner-secret-namespace": namespace,
			}}}
		}
	}

	runRouteTests(t, Chart, map[string]routeTest{
		"the defaults": {
			want: []string{
				"cloud: key: cloud.conf mountPath: /etc/config secretName: cloud-config clusterName: prod",
				"podLabels: team: platform port: 10268 replicas: 1",
				"podInfoOnMount: true volumeLifecycleModes: - Persistent - Ephemeral",
				`[Metadata] search-order = "configDrive" kubeletDir: /srv/kubelet tolerations: []`,
				"snapshots: classes: cinder: null enabled: false storageClasses: cinder: null topology: true", "logLevel: 2",
			},
			never: []string{"/etc/kubernetes/pki", "/etc/cacert", "extraArgs", "sidecars:", "CLUSTER_NAME", "monitoring"},
		},
		"flags": {
			setUp: func(s *scene) {
				s.controller("- --v=2", "- --cluster_cidr\n            - 10.0.0.0/16\n            - --user-agent=$$(a)")
				s.driver("--timeout=3m", "--timeout=9m", "Topology=true", "Topology=false")
			},
			want: []string{"clusterCIDR: 10.0.0.0/16", "- --user-agent=$$(a)", "- --timeout=9m", "topology: false"},
		},
		"as many replicas as find a Node": {
			setUp: func(s *scene) { s.Nodes = []*corev1.Node{ready, ready, ready} }, want: []string{"10268 replicas: 2"},
		},
		"snapshots": {setUp: func(s *scene) { s.HasSnapshotAPI = true }, want: []string{"cinder: null enabled: true"}},
		"a CA on the Node": {
			setUp: func(s *scene) { s.controller("[Global]", "[Global]\n    ca-file = /etc/cacert/ca.pem") },
			want:  []string{"must be able to read what it needs in /etc/cacert", "- hostPath: path: /etc/cacert"},
		},
		"a cloud.conf on the Node": {
			setUp: func(s *scene) {
				s.driver(fromSecret, "hostPath: {path: /etc/cloud}")
				s.request.CloudConfig = []byte("[Global]\npassword=hunter2\n[BlockStorage]\nnode-volume-attach-limit=7\n")
			},
			want: []string{`secretName: ""`, "path: /etc/cloud name: cloud-config-files", `node-volume-attach-limit = "7"`},
		},
		"a cloud.conf on the Node, without a copy": {
			setUp: func(s *scene) { s.driver(fromSecret, "hostPath: {path: /etc/cloud}") }, blocker: "with --cloud-config",
		},
		"a cloud.conf that an agent injects": {
			setUp: func(s *scene) { s.controller(fromSecret, "emptyDir: {}") }, blocker: "from another container",
		},
		"a proxy": {setUp: withEnv("{name: HTTPS_PROXY, value: 'http://proxy'}"), want: []string{"value: http://proxy"}},
		"a proxy with a password": {
			setUp: withEnv("{name: HTTPS_PROXY, value: 'http://me:hunter2@proxy'}"),
			want:  []string{"The variable HTTPS_PROXY of DaemonSet kube-system/occm is not carried over"},
		},
		"a name from a ConfigMap": {
			setUp:   func(s *scene) { s.controller("value: prod", "valueFrom: {configMapKeyRef: {name: a, key: b}}") },
			blocker: "takes --cluster-name from a variable",
		},
		"sidecars from a mirror": {
			setUp: func(s *scene) { s.driver("registry.k8s.io/sig-storage", "example.com/mirror") },
			want:  []string{"image: mirror/csi-node-driver-registrar:v2.15.0 registry: example.com"},
		},
		"a class's Secret":           {setUp: withClassSecret(system), want: []string{"cloudSecrets: - west"}},
		"a class's Secret elsewhere": {setUp: withClassSecret("shop"), blocker: "names a Secret outside kube-system"},
	})
}
