package controller_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/cli"
	"cleat/internal/localkube"
	"cleat/internal/localkube/child"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const programName, ownName = "openstack-cloud-controller-manager", "cleat"

// TestMain makes the test binary the real program when it is started under one of its names.
func TestMain(m *testing.M) {
	if os.Args[0] == programName || os.Args[0] == ownName {
		os.Exit(cli.Main(os.Args, os.Stdout, os.Stderr))
	}
	m.Run()
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return &exec.Cmd{Path: self, Args: append([]string{programName}, args...), Env: []string{"HOME=" + t.TempDir()}}
}

// site is a cluster, with an account that has the rights of cloud-provider-openstack's chart. Starting one is costly,
// so all tests share it, one after another.
type site struct {
	*localkube.Cluster
	account localkube.User
}

func newSite(t *testing.T) site {
	cluster := kubetest.Start(t)
	// With --use-service-account-credentials, each controller acts under an account of its own.
	for _, name := range []string{"node-controller", "service-controller", "route-controller"} {
		kubetest.AddUser(t, cluster, name, localkube.ChartRules())
	}

	account := kubetest.AddUser(t, cluster, "cloud-controller-manager", localkube.ChartRules())
	return site{Cluster: cluster, account: account}
}

// reset removes all Nodes, and the lease. A process that is stopped just as it wins the lease leaves it to expire,
// which the next test would have to wait for.
func (s site) reset(t *testing.T) {
	ctx := context.WithoutCancel(t.Context())
	err := s.Client.CoreV1().Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
	if err != nil {
		t.Error(err)
	}

	leases := s.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	err = leases.Delete(ctx, "cloud-controller-manager", metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		t.Error(err)
	}
}

// process is a running controller.
type process struct {
	*child.Process
	url string
}

// start runs the controller against a cloud. It also resets the site when the test ends.
func (s site) start(t *testing.T, conf string, env []string, args ...string) process {
	t.Helper()
	ports, err := child.FreePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	cmd := command(t, append([]string{
		"--cloud-config=" + simtest.ConfigFile(t, conf), "--kubeconfig=" + s.account.Kubeconfig,
		"--bind-address=127.0.0.1", "--secure-port=" + ports[0],
	}, args...)...)
	cmd.Env = append(cmd.Env, env...)
	started, err := child.Start(cmd, filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}

	t.Cleanup(func() {
		if err := started.Stop(time.Minute); err != nil {
			t.Errorf("after SIGTERM: %v", err)
		}
		if t.Failed() || strings.Contains(optionalRight.ReplaceAllString(started.Log(), ""), "forbidden") {
			t.Errorf("the controller's log:\n%s", started.Log())
		}
		s.reset(t)
	})
	return process{Process: started, url: "https://127.0.0.1:" + ports[0]}
}

// optionalRight is client-go's verbose line for the one right that the controller tries, and does without.
var optionalRight = regexp.MustCompile(`fetched in watchlist mode.*endpointslices\.discovery\.k8s\.io is forbidden`)

func serve(t *testing.T, options sim.Options) (*sim.Cloud, string) {
	cloud := sim.New(options)
	return cloud, cloud.CloudConf(simtest.Serve(t, cloud))
}

// selfSignedClient accepts the certificate that a process makes for itself.
func selfSignedClient() *http.Client {
	return &http.Client{Transport: &http.Transport{
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
		DisableKeepAlives: true,
	}}
}

// await waits until a page of the process has the status and holds every part.
func (p process) await(t *testing.T, path string, status int, parts ...string) {
	t.Helper()
	client := selfSignedClient()
	kubetest.Eventually(t, path, func(context.Context) error {
		if err := p.Err(); err != nil {
			t.Fatal(err)
		}
		answer, err := client.Get(p.url + path)
		if err != nil {
			return err
		}
		defer answer.Body.Close()
		body, err := io.ReadAll(answer.Body)
		if err != nil || answer.StatusCode != status {
			return fmt.Errorf("status %d: %.200s (%w)", answer.StatusCode, body, err)
		}
		for _, part := range parts {
			if !strings.Contains(string(body), part) {
				return fmt.Errorf("no %q in it", part)
			}
		}
		return nil
	})
}

// register adds a Node as a kubelet does. It is not Ready.
func (s site) register(t *testing.T, name string, change func(*v1.Node)) {
	t.Helper()
	uninitialized := v1.Taint{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{uninitialized}},
	}
	if change != nil {
		change(node)
	}
	if _, err := s.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
}

func (s site) awaitNode(t *testing.T, name, what string, holds func(*v1.Node) bool) (node *v1.Node) {
	t.Helper()
	kubetest.Eventually(t, "Node "+name+" "+what, func(ctx context.Context) (err error) {
		node, err = s.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && !holds(node) {
			err = fmt.Errorf("it has %+v and %v", node.Spec, node.Status.Addresses)
		}
		return err
	})
	return node
}

// awaitEvent waits for an Event on an object, with a reason and a message that holds part.
func (s site) awaitEvent(t *testing.T, object, reason, part string) {
	t.Helper()
	selection := metav1.ListOptions{FieldSelector: "involvedObject.name=" + object + ",reason=" + reason}
	holdsPart := func(event v1.Event) bool { return strings.Contains(event.Message, part) }
	kubetest.Eventually(t, "the Event "+reason, func(ctx context.Context) error {
		list, err := s.Client.CoreV1().Events(metav1.NamespaceAll).List(ctx, selection)
		if err == nil && !slices.ContainsFunc(list.Items, holdsPart) {
			return fmt.Errorf("none of %d holds %q", len(list.Items), part)
		}
		return err
	})
}

func hasTaint(node *v1.Node, key string) bool {
	for _, taint := range node.Spec.Taints {
		if taint.Key == key {
			return true
		}
	}
	return false
}

func initialized(node *v1.Node) bool {
	return !hasTaint(node, cloudapi.TaintExternalCloudProvider) && len(node.Status.Addresses) > 0
}
