package addons_test

import (
	"encoding/json"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/addons"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
)

const (
	controller    = "Deployment/cleat-controller"
	csiController = "Deployment/cleat-csi-controller"
	csiNode       = "DaemonSet/cleat-csi-node"
	flannel       = "DaemonSet/flannel"
	policies      = "DaemonSet/kube-network-policies"
	class         = "StorageClass/cinder"
	proxySecret   = "Secret/cleat-proxy"
	isDefault     = "storageclass.kubernetes.io/is-default-class"
)

var get = metav1.GetOptions{}

func options() addons.Options {
	return addons.Options{
		ClusterName: "dev.k8s.local-$(HOME)", ClusterID: "1a2b3c", Image: "images.test/cleat:1",
		PodCIDR: "10.244.0.0/16", Volumes: true, ControlPlaneCount: 1, Cache: &addons.Cache{},
	}
}

// testCluster is a cluster, and a connection to it that counts writes.
type testCluster struct {
	// foretold holds the old and new values that the last converge was told of.
	foretold []string
	// preview is all that the last converge was told.
	preview addons.Preview
	kubernetes.Interface
	config *rest.Config
	o      addons.Options
	writes int
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newTestCluster(cluster *localkube.Cluster) *testCluster {
	r := &testCluster{Interface: cluster.Client, config: rest.CopyConfig(cluster.Config), o: options()}
	r.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodGet && !request.URL.Query().Has("dryRun") {
				r.writes++
			}
			return next.RoundTrip(request)
		})
	})
	return r
}

// must takes the results of a call, and ends the test if that failed.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// converge returns what Apply wrote, having checked that Outdated foretold it and that a second pass writes nothing.
func (r *testCluster) converge(t *testing.T) []string {
	t.Helper()
	r.writes = 0
	var outdated []string
	r.foretold = nil
	r.preview = must(addons.Outdated(t.Context(), r.config, r.o))(t)
	for _, object := range r.preview.Differences {
		outdated = append(outdated, object.Name)
		r.foretold = append(r.foretold, object.Diff.Lines()...)
	}
	if r.writes > 0 {
		t.Errorf("Outdated made %d writes", r.writes)
	}
	applied := must(addons.Apply(t.Context(), r.config, r.o))(t)
	if diff := cmp.Diff(outdated, applied); diff != "" {
		t.Errorf("-outdated +applied:\n%s", diff)
	}
	r.writes = 0
	if again := must(addons.Apply(t.Context(), r.config, r.o))(t); len(again) > 0 || r.writes > 0 {
		t.Errorf("a second pass made %d writes, to %q", r.writes, again)
	}
	return applied
}

func (r *testCluster) wantWrites(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, r.converge(t), cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("writes (-want +got):\n%s", diff)
	}
}

func (r *testCluster) deployment(t *testing.T, name string) *appsv1.Deployment {
	t.Helper()
	return must(r.AppsV1().Deployments(addons.Namespace).Get(t.Context(), path.Base(name), get))(t)
}

func (r *testCluster) pod(t *testing.T, name string) corev1.PodSpec {
	t.Helper()
	if strings.HasPrefix(name, "Deployment/") {
		return r.deployment(t, name).Spec.Template.Spec
	}
	return must(r.AppsV1().DaemonSets(addons.Namespace).Get(t.Context(), path.Base(name), get))(t).Spec.Template.Spec
}

func (r *testCluster) patchController(t *testing.T, kind types.PatchType, patch string) {
	t.Helper()
	deployments := r.AppsV1().Deployments(addons.Namespace)
	must(deployments.Patch(t.Context(), path.Base(controller), kind, []byte(patch), metav1.PatchOptions{}))(t)
}

func (r *testCluster) class(t *testing.T) *storagev1.StorageClass {
	t.Helper()
	return must(r.StorageV1().StorageClasses().Get(t.Context(), path.Base(class), get))(t)
}

