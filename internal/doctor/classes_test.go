package doctor

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/checkup"
	"cleat/internal/csi"
	"cleat/internal/installed"
	"cleat/internal/localkube/kubetest"
)

type texts = map[string]string

// serveSnapshotClasses answers in place of the API server, which lacks their CRD.
func (s clusterRig) serveSnapshotClasses(classes ...volumeClass) {
	s.options.Cluster.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			if !strings.HasSuffix(request.URL.Path, "/volumesnapshotclasses") {
				return next.RoundTrip(request)
			}
			answer := httptest.NewRecorder()
			answer.Header().Set("Content-Type", "application/json")
			err := json.NewEncoder(answer).Encode(map[string][]volumeClass{"items": classes})
			return answer.Result(), err
		})
	})
}

func annotated(name string, annotations texts) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: annotations}
}

// release removes an object's finalizers before the clean-up of create deletes it, since no controller runs to do so.
func release[T any](s clusterRig, name string,
	patch func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error),
) {
	_, err := patch(s.t.Context(), name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`),
		metav1.PatchOptions{})
	ok(s.t, err)
}

func (s clusterRig) addAttributesClass(name, driver string, parameters texts) {
	client := s.kube.Client.StorageV1().VolumeAttributesClasses()
	create(s, client,
		&storagev1.VolumeAttributesClass{ObjectMeta: named(name), DriverName: driver, Parameters: parameters})
	release(s, name, client.Patch)
}

func (s clusterRig) testParameterValues() {
	for _, class := range []*storagev1.StorageClass{
		{ObjectMeta: named("a"), Provisioner: csi.DriverName, Parameters: texts{
			"csi.storage.k8s.io/fsType": "xfs", "csi.storage.k8s.io/invented-later": "1",
			"csi.storage.k8s.io/provisioner-secret-name": "east", "csi.storage.k8s/node-stage-secret-name": "east",
		}},
		{ObjectMeta: named("b"), Provisioner: csi.DriverName, Parameters: texts{"unwiped-backend": "maybe"}},
		{ObjectMeta: named("c"), Provisioner: "cinder.csi.openstack.com"},
		{ObjectMeta: named("d"), Provisioner: "nfs.manila.csi.openstack.org", Parameters: texts{"typ": "nfs"}},
	} {
		create(s, s.kube.Client.StorageV1().StorageClasses(), class)
	}
	s.serveSnapshotClasses(
		volumeClass{ObjectMeta: named("e"), Driver: csi.DriverName, Parameters: texts{"type": "bakup"}},
		volumeClass{ObjectMeta: named("f"), Driver: csi.DriverName, Parameters: texts{"force-create": "yes"}},
		volumeClass{ObjectMeta: named("g"), Driver: csi.DriverName, Parameters: texts{
			"type": "backup", "availability": "backups", "csi.storage.k8s.io/snapshoter-secret-name": "east",
		}})

	s.run(s.conf).finds(
		`failed StorageClass a … csi-provisioner refuses … write csi.storage.k8s.io/fstype in its place`,
		`warning StorageClass a … invented-later … unless your version of csi-provisioner knows it`,
		`warning StorageClass a … did you mean csi.storage.k8s.io/node-stage-secret-name?`,
		`failed StorageClass b … unwiped-backend is "maybe"`,
		`warning StorageClass c … "cinder.csi.openstack.com" … if cinder.csi.openstack.org was meant`,
		`failed VolumeSnapshotClass e … "bakup" … use snapshot or backup`,
		`warning VolumeSnapshotClass f … force-create … counts as "false"`,
		`failed VolumeSnapshotClass g … write csi.storage.k8s.io/snapshotter-secret-name`)
}

func (s clusterRig) testAttributesClasses() {
	s.addAttributesClass("a", csi.DriverName, texts{"migration_policy": "on-demand"})
	s.addAttributesClass("b", csi.DriverName, texts{"migration-policy": "always"})
	s.addAttributesClass("c", csi.DriverName, texts{"type": "absent"})
	s.addAttributesClass("d", csi.DriverName, texts{"migration-policy": "on-demand"})
	s.addAttributesClass("e", "disks.example.com", texts{"iops": "3000"})
	s.run(s.conf).finds(
		`failed VolumeAttributesClass a … "migration_policy" … write migration-policy in its place`,
		`failed VolumeAttributesClass b … use never or on-demand`,
		`failed VolumeAttributesClass c … no volume type "absent"`)
}

func (s clusterRig) testDefaultClasses() {
	add := func(name, provisioner string, annotations texts) {
		create(s, s.kube.Client.StorageV1().StorageClasses(),
			&storagev1.StorageClass{ObjectMeta: annotated(name, annotations), Provisioner: provisioner})
	}
	add("z-local", "disks.example.com", texts{betaDefaultStorageClass: "true"})
	add("y-former", csi.DriverName, texts{defaultStorageClass: "false"})
	s.run(s.conf).finds().says("cluster.default-classes", checkup.OK, "the default StorageClass is z-local")

	add("a-cinder", csi.DriverName, texts{defaultStorageClass: "true"})
	add("b-capital", csi.DriverName, texts{defaultStorageClass: "True"})
	add("c-short", csi.DriverName, texts{"storageclass.kubernetes.io/is-default": "true"})
	marked := texts{defaultSnapshotClass: "true"}
	newer := annotated("y-newer", marked)
	newer.CreationTimestamp = metav1.NewTime(time.Now())
	s.serveSnapshotClasses(
		volumeClass{ObjectMeta: annotated("x-older", marked), Driver: csi.DriverName},
		volumeClass{ObjectMeta: newer, Driver: csi.DriverName},
		volumeClass{ObjectMeta: annotated("z-foreign", marked), Driver: "disks.example.com"})

	s.run(s.conf).finds(
		`warning StorageClass b-capital … is not the default … exactly "true"`,
		"warning StorageClass c-short … write the annotation "+defaultStorageClass,
		"warning … 2 StorageClasses … the newest, a-cinder … kubectl annotate storageclass z-local "+
			betaDefaultStorageClass+"-",
		"failed … 2 VolumeSnapshotClasses … to keep y-newer … annotate volumesnapshotclass x-older "+
			defaultSnapshotClass+"-")
}

// installDriver installs a driver's controller with the given resizer, whose account has the rules.
func (s clusterRig) installDriver(name, resizer string, rules ...rbacv1.PolicyRule) {
	kubetest.AddUser(s.t, s.kube, name, rules)
	s.install(name, corev1.Container{Name: "main", Image: "cleat:1", Args: []string{"csi"}},
		corev1.Container{Name: "one", Image: "registry.k8s.io/sig-storage/csi-provisioner:v6.3.0"},
		corev1.Container{Name: "two", Image: "registry.k8s.io/sig-storage/csi-resizer:" + resizer})
}

func (s clusterRig) testSidecars() {
	s.installDriver("c-old", "v1.8.0", rule("*", "*", "*"))
	s.run(s.conf).finds().says("cluster.sidecars", checkup.OK, "one would not work, since csi-resizer v1.8.0 is too old")

	s.addAttributesClass("gold", csi.DriverName, texts{"migration-policy": "on-demand"})
	s.run(s.conf).finds("cluster.sidecars failed DaemonSet kube-system/c-old … too old … run csi-resizer v2.0 or later")

	s.installDriver("b-narrow", "v2.2.1", rule("", "*", "*"), rule("storage.k8s.io", "storageclasses", "*"))
	s.run(s.conf).finds("cluster.sidecars failed DaemonSet kube-system/b-narrow … watch volumeattributesclasses")

	s.installDriver("a-sound", "v2.2.1", rule("*", "*", "*"))
	s.run(s.conf).finds().says("cluster.sidecars", checkup.OK, "csi-resizer v2.2.1 and csi-provisioner v6.3.0")
}

func TestSidecarMustReadAVersionThatIsServed(t *testing.T) {
	const on = "--feature-gates=Other=false,VolumeAttributesClass=true"
	const off = "--feature-gates=VolumeAttributesClass=false"
	for _, test := range []struct{ image, flags, served, want string }{
		{"csi-resizer:v1.9.4", "", "v1beta1", "too old for VolumeAttributesClasses: run csi-resizer v1.12 to v1.14 with"},
		{"csi-resizer:v1.11.2", on, "v1alpha1", ""},
		{"csi-resizer:v1.11.2", on, "v1beta1", "too old for this cluster's"},
		{"csi-resizer:v1.12.0", on, "v1beta1", ""},
		{"csi-resizer:v1.14.0", on, "v1", "run csi-resizer v2.0 or later"},
		{"csi-resizer:v1.14.0", on, "v1 v1beta1", ""},
		{"csi-resizer:v1.14.0", "", "v1 v1beta1", "without its feature gate"},
		{"csi-resizer:v1.14.0", "--feature-gates $(GATES)", "v1beta1", ""},
		{"csi-resizer:v2.0.0", "", "v1", ""},
		{"csi-resizer:v2.0.0", "", "v1beta1", "too new"},
		{"csi-resizer:v2.0.0", on + " " + off, "v1", "turned off"},
		{"mirror.example.com:5000/csi-resizer:v1.8.0-build.3@sha256:00", "", "v1", "v1.8.0 is too old"},
		{"csi-resizer@sha256:00", "", "v1", ""},
		{"csi-resizer:canary", off, "v1", "of unknown version has the feature gate"},
		{"all-sidecars:v0.1.0", "", "v1", ""},
		{"csi-provisioner:v5.3.0", on, "v1", "run csi-provisioner v6.0 or later"},
		{"csi-provisioner:v5.1.0", on, "v1beta1", ""},
	} {
		s := sidecar{name: resizerSidecar, container: corev1.Container{Image: test.image, Args: strings.Fields(test.flags)}}
		if installed.IsSidecar(s.container, provisionerSidecar) {
			s.name = provisionerSidecar
		}
		got := ""
		if err := s.checkAttributes(strings.Fields(test.served)); err != nil {
			got = err.Error()
		}
		if (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%s %s, served as %s: got %q, want %q", test.image, test.flags, test.served, got, test.want)
		}
	}
}
