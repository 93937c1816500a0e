//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cleat/internal/cluster/bootstrap"
)

// fleet stands in for the operating systems of a project's servers, which the lab's hypervisor does not run. It
// acts on each server's user-data as kubeadm would. Each control plane server runs a real etcd member; one real
// API server, with a store of its own, and cleat's real controller serve the whole cluster. test/boot has the
// real kubeadm.
type fleet struct {
	t         *testing.T
	dir       string
	projectID string
	nova      *gophercloud.ServiceClient
	ctx       context.Context
	running   sync.WaitGroup

	// apiReady is closed once api and client are set.
	apiReady chan struct{}
	api      *rest.Config
	client   kubernetes.Interface

	mu       sync.Mutex
	standIns map[string]*standIn
	faults   map[string]bootFault
}

type bootFault int

const (
	bootsWell bootFault = iota
	neverJoins
	neverReady
	// leavesLearner adds its etcd member, and never starts it.
	leavesLearner
	etcdDown
)

// kubeadmSettings is the union of the documents in a server's kubeadm.yaml.
type kubeadmSettings struct {
	Node struct {
		Name      string
		Arguments []struct{ Name, Value string } `yaml:"kubeletExtraArgs"`
	} `yaml:"nodeRegistration"`
	Version   string `yaml:"kubernetesVersion"`
	APIServer struct {
		Names []string `yaml:"certSANs"`
	} `yaml:"apiServer"`
	Discovery struct {
		Token struct{ Token string } `yaml:"bootstrapToken"`
	}
}

// standIn plays the operating system of one server.
type standIn struct {
	*fleet
	kubeadmSettings
	id, name, address, providerID string
	// files are the encrypted files in its user-data, by path.
	files map[string]string
	stop  func()
}

func startFleet(o *operator) *fleet {
	ctx, stop := context.WithCancel(context.Background())
	f := &fleet{
		t: o.t, dir: o.t.TempDir(), projectID: o.projectID, ctx: ctx, apiReady: make(chan struct{}),
		standIns: map[string]*standIn{}, faults: map[string]bootFault{},
		nova: must(openstack.NewComputeV2(o.administrator(), gophercloud.EndpointOpts{}))(o.t),
	}
	f.nova.Microversion = "2.3" // shows an administrator the user-data
	o.t.Cleanup(func() {
		stop()
		f.running.Wait()
	})
	f.addLocalRoute(netip.MustParsePrefix(o.cidr))
	f.running.Go(func() { repeatEach(ctx, 2*time.Second, func() { f.logError(f.followNova()) }) })
	return f
}

// addLocalRoute lets the stand-ins listen on these addresses in the lab's namespace, until the test ends.
func (f *fleet) addLocalRoute(addresses netip.Prefix) {
	route := func(verb string) {
		out, err := exec.Command("ip", "route", verb, "local", addresses.String(), "dev", "lo").CombinedOutput()
		if err != nil {
			f.t.Errorf("%s the route to %s: %v: %s", verb, addresses, err, out)
		}
	}
	route("replace")
	f.running.Go(func() {
		<-f.ctx.Done()
		route("del")
	})
}

func repeatEach(ctx context.Context, pause time.Duration, do func()) {
	wait.Until(do, pause, ctx.Done())
}

// retryStep repeats a step until it works, as a server's agent does. It returns false if the server ends first.
func retryStep(ctx context.Context, step func() error) (worked bool) {
	err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(context.Context) (bool, error) {
		return step() == nil, nil
	})
	return err == nil
}

func (f *fleet) logError(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		f.t.Logf("stand-ins: %v", err)
	}
}

func (f *fleet) setFault(name string, fault bootFault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults[name] = fault
}

func (s *standIn) fault() bootFault {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults[s.name]
}

// where returns the stand-ins of the servers that exist and match, by name.
func (f *fleet) where(match func(*standIn) bool) (found []*standIn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.standIns {
		if match(s) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b *standIn) int { return strings.Compare(a.name, b.name) })
	return found
}

func (f *fleet) servers() ([]servers.Server, error) {
	pages, err := servers.List(f.nova, servers.ListOpts{AllTenants: true, TenantID: f.projectID}).AllPages(f.ctx)
	if err != nil {
		return nil, err
	}
	return servers.ExtractServers(pages)
}

// followNova starts a stand-in for each new ACTIVE server, and stops those of deleted servers.
func (f *fleet) followNova() error {
	all, err := f.servers()
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, s := range f.standIns {
		if !slices.ContainsFunc(all, func(server servers.Server) bool { return server.ID == id }) {
			s.stop()
			delete(f.standIns, id)
		}
	}
	for _, server := range all {
		if server.Status != "ACTIVE" || f.standIns[server.ID] != nil {
			continue
		}
		s, err := f.open(server)
		if err != nil {
			return fmt.Errorf("%s: %w", server.Name, err)
		}
		ctx, stop := context.WithCancel(f.ctx)
		f.standIns[server.ID], s.stop = s, stop
		f.running.Go(func() { f.logError(s.boot(ctx)) })
	}
	return nil
}

// open reads a server's settings from its user-data.
func (f *fleet) open(server servers.Server) (*standIn, error) {
	s := &standIn{fleet: f, id: server.ID}
	userData, err := base64.StdEncoding.DecodeString(*server.Userdata)
	if err == nil {
		s.files, err = bootstrap.Open(userData, server.Metadata[bootstrap.KeyItem])
	}
	for decoder := yaml.NewDecoder(strings.NewReader(s.files[bootstrap.KubeadmConfigPath])); err == nil; {
		err = decoder.Decode(&s.kubeadmSettings)
	}
	if !errors.Is(err, io.EOF) {
		return nil, err
	}
	arguments := map[string]string{}
	for _, argument := range s.Node.Arguments {
		arguments[argument.Name] = argument.Value
	}
	s.name, s.address = s.Node.Name, arguments["node-ip"]
	s.providerID = strings.ReplaceAll(arguments["provider-id"], "SERVER-UUID", server.ID)
	return s, nil
}

func (s *standIn) controlPlane() bool { return s.files[bootstrap.PKIDir+"/ca.key"] != "" }

func (s *standIn) boot(ctx context.Context) error {
	token := s.Discovery.Token.Token
	if token == "" {
		if err := s.initCluster(); err != nil {
			return err
		}
	}
	select {
	case <-s.apiReady:
	case <-ctx.Done():
		return nil
	}

	mayJoin := func() error {
		if s.fault() == neverJoins {
			return errors.New("it is broken")
		}
		return s.tryToken(ctx, token)
	}
	if token != "" {
		accepted := retryStep(ctx, mayJoin)
		if !accepted {
			return nil
		}
	}
	if s.controlPlane() {
		joined := s.joinEtcd(ctx, mayJoin)
		if !joined {
			return nil
		}
	}
	return s.runKubelet(ctx)
}

// tryToken fails unless the API server accepts a bootstrap token.
func (f *fleet) tryToken(ctx context.Context, token string) error {
	config := rest.AnonymousClientConfig(f.api)
	config.BearerToken = token
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	return client.CoreV1().RESTClient().Get().AbsPath("/api").Do(ctx).Error()
}
