// Package cluster is the life of a cluster: it has infra build the cloud's side, then lets the servers in one by one
// through the Kubernetes API, and takes them out again. Every step can be cut short and repeated.
package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/graph"
	"cleat/internal/openstack"
)

// Route says how the Kubernetes API is reached from this machine.
type Route struct {
	// APIServer, if set, is the URL to use, as for a tunnel.
	APIServer string
	// Internal chooses the address on the cluster's subnet.
	Internal bool
	Proxy    func(*http.Request) (*url.URL, error)
}

// URL returns "" for a cluster that has no address yet.
func (route Route) URL(layout state.Layout) string {
	address := layout.PublicAddress
	if layout.VIP.IsValid() && (route.Internal || !address.IsValid()) {
		address = layout.VIP
	}
	if route.APIServer != "" || !address.IsValid() {
		return route.APIServer
	}
	return "https://" + netip.AddrPortFrom(address, infra.APIPort).String()
}

// Options are the surroundings of a Run.
type Options struct {
	Route
	Cloud *openstack.Client
	// Login is the operator's. Only how it reaches the cloud is passed on to the cluster.
	Login config.Global
	// Credential, if set, is an application credential for the cluster, in place of one that cleat makes.
	// The cluster gets its endpoint overrides too.
	Credential *config.Global
	// InfrastructureOnly keeps the run away from the Kubernetes API.
	InfrastructureOnly bool
	// Wait limits each wait for a server to join or to be Ready, and DrainTime each drain.
	Wait, DrainTime time.Duration
	// Allow says what may end with a server that leaves.
	Allow kube.Allow
	// Report is never called concurrently.
	Report func(graph.Event)
}

// Run is one command's work on a cluster.
type Run struct {
	Options
	cluster *state.Cluster
	infra   *infra.Provisioner
	secrets *state.Secrets
	kube    *kube.Client
	// login gives the cloud, which a validation has not logged in to at its start.
	login func(context.Context) (*openstack.Client, error)

	// statuses is what serverStatuses found at statusesRead.
	statuses     map[string]string
	statusesRead time.Time
	// silent holds the Nodes whose kubelets were watched, and did not report.
	silent map[types.UID]bool
}

// New returns a Run whose shared waits end with ctx.
func New(ctx context.Context, cluster *state.Cluster, options Options) (*Run, error) {
	provisioner, err := infra.New(ctx, options.Cloud, options.Login.Region, cluster, options.Report)
	login := func(context.Context) (*openstack.Client, error) { return options.Cloud, nil }
	return &Run{Options: options, cluster: cluster, infra: provisioner, login: login, silent: map[types.UID]bool{}}, err
}

// unlock reads what only a build needs, so that a delete works with a broken spec.
func (r *Run) unlock(ctx context.Context) (err error) {
	if r.cluster.SpecErr != nil || r.secrets != nil {
		return r.cluster.SpecErr
	}
	r.secrets, err = r.cluster.Secrets(ctx)
	return err
}

// connect makes new connections, which go to the API servers that the load balancer has now.
func (r *Run) connect() (err error) {
	r.kube, err = kube.Connect(r.URL(r.cluster.Record().Layout), r.secrets.PKI, r.Proxy)
	return err
}

// step does something that people should see, under the cluster's lock.
func (r *Run) step(ctx context.Context, name string, do func(context.Context) error) error {
	if err := r.cluster.Hold(ctx); err != nil {
		return err
	}
	return r.watch(ctx, name, do)
}

// watch is step for what only reads.
func (r *Run) watch(ctx context.Context, name string, do func(context.Context) error) error {
	return graph.Run(ctx, []graph.Task{{Name: name, Run: do}}, 1, r.Report)
}

func (r *Run) change(ctx context.Context, name string, change func(*state.Machine)) error {
	return r.cluster.Change(ctx, func(record *state.Record) { change(record.Machine(name)) })
}

func (r *Run) advance(ctx context.Context, name string, stage state.Stage) error {
	return r.change(ctx, name, func(m *state.Machine) {
		if !m.Stage.Reached(stage) {
			m.Stage = stage
		}
	})
}

// machines returns those of the record that match.
func (r *Run) machines(match func(state.Machine) bool) (found []state.Machine) {
	for _, m := range r.cluster.Record().Machines {
		if match(m) {
			found = append(found, m)
		}
	}
	return found
}

// Export adds the cluster to a kubeconfig. It contacts neither the cloud nor the cluster.
func Export(ctx context.Context, cluster *state.Cluster, route Route, path string, access kube.Access) (name, file string, err error) {
	record := cluster.Record()
	if access.Server = route.URL(record.Layout); access.Server == "" {
		return "", "", errNotBuilt(cluster)
	}
	secrets, err := cluster.Secrets(ctx)
	if err != nil {
		return "", "", err
	}
	access.Name, access.Mark, access.Keys = cluster.Name, cluster.Mark(), secrets.PKI
	access.Tunnelled = route.APIServer != "" || record.Layout.Readdressed
	return kube.Export(path, access)
}

func errNotBuilt(cluster *state.Cluster) error {
	return fmt.Errorf("cluster %s has not been built, or not to the end: run \"cleat update cluster --yes\" first", cluster.Name)
}
