package infra

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/graph"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const (
	testName = "dev.k8s.local"
	testKey  = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBgcGE7fUB0zv0wbrfnBSWtrDoTmzMPYAmSVRK5GJ2sA test"
)

func testSpec() *spec.Cluster {
	return &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: testName, KubernetesVersion: "1.34.3",
		CleatImage: "example.com/cleat:1",
		Image:      "ubuntu-24.04", Zones: []string{"az1", "az2", "az3"},
		Groups: []spec.Group{
			{
				Name: "control-plane", Role: spec.ControlPlane, Count: 3, Flavor: "m1.medium",
			}, {Name: "nodes", Role: spec.Worker, Count: 3, Flavor: "m1.small"},
		},
	}
}

func small(c *spec.Cluster) { c.Groups[0].Count, c.Groups[1].Count = 1, 1 }

// scene is a cluster on a simulated cloud, with its state in that cloud's Swift. Each call is a run of its own.
type scene struct {
	t         testing.TB
	cloud     *sim.Cloud
	settings  *config.Config
	transport http.RoundTripper
	store     string
	spec      *spec.Cluster
	// before is what the project held before the cluster was built.
	before []sim.Resource
	events []graph.Event
}

// play runs a test in a bubble, where waiting costs nothing.
func play(t *testing.T, options sim.Options, test func(*testing.T, *scene), changes ...func(*spec.Cluster)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, newScene(t, sim.New(options), "swift://clusters", changes...).createWithSharedKeys())
	})
}

func newScene(t testing.TB, cloud *sim.Cloud, store string, changes ...func(*spec.Cluster)) *scene {
	t.Helper()
	s := &scene{t: t, cloud: cloud, transport: cloud, store: store, spec: testSpec()}
	var err error
	s.settings, err = config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))})
	s.ok(err)
	for _, change := range changes {
		change(s.spec)
	}
	return s
}

// create gives the scene a plain state, which tests can read and which costs no scrypt. Swift takes no new one, so
// it is made in a folder and copied.
func (s *scene) create() *scene {
	if strings.HasPrefix(s.store, "swift://") {
		return s.upload(s.createIn(s.t.TempDir()))
	}
	s.createIn(s.store)
	s.baseline()
	return s
}

// createIn makes a new state in a folder, and returns its files.
func (s *scene) createIn(root string) map[string][]byte {
	store, err := state.Open(root, state.Options{})
	s.ok(err)
	s.ok(store.Create(s.t.Context(), s.text()))

	entries, err := os.ReadDir(filepath.Join(root, s.spec.Name))
	s.ok(err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(root, s.spec.Name, entry.Name()))
		s.ok(err)
	}
	return files
}

// newState holds the files of one new cluster, since making keys for each of hundreds of scenes is slow.
var newState sync.Map

func (s *scene) createWithSharedKeys() *scene {
	files, made := newState.Load(s.spec.Name)
	if !made {
		files, _ = newState.LoadOrStore(s.spec.Name, s.createIn(s.t.TempDir()))
	}
	return s.upload(files.(map[string][]byte))
}

func (s *scene) upload(files map[string][]byte) *scene {
	account, place := "/v1/AUTH_"+s.cloud.Seed().ProjectID+"/", strings.TrimPrefix(s.store, "swift://")
	container, _, _ := strings.Cut(place, "/")
	simtest.ByHand(s.t, s.cloud, sim.Swift, http.MethodPut, account+container, "")
	for name, content := range files {
		if strings.HasSuffix(name, ".yaml") {
			content = s.text()
		}
		simtest.ByHand(s.t, s.cloud, sim.Swift, http.MethodPut, account+place+"/"+s.spec.Name+"/"+name, string(content))
	}
	s.baseline()
	return s
}

func (s *scene) baseline() { s.before = s.cloud.Resources("") }

func (s *scene) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) text() []byte {
	text, err := s.spec.YAML()
	s.ok(err)
	return text
}

func (s *scene) withStore(ctx context.Context, do func(context.Context, *state.Store, *openstack.Client) error) error {
	cloud, err := openstack.Connect(ctx, s.settings, openstack.Options{Transport: s.transport})
	if err != nil {
		return err
	}
	defer cloud.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	store, err := state.Open(s.store, state.Options{
		Cloud: func(context.Context) (*openstack.Client, error) { return cloud, nil },
	})
	s.ok(err)
	return do(ctx, store, cloud)
}

func (s *scene) with(ctx context.Context, do func(context.Context, *Provisioner) error) error {
	return s.withStore(ctx, func(ctx context.Context, store *state.Store, cloud *openstack.Client) error {
		cluster, err := store.LoadToDelete(ctx, s.spec.Name, "") // Load, and a record that is marked as lost
		if err != nil {
			return err
		}
		p, err := New(ctx, cloud, s.settings.Global.Region, cluster, func(e graph.Event) { s.events = append(s.events, e) })
		if err == nil {
			err = do(ctx, p)
		}
		return errors.Join(err, cluster.Close(ctx))
	})
}

func (s *scene) tryEdit(change func(*spec.Cluster)) error {
	change(s.spec)
	return s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		return p.cluster.Replace(ctx, s.text())
	})
}

func (s *scene) edit(change func(*spec.Cluster)) {
	s.t.Helper()
	s.ok(s.tryEdit(change))
}

func (s *scene) record() (record *state.Record) {
	s.ok(s.with(s.t.Context(), func(_ context.Context, p *Provisioner) error { record = p.cluster.Record(); return nil }))
	return record
}

