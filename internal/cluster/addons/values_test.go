package addons_test

import (
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
)

// This file has further steps of TestEachChangeOfAClusterWritesOnlyTheAddonsThatItConcerns.

const backup = "Deployment/cleat-backup"

var create = metav1.CreateOptions{}

func document(t *testing.T, text string) spec.Document {
	t.Helper()
	return spec.Document(must(yaml.YAMLToJSON([]byte(text)))(t))
}

func (r *testCluster) wantWarning(t *testing.T, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(r.preview.Warnings, "\n"), words) {
		t.Errorf("want a warning with %q, got %q", words, r.preview.Warnings)
	}
}

func (r *testCluster) wantRefusal(t *testing.T, words string) {
	t.Helper()
	_, err := addons.Outdated(t.Context(), r.config, r.o)
	if !kube.IsPermanent(err) || !strings.Contains(err.Error(), words) {
		t.Errorf("want a refusal with %q, got %v", words, err)
	}
}

func (r *testCluster) deleted() (names []string) {
	for _, difference := range r.preview.Differences {
		if difference.IsDeleted {
			names = append(names, difference.Name)
		}
	}
	return names
}

func (r *testCluster) values(t *testing.T) {
	r.o.Addons.Cleat.Values = document(t, `controller: {tolerations: [{operator: Sometimes}]}`)
	r.wantRefusal(t, "the API server refuses "+controller)

	r.o.Addons.Cleat.Values = document(t, `{monitoring: {metrics: true}, csi: {node: {config: "[Metadata]"}}}`)
	added := []string{"Service/cleat-controller", "Service/cleat-csi-controller", "ConfigMap/cleat-csi-node"}
	changed := []string{controller, csiController, csiNode, "ClusterRole/cleat-controller"}
	r.wantWrites(t, slices.Concat(added, changed)...)

	// The operator makes one of the objects again, which then is no longer cleat's to delete.
	configMaps := r.CoreV1().ConfigMaps(addons.Namespace)
	copied := must(configMaps.Get(t.Context(), "cleat-csi-node", get))(t)
	copied.ObjectMeta = metav1.ObjectMeta{Name: copied.Name, Annotations: copied.Annotations}
	must(0, configMaps.Delete(t.Context(), copied.Name, metav1.DeleteOptions{}))(t)
	must(configMaps.Create(t.Context(), copied, create))(t)

	r.o.Addons.Cleat.Values = ""
	r.wantWrites(t, slices.Concat(added[:2], changed)...)
	if len(r.deleted()) != 2 {
		t.Errorf("the plan deletes %q", r.deleted())
	}
}

func (r *testCluster) ingresses(t *testing.T) {
	r.o.Addons.Cleat.Values = document(t, `ingress: {enabled: true}`)
	kept := []string{"CustomResourceDefinition/loadbalancerparameters.cleat.internal", "IngressClass/cleat"}
	changed := []string{
		controller, "ClusterRole/cleat-routing", "ClusterRoleBinding/cleat-routing",
		"Deployment/cleat-responder", "Service/cleat-responder", "PodDisruptionBudget/cleat-responder",
	}
	r.wantWrites(t, slices.Concat(kept, changed)...)

	r.o.Addons.Cleat.Values = ""
	r.wantWrites(t, changed...)
	must(r.NetworkingV1().IngressClasses().Get(t.Context(), "cleat", get))(t)
}

func (r *testCluster) classesFromValues(t *testing.T) {
	r.o.Addons.Cleat.Values = document(t, `csi: {storageClasses: {cinder: {reclaimPolicy: Retain}, fast: {}}}`)
	r.wantWrites(t, class, "StorageClass/fast")
	if got := r.class(t); *got.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("the class is %v", got)
	}

	r.o.Addons.Cleat.Values = ""
	r.preview = must(addons.Outdated(t.Context(), r.config, r.o))(t)
	r.wantWarning(t, "StorageClass/fast is no longer part of addons.cleat, and stays")
	must(addons.Apply(t.Context(), r.config, r.o))(t)
	must(r.StorageV1().StorageClasses().Get(t.Context(), "fast", get))(t)
}