// The steps build on each other, as the updates of a cluster do.
func TestEachChangeOfAClusterWritesOnlyTheAddonsThatItConcerns(t *testing.T) {
	t.Parallel()
	r := newTestCluster(kubetest.Start(t))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{name: "without volumes", run: r.withoutVolumes},
		{name: "on a new Node", run: r.startsOnANewNode},
		{name: "with volumes", run: r.withVolumes},
		{name: "image and registry", run: r.images},
		{name: "volume type and zones", run: r.volumeType},
		{name: "another default class", run: r.anotherDefault},
		{name: "changes by others", run: r.drift},
		{name: "proxy", run: r.proxy},
		{name: "three control plane servers", run: r.grow},
		{name: "values", run: r.values},
		{name: "classes from values", run: r.classesFromValues},
		{name: "Ingresses", run: r.ingresses},
		{name: "backups", run: r.backups},
		{name: "kinds that come with a CRD", run: r.customKinds},
		{name: "extra objects", run: r.extraObjects},
		{name: "metrics and snapshots", run: r.optionalAddons},
		{name: "NetworkPolicy", run: r.networkPolicy},
		{name: "an image from before a flag", run: r.oldImage},
		{name: "the driver is turned off", run: r.withoutDriver},
		{name: "another pod network", run: r.withoutFlannel},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (r *testCluster) withoutVolumes(t *testing.T) {
	r.o.Volumes = false
	applied := r.converge(t)
	hasDriver := strings.Contains(strings.Join(applied, " "), "csi")
	if !slices.Contains(applied, flannel) || !slices.Contains(applied, controller) || hasDriver {
		t.Errorf("applied %q", applied)
	}
	var network struct{ Network string }
	text := must(r.CoreV1().ConfigMaps(addons.Namespace).Get(t.Context(), "flannel", get))(t).Data["network.json"]
	if err := json.Unmarshal([]byte(text), &network); err != nil || network.Network != r.o.PodCIDR {
		t.Errorf("flannel's settings are %s: %v", text, err)
	}
	pod := r.pod(t, controller)
	for _, arg := range []string{
		"--cluster-name=dev.k8s.local-$$(HOME)", "--cluster-id=1a2b3c",
		"--configure-cloud-routes=false", "--cluster-cidr=10.244.0.0/16",
		"--cloud-config=" + path.Join(path.Dir(addons.CAPath), addons.ConfigKey),
	} {
		if !slices.Contains(pod.Containers[0].Args, arg) {
			t.Errorf("the controller lacks %s: %q", arg, pod.Containers[0].Args)
		}
	}
	mount := pod.Containers[0].VolumeMounts[0]
	if pod.Volumes[0].Secret.SecretName != addons.SecretName || mount.MountPath != path.Dir(addons.CAPath) {
		t.Errorf("the controller mounts %v at %v", pod.Volumes[0], mount)
	}
	if replicas := *r.deployment(t, controller).Spec.Replicas; replicas != 1 {
		t.Errorf("%d replicas for one server", replicas)
	}
}

// startsOnANewNode checks the add-ons without which no Node gets Ready and initialised.
func (r *testCluster) startsOnANewNode(t *testing.T) {
	for _, name := range []string{controller, flannel} {
		pod := r.pod(t, name)
		for _, taint := range []string{
			"node-role.kubernetes.io/control-plane",
			"node.kubernetes.io/not-ready",
			"node.cloudprovider.kubernetes.io/uninitialized",
		} {
			if !pod.HostNetwork || !tolerates(pod, taint) {
				t.Errorf("%s cannot start on a new Node with the taint %s", name, taint)
			}
		}
	}
}

func tolerates(pod corev1.PodSpec, taint string) bool {
	return slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool {
		keyMatches := t.Key == "" || t.Key == taint
		return keyMatches && t.Operator == corev1.TolerationOpExists && t.Effect == ""
	})
}

func (r *testCluster) withVolumes(t *testing.T) {
	r.o.Volumes = true
	r.wantWrites(t, csiController, csiNode, class, "CSIDriver/cinder.csi.openstack.org",
		"ServiceAccount/cleat-csi-controller", "Role/cleat-csi-controller", "RoleBinding/cleat-csi-controller",
		"ClusterRole/cleat-csi-controller", "ClusterRoleBinding/cleat-csi-controller")
	if got := r.class(t); got.Annotations[isDefault] != "true" || len(got.Parameters) > 0 {
		t.Errorf("the class is %v", got)
	}
	pod := r.pod(t, csiController)
	hasClusterID := slices.Contains(pod.Containers[0].Args, "--cluster=1a2b3c")
	isOnControlPlane := strings.Contains(pod.Affinity.NodeAffinity.String(), "control-plane")
	if !hasClusterID || !isOnControlPlane || strings.Contains(pod.String(), "snapshotter") {
		t.Errorf("the driver's controller is %v", pod)
	}

	pod = r.pod(t, csiNode)
	mountsSecret := slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Secret != nil })
	if mountsSecret || *pod.AutomountServiceAccountToken {
		t.Errorf("a node pod has a credential: %v", pod)
	}
}

func (r *testCluster) images(t *testing.T) {
	change := ".image: " + r.o.Image + " → images.test/cleat:2"
	r.o.Image = "images.test/cleat:2"
	r.wantWrites(t, controller, csiController, csiNode)
	isOtherChange := func(line string) bool { return !strings.HasSuffix(line, change) }
	if len(r.foretold) != 3 || slices.ContainsFunc(r.foretold, isOtherChange) {
		t.Errorf("the plan had the values %q", r.foretold)
	}
	r.o.Registry = "mirror.test:5000/k8s/"
	r.wantWrites(t, flannel, policies, csiController, csiNode)
	for _, name := range []string{flannel, controller, csiController, csiNode} {
		pod := r.pod(t, name)
		for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
			isRight := strings.HasPrefix(c.Image, "mirror.test:5000/k8s/sig-storage/") ||
				strings.HasPrefix(c.Image, "mirror.test:5000/k8s/flannel-io/")
			if c.Name == "cleat" {
				isRight = c.Image == r.o.Image
			}
			if !isRight {
				t.Errorf("%s runs %s as %s", name, c.Image, c.Name)
			}
		}
	}
}

