package migrate

import (
	"io"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"cleat/internal/installed"
	"cleat/internal/localkube/kubetest"
)

type onlyReads struct{ next http.RoundTripper }

func (r onlyReads) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return nil, io.ErrClosedPipe
	}
	return r.next.RoundTrip(request)
}

// install makes a release's Secret, and those of its objects that a move looks for, but for the StorageClass.
func install(t *testing.T, kube kubernetes.Interface, name, chart, manifest string) {
	t.Helper()
	ctx, options := t.Context(), metav1.CreateOptions{}
	secret := releaseSecret(t, name, revisionOf(1, "deployed", chart, manifest))
	_, err := kube.CoreV1().Secrets(system).Create(ctx, secret, options)
	for document := range strings.SplitSeq(manifest, "---\n") {
		object, _, _ := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
		if meta, ok := object.(metav1.Object); ok {
			meta.SetAnnotations(map[string]string{releaseNameKey: name})
		}
		if err != nil {
			break
		}
		switch object := object.(type) {
		case *corev1.Secret:
			_, err = kube.CoreV1().Secrets(system).Create(ctx, object, options)
		case *storagev1.CSIDriver:
			_, err = kube.StorageV1().CSIDrivers().Create(ctx, object, options)
		case *appsv1.Deployment:
			_, err = kube.AppsV1().Deployments(system).Create(ctx, object, options)
		case *appsv1.DaemonSet:
			_, err = kube.AppsV1().DaemonSets(system).Create(ctx, object, options)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestObservingAClusterOnlyReads(t *testing.T) {
	api := kubetest.Start(t)
	const unservedKind = "---\n{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: b}}\n"
	install(t, api.Client, "occm", peerControllerChart, manifest(t, "controller"))
	install(t, api.Client, "cinder", peerDriverChart, manifest(t, "driver")+unservedKind)
	settings := rest.CopyConfig(api.Config)
	settings.QPS = -1
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper { return onlyReads{next} })
	plan := func() *Plan {
		cluster, err := Observe(t.Context(), kubernetes.NewForConfigOrDie(settings))
		if err != nil {
			t.Fatal(err)
		}
		return Make(cluster, Request{Route: Chart, HasFlag: func(installed.Kind, string) bool { return true }})
	}

	routeTest{
		want: []string{
			"the driver is cloud-provider-openstack, from the Helm release kube-system/cinder",
			"secrets/cloud-config " + keepAnnotation + " -n kube-system",
			"csidrivers.storage.k8s.io/" + driverName + " " + keepAnnotation + " kubectl", `search-order = "configDrive"`,
		},
		never: []string{"retain", "volumesnapshotclass"},
	}.check(t, plan())

	inline := corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driverName}}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "web", Image: "web"}},
		Volumes:    []corev1.Volume{{Name: "scratch", VolumeSource: inline}},
	}}
	if _, err := api.Client.CoreV1().Pods(system).Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	routeTest{blocker: "kube-system/web"}.check(t, plan())
}