func (r *testCluster) backups(t *testing.T) {
	r.o.Backup = &addons.Backup{
		Recipient: "age1first", Interval: time.Hour, RetentionDays: 14,
		VolumeID: "12345678-aaaa", VolumeZone: "1", VolumeSizeGB: 10,
	}
	always := []string{
		backup, "Secret/cleat-backup", "ServiceAccount/cleat-backup", "Role/cleat-backup", "RoleBinding/cleat-backup",
	}
	volume := []string{"PersistentVolume/cleat-backup-12345678", "PersistentVolumeClaim/cleat-backup-12345678"}
	r.wantWrites(t, slices.Concat(always, volume)...)

	r.o.Backup.Recipient, r.o.Backup.VolumeSizeGB = "age1second", 20
	r.wantWrites(t, backup, "Secret/cleat-backup")

	r.o.Backup = nil
	r.wantWrites(t, always...)
	must(r.CoreV1().PersistentVolumes().Get(t.Context(), path.Base(volume[0]), get))(t)
}

func (r *testCluster) customKinds(t *testing.T) {
	r.o.Addons.Cleat.Values = document(t, `monitoring: {alerts: true}`)
	r.wantWrites(t)
	r.wantWarning(t, "the cluster does not have the kind PrometheusRule of monitoring.coreos.com/v1")
	if missing, _, err := addons.Inspect(t.Context(), r.config, r.o); len(missing) != 1 || err != nil {
		t.Errorf("want only the cloud's Secret to be missing, got %q, %v", missing, err)
	}

	r.o.Addons.Cleat.Values = document(t, `
monitoring: {alerts: true}
extraObjects:
  - {apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {token: secret}}
  - {apiVersion: v1, kind: Secret, metadata: {name: token, namespace: later}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: prometheusrules.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: PrometheusRule, plural: prometheusrules}
      versions:
        - name: v1
          served: true
          storage: true
          schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`)
	r.wantWrites(t, "CustomResourceDefinition/prometheusrules.monitoring.coreos.com", "PrometheusRule/cleat-alerts",
		"Secret/token")
	r.wantWarning(t, "Secret/later/token of addons.cleat is left out")

	r.o.Addons.Cleat.Values = ""
	r.wantWrites(t, "PrometheusRule/cleat-alerts", "Secret/token")
}

// extraObjects has objects that leave much to the API server's defaults, which must not count as changes.
func (r *testCluster) extraObjects(t *testing.T) {
	r.o.Addons.Cleat.Values = document(t, `
extraObjects:
  - {apiVersion: v1, kind: Service, metadata: {name: a, namespace: own}, spec: {ports: [{port: 80}]}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: own}}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: own}, provisioner: own.test}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: a}
    roleRef: {kind: ClusterRole, name: view}
    subjects: [{kind: User, name: a}]
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: a}
    spec:
      selector: {matchLabels: {a: b}}
      template:
        metadata: {labels: {a: b}}
        spec: {containers: [{name: a, image: a, ports: [{containerPort: 80}]}]}`)
	r.wantWrites(t, "Namespace/own", "StorageClass/own", "Service/own/a", "RoleBinding/a", "Deployment/a")
	r.o.Addons.Cleat.Values = ""
	r.wantWrites(t, "Service/own/a", "RoleBinding/a", "Deployment/a")
}

func (r *testCluster) optionalAddons(t *testing.T) {
	r.o.Addons.MetricsServer.Enabled, r.o.Addons.SnapshotController.Enabled = new(true), new(true)
	applied := r.converge(t)
	for _, name := range []string{"APIService/v1beta1.metrics.k8s.io", "VolumeSnapshotClass/cinder", csiController} {
		if !slices.Contains(applied, name) {
			t.Errorf("%s is not among %q", name, applied)
		}
	}

	r.o.Addons = spec.Addons{}
	r.converge(t)
	deleted := strings.Join(r.deleted(), " ")
	if len(r.deleted()) != 14 || strings.Contains(deleted, "Definition") || strings.Contains(deleted, "Class") {
		t.Errorf("it deleted %s", deleted)
	}
}