func (r *testCluster) volumeType(t *testing.T) {
	for _, name := range []string{"fast: \"ssd\"", "slow", ""} {
		r.o.VolumeType = name
		r.wantWrites(t, class)
		if got := r.class(t); got.Parameters["type"] != name || got.Annotations[isDefault] != "true" {
			t.Errorf("for the type %q, the class is %v", name, got)
		}
	}
	if pod := r.pod(t, csiController); strings.Contains(pod.String(), "--strict-topology") {
		t.Error("a copy cannot go to its source's zone")
	}
	for _, ignore := range []bool{true, false, true} {
		r.o.IgnoreVolumeZone = ignore
		r.wantWrites(t, csiController)
		if shown, _, err := addons.IgnoresVolumeZone(t.Context(), r); shown != ignore || err != nil {
			t.Errorf("IgnoresVolumeZone = %t, %v; want %t", shown, err, ignore)
		}
	}
}

func (r *testCluster) anotherDefault(t *testing.T) {
	other := &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "nfs", Annotations: map[string]string{isDefault: "true"}},
		Provisioner: "nfs.test",
	}
	must(r.StorageV1().StorageClasses().Create(t.Context(), other, metav1.CreateOptions{}))(t)
	r.wantWrites(t, class)
	if r.class(t).Annotations[isDefault] == "true" {
		t.Error("there are two default classes")
	}
}

func (r *testCluster) drift(t *testing.T) {
	if err := r.RbacV1().ClusterRoles().Delete(t.Context(), "flannel", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	r.wantWrites(t, "ClusterRole/flannel")

	before := r.deployment(t, controller).Spec
	for _, patch := range []string{
		`[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "other"}]`,
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--v=9"}]`,
		`[{"op": "remove", "path": "/spec/template/spec/tolerations"}]`,
		`[{"op": "replace", "path": "/spec/replicas", "value": 0}]`,
	} {
		r.patchController(t, types.JSONPatchType, patch)
		r.wantWrites(t, controller)
		if diff := cmp.Diff(before, r.deployment(t, controller).Spec); diff != "" {
			t.Errorf("after %s:\n%s", patch, diff)
		}
	}
	r.patchController(t, types.StrategicMergePatchType, `{"spec": {"template": {
		"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}},
		"spec": {"containers": [{"name": "cleat", "env": [{"name": "GODEBUG", "value": "http2client=0"}]}]}}}}`)
	r.wantWrites(t)
}

func (r *testCluster) proxy(t *testing.T) {
	r.o.NoProxy = []string{".internal", "10.0.0.0/8"}
	for _, password := range []string{"first-password", "second-password"} {
		r.o.Proxy = "http://user:" + password + "@proxy.test:3128"
		r.wantWrites(t, proxySecret, controller, csiController)
		secret := must(r.CoreV1().Secrets(addons.Namespace).Get(t.Context(), path.Base(proxySecret), get))(t)
		if got := string(secret.Data["url"]); got != r.o.Proxy {
			t.Errorf("the Secret holds %q", got)
		}
		for _, name := range []string{controller, csiController} {
			text := string(must(json.Marshal(r.deployment(t, name)))(t))
			hasNoProxy := strings.Contains(text, `"$(KUBERNETES_SERVICE_HOST),.internal,10.0.0.0/8"`)
			if strings.Contains(text, password) || !hasNoProxy || strings.Count(text, `"name":"HTTPS_PROXY"`) != 1 {
				t.Errorf("%s is %s", name, text)
			}
		}
	}
	r.o.Proxy = ""
	r.wantWrites(t, proxySecret, controller, csiController)
	_, err := r.CoreV1().Secrets(addons.Namespace).Get(t.Context(), path.Base(proxySecret), get)
	if !apierrors.IsNotFound(err) {
		t.Errorf("the proxy's Secret is left: %v", err)
	}
	if env := r.pod(t, controller).Containers[0].Env; len(env) != 1 || env[0].Name != "GODEBUG" {
		t.Errorf("want only the operator's variable, got %v", env)
	}
}

func (r *testCluster) grow(t *testing.T) {
	r.o.ControlPlaneCount = 3
	r.wantWrites(t, controller, csiController)
	if replicas := *r.deployment(t, controller).Spec.Replicas; replicas != 2 {
		t.Errorf("%d replicas for three servers", replicas)
	}
}

func TestBadOptionsAreRefusedBeforeAnyRequest(t *testing.T) {
	for want, spoil := range map[string]func(*addons.Options){
		"image":       func(o *addons.Options) { o.Image = "" },
		`"fd00::/48"`: func(o *addons.Options) { o.PodCIDR = "fd00::/48" },
		"IPv4 range":  func(o *addons.Options) { o.PodCIDR = `10.0.0.0/8", "x": "` },
	} {
		o := options()
		spoil(&o)
		if _, err := addons.Apply(t.Context(), nil, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %s, got %v", want, err)
		}
	}
}