// serve notes what the layer above would, once every server has a Node that is Ready.
func (s *scene) serve() {
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) error {
		return p.cluster.Change(ctx, func(r *state.Record) {
			r.Initialised = true
			for i := range r.Machines {
				r.Machines[i].Stage = state.Serving
			}
		})
	}))
}

func planBuild(ctx context.Context, p *Provisioner, replace string) (*Plan, Request, error) {
	secrets, err := p.cluster.Secrets(ctx)
	if err != nil {
		return nil, Request{}, err
	}
	request := Request{Secrets: secrets, Replace: strings.Fields(replace)}
	plan, err := p.PlanBuild(ctx, request)
	return plan, request, err
}

// plan also checks that planning writes nothing.
func (s *scene) plan() (plan *Plan) {
	s.t.Helper()
	s.cloud.ResetRequests()
	s.ok(s.with(s.t.Context(), func(ctx context.Context, p *Provisioner) (err error) {
		plan, _, err = planBuild(ctx, p, "")
		return err
	}))
	s.wantNoWrites("a plan")
	return plan
}

func (s *scene) tryUpdate(ctx context.Context, replace string) error {
	return s.with(ctx, func(ctx context.Context, p *Provisioner) error {
		plan, request, err := planBuild(ctx, p, replace)
		if err == nil {
			_, err = p.Build(ctx, plan, request)
		}
		return err
	})
}

// update builds the cluster, and checks that a second update writes nothing.
func (s *scene) update() {
	s.t.Helper()
	s.ok(s.tryUpdate(s.t.Context(), ""))
	s.cloud.ResetRequests()
	s.ok(s.tryUpdate(s.t.Context(), ""))
	s.wantNoWrites("a second update")
}

// fail runs an update that must fail with these words, and returns how long it took.
func (s *scene) fail(words ...string) time.Duration {
	s.t.Helper()
	start := time.Now()
	wantWords(s.t, s.tryUpdate(s.t.Context(), ""), words...)
	return time.Since(start)
}

func (s *scene) wantNoWrites(what string) {
	s.t.Helper()
	if writes := s.cloud.Requests().Writes(); len(writes) > 0 {
		s.t.Errorf("%s wrote:\n%s", what, writes)
	}
}

// PlanDelete is Teardown.Plan without the Kubernetes API.
func (p *Provisioner) PlanDelete(ctx context.Context, withVolumes bool) (*Plan, error) {
	return (&Teardown{Provisioner: p, Volumes: withVolumes}).Plan(ctx)
}

// Destroy is Teardown.Run without the Kubernetes API.
func (p *Provisioner) Destroy(ctx context.Context, plan *Plan, withVolumes bool) (*Plan, error) {
	return (&Teardown{Provisioner: p, Volumes: withVolumes}).Run(ctx, plan)
}

func (s *scene) tryDelete(ctx context.Context, volumes bool) (left *Plan, err error) {
	err = s.with(ctx, func(ctx context.Context, p *Provisioner) error {
		plan, err := p.PlanDelete(ctx, volumes)
		if err == nil {
			left, err = p.Destroy(ctx, plan, volumes)
		}
		return err
	})
	return left, err
}

// delete checks that the project is then as it was.
func (s *scene) delete() {
	s.t.Helper()
	_, err := s.tryDelete(s.t.Context(), false)
	s.ok(err)
	same(s.t, "the project after the delete", s.cloud.Resources(""), s.before)
}

// resourceCounts counts what the cluster has added to the project, by kind.
func (s *scene) resourceCounts() map[string]int {
	counts := map[string]int{}
	for _, r := range s.cloud.Resources("") {
		if !slices.Contains(s.before, r) {
			counts[r.Kind]++
		}
	}
	return counts
}

func (s *scene) server(name string) sim.Server {
	s.t.Helper()
	server, found := find(s.cloud.Servers(), func(server sim.Server) bool { return server.Name == name })
	if !found {
		s.t.Fatalf("there is no server %s", name)
	}
	return server
}

func (s *scene) serverNames() (names []string) {
	for _, server := range s.cloud.Servers() {
		names = append(names, server.Name)
	}
	return slices.Sorted(slices.Values(names))
}

// rules lists the ingress rules from ranges of one of the cluster's security groups.
func (s *scene) rules(suffix string) (rules []string) {
	for _, group := range s.cloud.SecurityGroups() {
		for _, r := range group.Rules {
			if strings.HasSuffix(group.Name, suffix) && r.Direction == "ingress" && r.RemoteGroupID == "" {
				rules = append(rules, strings.TrimSpace(fmt.Sprintf("%s %d-%d %s", r.Protocol, r.PortRangeMin, r.PortRangeMax,
					r.RemoteIPPrefix)))
			}
		}
	}
	return slices.Sorted(slices.Values(rules))
}

// once is a hook that runs a function before the first matching request.
func once(match func(sim.Request) bool, do func()) sim.Hook {
	do = sync.OnceFunc(do)
	return func(r sim.Request) sim.Fault {
		if match(r) {
			do()
		}
		return sim.Fault{}
	}
}

func lines(changes []Change) (text []string) {
	for _, c := range changes {
		text = append(text, c.Action+" "+c.Kind+" "+c.Name)
	}
	return text
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantWords(t testing.TB, got any, words ...string) {
	t.Helper()
	for _, word := range words {
		if text := fmt.Sprint(got); !strings.Contains(text, word) {
			t.Errorf("want %q in: %s", word, text)
		}
	}
}
