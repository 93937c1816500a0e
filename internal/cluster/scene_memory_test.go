package cluster_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/config"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// newMemoryScene is newScene without a network, for a test under testing/synctest.
func newMemoryScene(t *testing.T, workers int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := baseScene(t, workers, changes)
	s.cloudOptions.Transport = s.cloud
	path := simtest.ConfigFile(t, s.cloud.CloudConf(sim.BaseURL))
	s.logIn(must(config.Load(config.Source{Path: path}))(t))
	s.createWithSharedKeys()

	objects := fake.NewClientset()
	s.client, s.events = objects, &eventLog{}
	s.etcd = &memoryEtcd{t: t, events: s.events}
	api := &memoryAPI{objects: objects, events: s.events}
	s.backups = &memoryBackups{scene: s, folder: t.TempDir(), received: make(chan []byte, 1)}
	transport := inProcess{handler: s.backups.inFrontOf(s.inFrontOf(api))}
	settings := &rest.Config{Host: "https://api.invalid", Transport: transport, QPS: -1}
	client := must(kubernetes.NewForConfig(settings))(t)
	s.options.RunInMemory(s.cloud, &kube.Client{Interface: client, Config: settings, Etcd: s.etcd})

	s.ok(s.update(infrastructureOnly))
	return s
}

// newBootingCluster is a scene in memory whose servers boot and join by themselves, once cleat lets them.
func newBootingCluster(t *testing.T, controlPlanes, workers int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := newMemoryScene(t, workers, append(changes, func(c *spec.Cluster) { c.Groups[0].Count = controlPlanes })...)
	s.apiDown.Store(true) // until the first server has run kubeadm init
	s.servers = startGuests(s)
	s.cloud.SetHook(s.watchCloud)
	return s
}

// newRunningCluster is a newBootingCluster that has been built to the end, and whose log of events is empty again.
func newRunningCluster(t *testing.T, controlPlanes, workers int, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := newBootingCluster(t, controlPlanes, workers, changes...)
	s.ok(s.update())
	s.events.clear()
	return s
}

// watchCloud logs the writes to the cloud whose order matters.
func (s *scene) watchCloud(r sim.Request) sim.Fault {
	_, id, isServer := strings.Cut(r.Path, "/servers/")
	switch {
	case simtest.Match(sim.Octavia, http.MethodPost, "/members")(r):
		s.events.add("add a member to the API's load balancer")
	case simtest.Match(sim.Octavia, http.MethodDelete, "/members/")(r):
		s.events.add("delete a member of the API's load balancer")
	case r.Service == sim.Nova && r.Method == http.MethodDelete && isServer && !strings.Contains(id, "/"):
		s.servers.noteDeletion(id)
	case r.Service == sim.Nova && isServer && strings.HasSuffix(id, "/action"):
		s.servers.noteAction(strings.TrimSuffix(id, "/action"), r.Body)
	}
	return sim.Fault{}
}

// sharedState holds the files of one new cluster, since making an RSA key for each scene is slow.
var sharedState struct {
	sync.Mutex
	files map[string][]byte
}

func (s *scene) createWithSharedKeys() {
	sharedState.Lock()
	defer sharedState.Unlock()
	folder, text := filepath.Join(s.folder, clusterName), must(s.spec.YAML())(s.t)

	if sharedState.files == nil {
		s.ok(s.store.Create(s.t.Context(), text))
		sharedState.files = map[string][]byte{}
		for _, entry := range must(os.ReadDir(folder))(s.t) {
			sharedState.files[entry.Name()] = must(os.ReadFile(filepath.Join(folder, entry.Name())))(s.t)
		}
	}

	sharedState.files["cluster.yaml"] = text
	s.ok(os.MkdirAll(folder, 0o700))
	for name, content := range sharedState.files {
		s.ok(os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
}

// eventLog holds what has happened to a cluster in memory, in order. It names machines without the cluster's name.
type eventLog struct {
	mu     sync.Mutex
	events []string
	// listener, if set, hears of each event.
	listener func(event string)
}

func (l *eventLog) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	event := strings.ReplaceAll(fmt.Sprintf(format, args...), clusterName+"-", "")
	l.events = append(l.events, event)
	if l.listener != nil {
		l.listener(event)
	}
}

func (l *eventLog) listen(listener func(event string)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listener = listener
}

func (l *eventLog) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = nil
}

// with returns the events that contain a text.
func (l *eventLog) with(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.events), func(event string) bool { return !strings.Contains(event, text) })
}

func (l *eventLog) wantExactly(t *testing.T, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, l.with("")); diff != "" {
		t.Errorf("the events (-want +got):\n%s", diff)
	}
}

// wantInOrder checks that each of these events has happened, and for the first time in this order.
func (l *eventLog) wantInOrder(t *testing.T, want ...string) {
	t.Helper()
	all := l.with("")
	var got []string
	for _, event := range all {
		if slices.Contains(want, event) && !slices.Contains(got, event) {
			got = append(got, event)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the order (-want +got):\n%s\nin:\n%s", diff, strings.Join(all, "\n"))
	}
}

// wantNone checks that no event contains any of these texts.
func (l *eventLog) wantNone(t *testing.T, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if events := l.with(text); len(events) > 0 {
			t.Errorf("these must not happen: %q", events)
		}
	}
}
