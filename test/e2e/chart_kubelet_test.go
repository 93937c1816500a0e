//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/localkube/child"
)

// The sidecars' images cannot be pulled, so of the driver's pod only cleat's container runs unless a test brings more.
// The node pod would get the machine's disks. And the cluster is shared, so nothing runs that could remove
// another run's Node.
const releaseValues = `
image: %[1]s
imagePullPolicy: Never
clusterName: %[2]s
controller:
  replicas: 1
  port: %[4]s
  nodeSelector: {kubernetes.io/hostname: %[3]s}
  extraArgs: [--user-agent=%[2]s, "--controllers=*,-cloud-node-lifecycle"]
csi:
  node: {enabled: false}
  storageClasses: {cinder: {default: false}}
  controller:
    replicas: 1
    hostNetwork: true
    healthPort: %[5]s
    metricsPort: %[6]s
    pvcAnnotations: true
    nodeSelector: {kubernetes.io/hostname: %[3]s}
    extraArgs: [--user-agent=%[2]s]
monitoring: {metrics: true}
`

// hostLibraries serve CLEAT_BINARY, which is linked dynamically.
const hostLibraries = `
cloud:
  volumes: [{name: lib, hostPath: {path: /lib}}, {name: lib64, hostPath: {path: /lib64}}]
  volumeMounts: [{name: lib, mountPath: /lib, readOnly: true}, {name: lib64, mountPath: /lib64, readOnly: true}]
`

// It is not parallel: its controller would initialise the Nodes of the other tests on the lab's cluster.
func TestChartRunsOnRealKubeletAndRotatesWithoutRestart(t *testing.T) {
	l, c := newLab(t), labCluster(t)
	s := l.bootServers("chart")[0]
	keystone := watchKeystone(t, labEnv(t, "OS_AUTH_URL"))
	config := func(c *applicationcredentials.ApplicationCredential) string {
		return l.credentialConfig(keystone.url, c.ID, c.Secret)
	}
	old, next := l.addCredential("old"), l.addCredential("next")
	t.Cleanup(func() { labKube(t, "node-down", s.name) })
	startNode(t, s.name)
	r := installChart(l, c, s.name, config(old))

	wantNodeOf(t, c.awaitInitialised(s.name), s)
	controller := r.awaitLog("controller", "Successfully initialized node")
	driver := r.awaitLog("csi-controller", "Serving the CSI driver")
	oldTokens := keystone.issued()

	r.setSecret("replace", config(next))
	for _, pod := range []*corev1.Pod{controller, driver} {
		// Any change of a pod makes the kubelet refresh its Secrets now, and not within a minute and a half.
		must(c.CoreV1().Pods(pod.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType,
			[]byte(`{"metadata": {"annotations": {"refresh": "now"}}}`), metav1.PatchOptions{}))(t)
	}
	r.awaitLog("controller", "Switched to the changed cloud credential")
	r.awaitLog("csi-controller", "Switched to the changed cloud credential")
	if err := applicationcredentials.Delete(t.Context(), l.keystone, l.userID(), old.ID).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	for _, token := range oldTokens {
		l.awaitRefusal(token)
	}

	service := newService("web")
	service.Namespace = l.name
	t.Cleanup(func() { // after a failure, its finalizer would keep the namespace
		_, _ = c.CoreV1().Services(l.name).Patch(context.Background(), "web", types.MergePatchType,
			[]byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	})
	service = c.expose(service)
	l.wantExposed(service, s)
	r.createVolume(driver)
	r.wantMetrics()
	c.deleteService(service)
	l.wantNothingLeft()

	for component, before := range map[string]*corev1.Pod{"controller": controller, "csi-controller": driver} {
		pod, log := must(r.pod(t.Context(), component))(t), must(r.log(t.Context(), before))(t)
		if pod.UID != before.UID || pod.Status.ContainerStatuses[0].RestartCount > 0 {
			t.Errorf("the %s was restarted: %+v", component, pod.Status)
		}
		if strings.Contains(log, "forbidden") || strings.Contains(log, old.Secret) || strings.Contains(log, next.Secret) {
			t.Errorf("the %s lacks a right, or has logged a secret", component)
		}
	}
	l.wantNoRequestRefused()
}

// release is the chart on one kubelet of the lab's cluster. It and its namespace have the lab's name.
type release struct {
	l          *lab
	c          *cluster
	node, port string
}

// installChart installs the chart on a node that is up. The image is the one in the archive CLEAT_IMAGE, which must be
// named localhost/cleat:test, or else one made of CLEAT_BINARY. helmFlags go to helm install.
func installChart(l *lab, c *cluster, node, config string, helmFlags ...string) *release {
	t := l.t
	t.Helper()
	ports := must(child.FreePorts(3))(t)
	r := &release{l: l, c: c, node: node, port: ports[0]}
	r.kubectl("", "create", "namespace", l.name)
	t.Cleanup(func() { labKube(t, "exec", "kubectl", "delete", "namespace", l.name, "--wait=false") })
	r.kubectl("", "label", "node", node, "node-role.kubernetes.io/control-plane=")
	r.kubectl("", "taint", "node", node, "node-role.kubernetes.io/control-plane=:NoSchedule")

	image, more := "localhost/cleat:test", ""
	if archive := os.Getenv("CLEAT_IMAGE"); archive != "" {
		labKube(t, "node-exec", node, "ctr", "-n", "k8s.io", "images", "import", archive)
	} else {
		image, more = "lab.test/cleat:"+l.name, hostLibraries
		c.addImage(image, labEnv(t, "CLEAT_BINARY"))
	}

	r.setSecret("create", config)
	values := fmt.Sprintf(releaseValues, image, l.name, node, ports[0], ports[1], ports[2]) + more
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.kubectl("", "describe", "pods"))
			t.Log(r.kubectl("", "logs", "--selector=app.kubernetes.io/name=cleat", "--tail=200", "--prefix", "--ignore-errors"))
		}
		r.run("helm", "", "uninstall", l.name, "--ignore-not-found")
	})
	r.run("helm", values, append([]string{"install", l.name, chart, "--values=-"}, helmFlags...)...)
	return r
}