func (r *testCluster) networkPolicy(t *testing.T) {
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "deny"}}
	must(r.NetworkingV1().NetworkPolicies("default").Create(t.Context(), policy, create))(t)

	former := r.o.Networking
	r.o.Networking = spec.NoNetworking
	r.wantRefusal(t, "cut off the pods that they select")
	r.o.Networking = former

	pods := r.CoreV1().Pods("default")
	must(pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "exporter"},
		Spec:       corev1.PodSpec{HostNetwork: true, Containers: []corev1.Container{{Name: "main", Image: "exporter"}}},
	}, create))(t)
	r.o.Addons.NetworkPolicy.Enabled = new(false)
	r.wantRefusal(t, "default/deny selects pod exporter")
	must(0, pods.Delete(t.Context(), "exporter", metav1.DeleteOptions{}))(t)

	r.converge(t)
	r.wantWarning(t, "no longer enforce the cluster's NetworkPolicies (default/deny)")
	r.o.Addons.NetworkPolicy.Enabled = nil
	r.converge(t)
	r.wantWarning(t, "NetworkPolicies (default/deny) will now be enforced")
	must(0, r.NetworkingV1().NetworkPolicies("default").Delete(t.Context(), "deny", metav1.DeleteOptions{}))(t)
}

func (r *testCluster) oldImage(t *testing.T) {
	old := r.deployment(t, controller)
	container := &old.Spec.Template.Spec.Containers[0]
	container.Args = slices.DeleteFunc(container.Args, func(arg string) bool {
		return strings.HasPrefix(arg, "--manage-certificates")
	})
	must(r.AppsV1().Deployments(addons.Namespace).Update(t.Context(), old, metav1.UpdateOptions{}))(t)
	r.wantRefusal(t, "set cleatImage")

	r.o.Image += "-new"
	if applied := r.converge(t); !slices.Contains(applied, controller) {
		t.Errorf("applied %q", applied)
	}
}

func (r *testCluster) withoutDriver(t *testing.T) {
	r.o.Volumes = false
	r.converge(t)
	if len(r.deleted()) > 0 {
		t.Errorf("a catalog without Cinder deletes %q", r.deleted())
	}

	volumes := r.CoreV1().PersistentVolumes()
	volume := must(volumes.Create(t.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec: corev1.PersistentVolumeSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Capacity:    corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: "cinder.csi.openstack.org", VolumeHandle: "1"},
			},
		},
	}, create))(t)
	volume.Status.Phase = corev1.VolumeBound
	volume = must(volumes.UpdateStatus(t.Context(), volume, metav1.UpdateOptions{}))(t)
	r.o.Volumes, r.o.Addons.Cleat.Values = true, document(t, `csi: {enabled: false}`)
	r.wantRefusal(t, "PersistentVolumes need (data)")

	// The driver is found even without the list of what was applied.
	volume.Status.Phase = corev1.VolumeReleased
	must(volumes.UpdateStatus(t.Context(), volume, metav1.UpdateOptions{}))(t)
	must(0, r.CoreV1().ConfigMaps(addons.Namespace).Delete(t.Context(), "cleat-addons", metav1.DeleteOptions{}))(t)
	r.wantWrites(t, csiController, csiNode,
		"ServiceAccount/cleat-csi-controller", "Role/cleat-csi-controller", "RoleBinding/cleat-csi-controller",
		"ClusterRole/cleat-csi-controller", "ClusterRoleBinding/cleat-csi-controller")
}

func (r *testCluster) withoutFlannel(t *testing.T) {
	r.o.Networking = spec.NoNetworking
	r.wantWrites(t, policies, "ServiceAccount/kube-network-policies", "ClusterRole/kube-network-policies",
		"ClusterRoleBinding/kube-network-policies")
	r.wantWarning(t, "Flannel stays")
	r.pod(t, flannel)

	// Another pod network takes over, and then the setting is lost.
	must(0, r.AppsV1().DaemonSets(addons.Namespace).Delete(t.Context(), "flannel", metav1.DeleteOptions{}))(t)
	r.converge(t)
	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
	must(r.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "networked"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}},
	}, create))(t)
	r.o.Networking = ""
	r.wantRefusal(t, "has another pod network")
}
