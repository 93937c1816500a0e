package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cleat/internal/cluster"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/graph"
	"cleat/internal/localkube"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

const (
	clusterName = "dev"
	system      = metav1.NamespaceSystem
)

// scene is a cluster on the simulator. Its Kubernetes API is a real API server (newScene), or is in memory for tests
// under testing/synctest (newMemoryScene).
type scene struct {
	t       *testing.T
	cloud   *sim.Cloud
	client  kubernetes.Interface
	folder  string
	store   *state.Store
	spec    *spec.Cluster
	options cluster.Options
	// cloudOptions say how the simulator is reached.
	cloudOptions openstack.Options

	// apiDown makes the API fail for cleat, and rolloutsStalled keeps new pods of add-ons from getting available.
	apiDown, rolloutsStalled atomic.Bool
	// evictions counts the requests to evict a pod, and openAtEviction those that came while a Node in leaving was open.
	evictions, openAtEviction atomic.Int32
	leaving                   atomic.Pointer[[]string]

	// These are set only in memory.
	events  *eventLog
	etcd    *memoryEtcd
	servers *guests
	backups *memoryBackups
}

// baseScene has a cloud, an empty state store, and the spec of a cluster with one control plane server.
func baseScene(t *testing.T, workers int, changes []func(*spec.Cluster)) *scene {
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

	s.options = cluster.Options{Wait: time.Minute, DrainTime: time.Minute, Report: func(graph.Event) {}}
	s.store = must(state.Open(s.folder, state.Options{}))(t)
	return s
}

// logIn makes a login the operator's.
func (s *scene) logIn(settings *config.Config) {
	s.t.Helper()
	s.options.Login = settings.Global
	s.options.Cloud = must(openstack.Connect(s.t.Context(), settings, s.cloudOptions))(s.t)
	s.t.Cleanup(s.options.Cloud.Close)
}

func infrastructureOnly(o *cluster.Options) { o.InfrastructureOnly = true }

// join gives each server a Node that is Ready, and has cleat finish the cluster.
func (s *scene) join() *scene {
	s.t.Helper()
	for _, server := range s.cloud.Servers() {
		node := s.newNode(server)
		must(s.client.CoreV1().Nodes().Create(s.t.Context(), node, metav1.CreateOptions{}))(s.t)
	}
	s.ok(s.update())
	return s
}

// newNode returns a server's Node, Ready and initialised. On the control plane it adds the static pods too.
func (s *scene) newNode(server sim.Server) *corev1.Node {
	node := localkube.NewNode(server.Name, "")
	node.Spec = corev1.NodeSpec{ProviderID: "openstack:///" + server.ID}
	if !strings.Contains(server.Name, "control-plane") {
		return node
	}

	node.Labels[kube.ControlPlaneLabel] = ""
	for _, component := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"} {
		s.addPod(server.Name, metav1.ObjectMeta{
			Namespace:   system,
			Name:        component + "-" + server.Name,
			Labels:      map[string]string{"component": component, "tier": "control-plane"},
			Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
		})
	}
	return node
}

func (s *scene) noteEviction() {
	s.evictions.Add(1)
	if leaving := s.leaving.Load(); leaving != nil && !slices.Equal(s.cordoned(), *leaving) {
		s.openAtEviction.Add(1)
	}
}

// with runs one command's work on the stored cluster.
func (s *scene) with(do func(context.Context, *state.Cluster) error) error {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	stored := must(s.store.Load(ctx, clusterName))(s.t)
	err := do(ctx, stored)
	closeErr := stored.Close(ctx)
	return errors.Join(err, closeErr)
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
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: node, Volumes: volumes, Containers: []corev1.Container{{Name: "main", Image: "none"}},
	}}
	pod = must(pods.Create(s.t.Context(), pod, metav1.CreateOptions{}))(s.t)
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	must(pods.UpdateStatus(s.t.Context(), pod, metav1.UpdateOptions{}))(s.t)
}

func (s *scene) cordoned() (names []string) {
	nodes, err := s.client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{})
	if err != nil {
		s.t.Error(err)
		return nil
	}
	for _, node := range nodes.Items {
		if node.Spec.Unschedulable {
			names = append(names, node.Name)
		}
	}
	slices.Sort(names)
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

// wantWorkers checks that the first control plane server and these workers, and no others, have a server and a Node.
func (s *scene) wantWorkers(numbers ...int) {
	s.t.Helper()
	want := []string{"control-plane-1"}
	for _, number := range numbers {
		want = append(want, fmt.Sprint("nodes-", number))
	}
	s.wantServers(want...)
}

// wantServers checks that these machines, and no others, have a server and a Node.
func (s *scene) wantServers(want ...string) {
	s.t.Helper()
	var servers, nodes []string
	for _, server := range s.cloud.Servers() {
		servers = append(servers, short(server.Name))
	}
	for _, node := range must(s.client.CoreV1().Nodes().List(s.t.Context(), metav1.ListOptions{}))(s.t).Items {
		nodes = append(nodes, short(node.Name))
	}

	slices.Sort(servers)
	slices.Sort(nodes)
	if !slices.Equal(servers, want) || !slices.Equal(nodes, want) {
		s.t.Fatalf("want %q, got the servers %q and the Nodes %q", want, servers, nodes)
	}
}

// short returns a machine's name without the cluster's.
func short(name string) string { return strings.TrimPrefix(name, clusterName+"-") }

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