// addImage gives the nodes that are up an image of busybox and these files, of which the first is its entry point.
func (c *cluster) addImage(reference string, files ...string) {
	c.t.Helper()
	labKube(c.t, append([]string{"image", reference}, files...)...)
	// The archive is removed, since every node that starts later would import it.
	archive := strings.NewReplacer("/", "_", ":", "_").Replace(reference) + ".tar"
	if err := os.Remove(filepath.Join(filepath.Dir(c.kubeconfig), "images", archive)); err != nil {
		c.t.Fatal(err)
	}
}

func (r *release) run(tool, input string, args ...string) string {
	r.l.t.Helper()
	args = append([]string{"--kubeconfig=" + r.c.kubeconfig, "--namespace=" + r.l.name}, args...)
	return feed(r.l.t, input, labTool(r.l.t, tool, args...))
}

func (r *release) kubectl(input string, args ...string) string {
	r.l.t.Helper()
	return r.run("kubectl", input, args...)
}

// setSecret creates or replaces the Secret of cloud.conf with the commands that docs/guides/install.md gives.
func (r *release) setSecret(verb, config string) {
	r.l.t.Helper()
	secret := r.kubectl(config, "create", "secret", "generic", "cloud-config",
		"--from-file=cloud.conf=/dev/stdin", "--dry-run=client", "-o=yaml")
	r.kubectl(secret, verb, "-f", "-")
}

func (r *release) pod(ctx context.Context, component string) (*corev1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=" + component}
	pods, err := r.c.CoreV1().Pods(r.l.name).List(ctx, options)
	if err != nil {
		return nil, err
	}
	if len(pods.Items) != 1 {
		return nil, fmt.Errorf("the %s has %d pods", component, len(pods.Items))
	}
	return &pods.Items[0], nil
}

func (r *release) log(ctx context.Context, pod *corev1.Pod) (string, error) {
	text, err := r.c.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: "cleat"}).DoRaw(ctx)
	return string(text), err
}

