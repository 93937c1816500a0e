package cluster_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/graph"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/internal/sleep"
)

const (
	clusterName = "dev"
	system      = metav1.NamespaceSystem
)

// scene is a cluster on the simulator, with a real API server. The test does the work of its kubelets and of its
// controller manager.
type scene struct {
	t       *testing.T
	cloud   *sim.Cloud
	client  kubernetes.Interface
	folder  string
	store   *state.Store
	spec    *spec.Cluster
	options cluster.Options

	// apiDown makes the API fail for cleat, and rolloutsStalled keeps new pods of add-ons from getting available.
	apiDown, rolloutsStalled atomic.Bool
	// evictions counts the requests to evict a pod, and openAtEviction those that came while a Node in leavers was open.
	evictions, openAtEviction atomic.Int32
	leavers                   atomic.Pointer[[]string]
}

// newScene builds the cloud's side of a cluster with one control plane server. No server has joined.
func newScene(t *testing.T, workers int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := &scene{t: t, cloud: sim.New(sim.Options{}), folder: t.TempDir(), spec: &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: clusterName, KubernetesVersion: "1.34.3",
		CleatImage: "example.com/cleat:1", Image: "ubuntu-24.04", Zones: []string{"az1"},
		Groups: []spec.Group{
			{Name: "control-plane", Role: spec.ControlPlane, Count: 1, Flavor: "m1.medium"},
			{Name: "nodes", Role: spec.Worker, Count: workers, Flavor: "m1.small"},
		},
	}}
	for _, change := range changes {
		change(s.spec)
	}
	settings := must(config.Load(config.Source{Path: simtest.ConfigFile(t, s.cloud.CloudConf(simtest.Serve(t, s.cloud)))}))(t)
	s.options = cluster.Options{Login: settings.Global, Wait: time.Minute, DrainTime: time.Minute, Report: func(graph.Event) {}}
	s.options.Cloud = must(openstack.Connect(t.Context(), settings, openstack.Options{}))(t)
	t.Cleanup(s.options.Cloud.Close)

	s.store = must(state.Open(s.folder, state.Options{}))(t)
	s.ok(s.store.Create(t.Context(), must(s.spec.YAML())(t)))
	s.startAPI()
	s.ok(s.update(infrastructureOnly))
	return s
}

func infrastructureOnly(o *cluster.Options) { o.InfrastructureOnly = true }

// join gives each server a Node that is Ready, and has cleat finish the cluster.
func (s *scene) join() *scene {
	s.t.Helper()
	for _, server := range s.cloud.Servers() {
		node := localkube.NewNode(server.Name, "")
		node.Spec = corev1.NodeSpec{ProviderID: "openstack:///" + server.ID}
		if strings.Contains(server.Name, "control-plane") {
			node.Labels["node-role.kubernetes.io/control-plane"] = ""
			s.addPod(server.Name, metav1.ObjectMeta{
				Namespace: system, Name: "kube-apiserver-" + server.Name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
			})
		}
		must(s.client.CoreV1().Nodes().Create(s.t.Context(), node, metav1.CreateOptions{}))(s.t)
	}
	s.ok(s.update())
	return s
}

// startAPI puts the API server behind a certificate from the cluster's own authority, which cleat insists on.
func (s *scene) startAPI() {
	t, api := s.t, kubetest.Start(s.t)
	unlimited := rest.CopyConfig(api.Config)
	unlimited.QPS = -1
	s.client = must(kubernetes.NewForConfig(unlimited))(t)
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(api.Config.Host))(t))
	proxy.Transport = must(rest.TransportFor(api.Config))(t)

	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.apiDown.Load() {
			http.Error(w, "down", http.StatusBadGateway)
			return
		}
		if strings.HasSuffix(r.URL.Path, "/eviction") {
			s.noteEviction()
		}
		proxy.ServeHTTP(w, r)
	}))
	s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
		front.TLS = &tls.Config{Certificates: []tls.Certificate{serverCertificate(t, must(stored.Secrets(ctx))(t).PKI)}}
		return nil
	}))
	front.StartTLS()
	t.Cleanup(front.Close)
	s.options.APIServer = front.URL

	var running sync.WaitGroup
	running.Go(func() {
		for sleep.For(t.Context(), 200*time.Millisecond) == nil {
			s.actAsCluster(t.Context())
		}
	})
	t.Cleanup(running.Wait)
}

func serverCertificate(t *testing.T, keys *pki.Bundle) tls.Certificate {
	issuer := must(tls.X509KeyPair([]byte(keys.CA.Public), []byte(keys.CA.Key)))(t)
	pair := must(keys.CA.Client("api", "api", time.Hour))(t)
	certificate := must(tls.X509KeyPair([]byte(pair.Public), []byte(pair.Key)))(t)
	template := &x509.Certificate{DNSNames: []string{"kubernetes"}, NotAfter: time.Now().Add(time.Hour)}
	signed := must(x509.CreateCertificate(rand.Reader, template, issuer.Leaf, certificate.Leaf.PublicKey, issuer.PrivateKey))(t)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: certificate.PrivateKey}
}

func (s *scene) noteEviction() {
	s.evictions.Add(1)
	if leavers := s.leavers.Load(); leavers != nil && !slices.Equal(s.cordoned(), *leavers) {
		s.openAtEviction.Add(1)
	}
}

