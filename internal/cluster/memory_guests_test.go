package cluster_test

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/sim"
	"cleat/internal/sleep"
)

// stageTime is how long a guest takes to boot, then to join, and then to get Ready.
const stageTime = 5 * time.Second

// defect is what keeps a server from working.
type defect int

const (
	noDefect defect = iota
	neverJoins
	// stopsAsLearner ends a control plane join after its etcd member was added.
	stopsAsLearner
	neverReady
)

// guests does what the operating systems of a scene's servers would. Each guest knows only its user-data and metadata.
type guests struct {
	scene   *scene
	running sync.WaitGroup
	// hasOwnPodNetwork stands for one that the operator has installed.
	hasOwnPodNetwork atomic.Bool

	mu sync.Mutex
	// names holds the name of each server that has started, by its ID.
	names   map[string]string
	defects map[string]defect
	// mostServers is the largest number of servers that have existed at one time.
	mostServers int
}

func startGuests(s *scene) *guests {
	g := &guests{scene: s, names: map[string]string{}, defects: map[string]defect{}}
	g.running.Go(func() { wait.UntilWithContext(s.t.Context(), g.startNewServers, time.Second) })
	s.t.Cleanup(g.running.Wait)
	return g
}

// setDefect gives a defect to a server that has yet to boot.
func (g *guests) setDefect(name string, d defect) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.defects[name] = d
}

func (g *guests) defectOf(name string) defect {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.defects[name]
}

func (g *guests) wantAtMost(servers int) {
	g.scene.t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.mostServers > servers {
		g.scene.t.Errorf("there were %d servers at one time, want at most %d", g.mostServers, servers)
	}
}

func (g *guests) startNewServers(ctx context.Context) {
	servers := g.scene.cloud.Servers()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mostServers = max(g.mostServers, len(servers))
	for _, server := range servers {
		if server.Status == "ACTIVE" && g.names[server.ID] == "" {
			g.names[server.ID] = server.Name
			g.running.Go(func() { g.boot(ctx, server) })
		}
	}
}

// noteDeletion fails the test if a server is deleted while it is still a part of the cluster.
func (g *guests) noteDeletion(id string) {
	g.mu.Lock()
	name := g.names[id]
	g.mu.Unlock()

	s := g.scene
	_, err := s.client.CoreV1().Nodes().Get(s.t.Context(), name, metav1.GetOptions{})
	hasNode, isMember := err == nil, slices.Contains(s.etcd.names(), short(name))
	if hasNode || isMember {
		s.t.Errorf("server %s is deleted; it has a Node: %t; it is in etcd: %t", name, hasNode, isMember)
	}
	s.events.add("delete server %s", name)
}

// noteAction follows a request to Nova to stop, start or reboot a server. Tests stop only a whole control plane.
func (g *guests) noteAction(id, body string) {
	g.mu.Lock()
	server := sim.Server{ID: id, Name: g.names[id]}
	g.mu.Unlock()

	s := g.scene
	switch {
	case strings.Contains(body, "os-stop"):
		s.apiDown.Store(true)
		s.events.add("stop %s", server.Name)
	case strings.Contains(body, "os-start"):
		s.apiDown.Store(false)
	case strings.Contains(body, "reboot"):
		s.events.add("reboot %s", server.Name)
		must(s.client.CoreV1().Nodes().Create(s.t.Context(), s.newNode(server), metav1.CreateOptions{}))(s.t)
	}
}

// kubeadmConfig is the part of kubeadm's first document that decides what a guest does.
type kubeadmConfig struct {
	Kind      string
	Discovery struct {
		BootstrapToken struct{ Token string } `yaml:"bootstrapToken"`
	}
	ControlPlane *struct{} `yaml:"controlPlane"`
}

// boot runs one guest until its Node is Ready.
func (g *guests) boot(ctx context.Context, server sim.Server) {
	s := g.scene
	files := must(bootstrap.Open(server.UserData, server.Metadata[bootstrap.KeyItem]))(s.t)
	var config kubeadmConfig
	s.ok(yaml.Unmarshal([]byte(files[bootstrap.KubeadmConfigPath]), &config))
	if err := sleep.For(ctx, stageTime); err != nil || g.defectOf(server.Name) == neverJoins {
		return
	}

	joined := true
	switch {
	case strings.Contains(files["/var/lib/cleat/secret/settings.json"], `"restore"`):
		joined = g.restore(ctx, server)
	case config.Kind == "InitConfiguration":
		g.kubeadmInit(ctx, server)
	default:
		joined = g.kubeadmJoin(ctx, server, config)
	}
	if !joined {
		return
	}

	node := s.newNode(server)
	node.Status.Conditions[0].Status, node.Status.Conditions[0].Message = corev1.ConditionFalse, "NetworkPluginNotReady"
	s.events.add("%s has a Node", server.Name)
	must(s.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}))(s.t)
	if g.defectOf(server.Name) != neverReady {
		g.getReady(ctx, server.Name)
	}
}

func (g *guests) kubeadmInit(ctx context.Context, server sim.Server) {
	s := g.scene
	s.events.add("kubeadm init on %s", server.Name)
	s.etcd.add(server.Name, netip.MustParseAddr(server.FixedIPs[0]))
	must(s.client.CoreV1().ConfigMaps(system).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"},
		Data:       map[string]string{"ClusterConfiguration": "kind: ClusterConfiguration"},
	}, metav1.CreateOptions{}))(s.t)
	s.apiDown.Store(false)
}

func (g *guests) restore(ctx context.Context, server sim.Server) (restored bool) {
	s := g.scene
	if !s.backups.restoreOn(ctx, server) {
		return false
	}
	s.etcd.add(server.Name, netip.MustParseAddr(server.FixedIPs[0]))
	s.apiDown.Store(false)
	return true
}

// kubeadmJoin waits until the cluster knows the server's token, and then joins.
func (g *guests) kubeadmJoin(ctx context.Context, server sim.Server, config kubeadmConfig) (joined bool) {
	s := g.scene
	id, secret, _ := strings.Cut(config.Discovery.BootstrapToken.Token, ".")
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		token, err := s.client.CoreV1().Secrets(system).Get(ctx, "bootstrap-token-"+id, metav1.GetOptions{})
		return err == nil && string(token.Data["token-secret"]) == secret, nil
	})
	if err != nil {
		return false
	}

	isControlPlane := config.ControlPlane != nil
	if isControlPlane {
		s.etcd.add(server.Name, netip.MustParseAddr(server.FixedIPs[0]))
	}
	if err := sleep.For(ctx, stageTime); err != nil || g.defectOf(server.Name) == stopsAsLearner {
		return false
	}
	if isControlPlane {
		s.etcd.promote(server.Name)
	}
	return true
}

// getReady makes a Node Ready, for which it needs the pod network.
func (g *guests) getReady(ctx context.Context, name string) {
	s := g.scene
	err := wait.PollUntilContextCancel(ctx, stageTime, false, func(ctx context.Context) (bool, error) {
		_, err := s.client.AppsV1().DaemonSets(system).Get(ctx, "flannel", metav1.GetOptions{})
		return err == nil || g.hasOwnPodNetwork.Load(), nil
	})
	if err != nil {
		return
	}

	s.events.add("%s is Ready", name)
	patch := []byte(`{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
	must(s.client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))(s.t)
}