func (r *release) awaitLog(component, text string) (pod *corev1.Pod) {
	r.l.t.Helper()
	eventually(r.l.t, fmt.Sprintf("the %s to log %q", component, text), func(ctx context.Context) (err error) {
		if pod, err = r.pod(ctx, component); err != nil {
			return err
		}
		log, err := r.log(ctx, pod)
		if err == nil && !strings.Contains(log, text) {
			return fmt.Errorf("it has logged only:\n%s", log)
		}
		return err
	})
	return pod
}

// createVolume does the provisioner's part. For the claim's annotations, the driver needs the chart's role.
func (r *release) createVolume(driver *corev1.Pod) {
	l, t := r.l, r.l.t
	t.Helper()
	r.kubectl(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
		"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}`, "create", "-f", "-")
	socket := filepath.Join(shortTempDir(t), "csi.sock")
	volumes := filepath.Join(filepath.Dir(r.c.kubeconfig), "nodes", r.node, "kubelet/pods", string(driver.UID), "volumes")
	if err := os.Symlink(filepath.Join(volumes, "kubernetes.io~empty-dir/socket/csi.sock"), socket); err != nil {
		t.Fatal(err)
	}
	conn := must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	defer conn.Close()

	cinder := must(openstack.NewBlockStorageV3(l.provider, gophercloud.EndpointOpts{}))(t)
	s := &storage{lab: l, ControllerClient: csi.NewControllerClient(conn), cinder: cinder}
	t.Cleanup(s.sweepVolumes)
	request := s.request("data", oneGiB, access("ext4"), nil)
	request.Parameters = map[string]string{
		"csi.storage.k8s.io/pvc/name":      "data",
		"csi.storage.k8s.io/pvc/namespace": l.name,
	}
	id := must(s.CreateVolume(t.Context(), request))(t).GetVolume().GetVolumeId()
	if found, _ := s.leftovers(); len(found) != 1 || found[0].ID != id {
		t.Errorf("want volume %s with the cluster's name, got %+v", id, found)
	}
}

// wantMetrics scrapes the controller as Prometheus would, and looks for each metric of the alerts and the dashboard.
func (r *release) wantMetrics() {
	t := r.l.t
	t.Helper()
	accounts := r.c.CoreV1().ServiceAccounts(r.l.name)
	request := &authenticationv1.TokenRequest{}
	token := must(accounts.CreateToken(t.Context(), "default", request, metav1.CreateOptions{}))(t)
	scrape := func(token string) (int, string) {
		url := "https://127.0.0.1:" + r.port + "/metrics"
		request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, http.NoBody))(t)
		if token != "" {
			request.Header.Set("Authorization", "Bearer "+token)
		}
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
		response, err := transport.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
	}

	r.kubectl("", "create", "clusterrolebinding", r.l.name,
		"--clusterrole=system:monitoring", "--serviceaccount="+r.l.name+":default")
	defer labKube(t, "exec", "kubectl", "delete", "clusterrolebinding", r.l.name)
	if status, _ := scrape(""); status != http.StatusForbidden {
		t.Errorf("without a token, /metrics answers %d", status)
	}
	var page string
	eventually(t, "/metrics", func(context.Context) error {
		var status int
		status, page = scrape(token.Status.Token)
		if status != http.StatusOK {
			return fmt.Errorf("%d: %s", status, page)
		}
		return nil
	})
	wantMetricsOfTheChart(t, page)
}

// wantMetricsOfTheChart checks that a page of /metrics has all that the alerts and the dashboard use.
func wantMetricsOfTheChart(t *testing.T, page string) {
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text := string(must(os.ReadFile(filepath.Join(chart, "files", file)))(t))
		for _, name := range regexp.MustCompile(`\b(cleat|openstack|cloudprovider)_\w+`).FindAllString(text, -1) {
			// This one needs manageCertificates, with which the release would approve the requests of other tests' Nodes.
			// Package certificates checks its name against the alerts.
			if strings.HasPrefix(name, "cleat_api_certificate_") {
				continue
			}
			// A counter of errors appears with the first error.
			name = strings.NewReplacer("request_errors", "requests", "_errors", "").Replace(name)
			if !strings.Contains(page, "\n"+name) {
				t.Errorf("%s uses %s, which the controller does not serve", file, name)
			}
		}
	}
}