// actAsCluster ends evicted pods and completes rollouts. What fails is tried again in the next pass.
func (s *scene) actAsCluster(ctx context.Context) {
	pods, podsErr := s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	sets, setsErr := s.client.AppsV1().DaemonSets(system).List(ctx, metav1.ListOptions{})
	deployments, err := s.client.AppsV1().Deployments(system).List(ctx, metav1.ListOptions{})
	if errors.Join(podsErr, setsErr, err) != nil {
		return
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp != nil {
			_ = s.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
		}
	}
	if s.rolloutsStalled.Load() {
		return
	}
	for _, set := range sets.Items {
		if set.Status.ObservedGeneration < set.Generation {
			set.Status = appsv1.DaemonSetStatus{
				ObservedGeneration: set.Generation, DesiredNumberScheduled: 1, CurrentNumberScheduled: 1, UpdatedNumberScheduled: 1, NumberReady: 1, NumberAvailable: 1,
			}
			_, _ = s.client.AppsV1().DaemonSets(system).UpdateStatus(ctx, &set, metav1.UpdateOptions{})
		}
	}
	for _, d := range deployments.Items {
		if n := *d.Spec.Replicas; d.Status.ObservedGeneration < d.Generation {
			d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
			_, _ = s.client.AppsV1().Deployments(system).UpdateStatus(ctx, &d, metav1.UpdateOptions{})
		}
	}
}

func (s *scene) with(do func(context.Context, *state.Cluster) error) error {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	stored := must(s.store.Load(ctx, clusterName))(s.t)
	return errors.Join(do(ctx, stored), stored.Close(ctx))
}

func (s *scene) run(changes []func(*cluster.Options), do func(context.Context, *cluster.Run) error) error {
	options := s.options
	for _, change := range changes {
		change(&options)
	}
	return s.with(func(ctx context.Context, stored *state.Cluster) error {
		return do(ctx, must(cluster.New(ctx, stored, options))(s.t))
	})
}

func (s *scene) plan(changes ...func(*cluster.Options)) (plan *infra.Plan) {
	s.t.Helper()
	s.ok(s.run(changes, func(ctx context.Context, run *cluster.Run) (err error) {
		plan, err = run.Plan(ctx)
		return err
	}))
	return plan
}

// update is "update cluster --yes".
func (s *scene) update(changes ...func(*cluster.Options)) error {
	return s.run(changes, func(ctx context.Context, run *cluster.Run) error {
		plan, err := run.Plan(ctx)
		if err == nil {
			_, err = run.Update(ctx, plan)
		}
		return err
	})
}

func (s *scene) validate() (health *cluster.Health) {
	s.t.Helper()
	s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
		login := func(context.Context) (*openstack.Client, error) { return s.options.Cloud, nil }
		health = must(cluster.Validate(ctx, stored, s.options.Route, login))(s.t)(ctx)
		return nil
	}))
	return health
}

func (s *scene) edit(change func(*spec.Cluster)) {
	s.t.Helper()
	change(s.spec)
	s.ok(s.with(func(ctx context.Context, stored *state.Cluster) error {
		return stored.Replace(ctx, must(s.spec.YAML())(s.t))
	}))
}

func (s *scene) scale(workers int) {
	s.t.Helper()
	s.edit(func(c *spec.Cluster) { c.Groups[1].Count = workers })
}

// backUp returns a function that puts state.json back as it is now.
func (s *scene) backUp() (restore func()) {
	path := filepath.Join(s.folder, clusterName, "state.json")
	text := must(os.ReadFile(path))(s.t)
	return func() { s.ok(os.WriteFile(path, text, 0o600)) }
}

// addPod adds one that runs and is ready.
func (s *scene) addPod(node string, meta metav1.ObjectMeta, volumes ...corev1.Volume) {
	s.t.Helper()
	pods := s.client.CoreV1().Pods(meta.Namespace)
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node, Volumes: volumes, Containers: []corev1.Container{{Name: "main", Image: "none"}}}}
	pod = must(pods.Create(s.t.Context(), pod, metav1.CreateOptions{}))(s.t)
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	must(pods.UpdateStatus(s.t.Context(), pod, metav1.UpdateOptions{}))(s.t)
}

func (s *scene) cordoned() (names []string) {
	nodes, err := s.client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{FieldSelector: "spec.unschedulable=true"})
	if err != nil {
		s.t.Error(err)
		return nil
	}
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	return names
}

func (s *scene) serverID(name string) string {
	s.t.Helper()
	for _, server := range s.cloud.Servers() {
		if server.Name == name {
			return server.ID
		}
	}
	s.t.Fatalf("there is no server %s", name)
	return ""
}

// wantWorkers checks that these workers, and no others, have a server and a Node.
func (s *scene) wantWorkers(numbers ...int) {
	s.t.Helper()
	want := []string{"dev-control-plane-1"}
	for _, number := range numbers {
		want = append(want, fmt.Sprint("dev-nodes-", number))
	}
	var servers, nodes []string
	for _, server := range s.cloud.Servers() {
		servers = append(servers, server.Name)
	}
	slices.Sort(servers)
	for _, node := range must(s.client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{}))(s.t).Items {
		nodes = append(nodes, node.Name)
	}
	if !slices.Equal(servers, want) || !slices.Equal(nodes, want) {
		s.t.Fatalf("want %q, got the servers %q and the Nodes %q", want, servers, nodes)
	}
}

func (s *scene) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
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

func wantWords(t *testing.T, got any, words ...string) {
	t.Helper()
	for _, word := range words {
		if text := fmt.Sprint(got); !strings.Contains(text, word) {
			t.Errorf("want %q in: %s", word, text)
		}
	}
}
