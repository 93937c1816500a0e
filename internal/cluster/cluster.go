// Package cluster builds, updates, validates, restores and deletes a cluster. Package infra makes the cloud's
// resources; this package then has the servers join, and drains and removes them, through the Kubernetes API. Every
// step can be interrupted and repeated.
//
// Start at Run.converge in update.go, which both an update and each step of a rolling update run. The packages quorum
// and rollout hold the decisions that need no I/O.
package cluster

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/graph"
	"cleat/internal/openstack"
)

// Options are the settings of a Run.
type Options struct {
	Route
	Cloud *openstack.Client
	// Login is the operator's. The cluster gets its address of the cloud and its TLS settings, never its credential.
	Login config.Global
	// Credential, if set, is an application credential for the cluster, in place of one that cleat makes.
	// The cluster gets its endpoint overrides too.
	Credential *config.Global
	// InfrastructureOnly keeps the run away from the Kubernetes API.
	InfrastructureOnly bool
	// Wait limits each wait for a server to join or to be Ready, and DrainTime each drain.
	Wait, DrainTime time.Duration
	// Allow says which pods and data may be lost with a server that is removed.
	Allow kube.Allow
	// Report gets the start and the end of each step. It is never called concurrently.
	Report func(graph.Event)

	// cloudTransport, if set, replaces the network for the logins that a run makes. Tests use it for a cloud in memory.
	cloudTransport http.RoundTripper
}

// Run is one command's work on a cluster.
type Run struct {
	Options
	cluster *state.Cluster
	infra   *infra.Provisioner
	secrets *state.Secrets
	kube    *kube.Client
	// login returns the cloud's client. It is a function because a validation logs in only when it needs to.
	login func(context.Context) (*openstack.Client, error)

	// statuses caches the result of serverStatuses, which was read at statusesRead.
	statuses     map[string]string
	statusesRead time.Time
	// newestBackupTaken caches the result of newestBackup, which was read at backupsRead.
	newestBackupTaken, backupsRead time.Time
	// restoring is set while this run founds a control plane from a backup.
	restoring bool
	// silentKubelets holds the Nodes whose kubelets were watched and did not report, so that none is watched twice.
	silentKubelets map[types.UID]bool
	renderedAddons addons.Cache
}

// New returns a Run whose shared waits end with ctx.
func New(ctx context.Context, cluster *state.Cluster, options Options) (*Run, error) {
	provisioner, err := infra.New(ctx, options.Cloud, options.Login.Region, cluster, options.Report)
	if err != nil {
		return nil, err
	}
	return &Run{
		Options:        options,
		cluster:        cluster,
		infra:          provisioner,
		login:          func(context.Context) (*openstack.Client, error) { return options.Cloud, nil },
		silentKubelets: map[types.UID]bool{},
	}, nil
}

// loadSecrets reads the cluster's keys, and fails if its spec is not valid. New does neither, so that a cluster with a
// broken spec or without keys can still be deleted.
func (r *Run) loadSecrets(ctx context.Context) (err error) {
	if r.cluster.SpecErr != nil {
		return r.cluster.SpecErr
	}
	if r.secrets == nil {
		r.secrets, err = r.cluster.Secrets(ctx)
	}
	return err
}

// step makes a change under the cluster's lock, and reports it to the user by name.
func (r *Run) step(ctx context.Context, name string, do func(context.Context) error) error {
	if err := r.cluster.Hold(ctx); err != nil {
		return err
	}
	return r.readOnlyStep(ctx, name, do)
}

// readOnlyStep reports a step that changes nothing, and so needs no lock.
func (r *Run) readOnlyStep(ctx context.Context, name string, do func(context.Context) error) error {
	return graph.Run(ctx, []graph.Task{{Name: name, Run: do}}, 1, r.Report)
}

// changeMachine changes one machine in the stored record.
func (r *Run) changeMachine(ctx context.Context, name string, change func(*state.Machine)) error {
	return r.cluster.Change(ctx, func(record *state.Record) { change(record.Machine(name)) })
}

// advance records that a machine has reached a stage, unless it has come further already.
func (r *Run) advance(ctx context.Context, name string, stage state.Stage) error {
	return r.changeMachine(ctx, name, func(m *state.Machine) {
		if !m.Stage.Reached(stage) {
			m.Stage = stage
		}
	})
}

// machines returns the recorded machines that match.
func (r *Run) machines(match func(state.Machine) bool) (found []state.Machine) {
	for _, m := range r.cluster.Record().Machines {
		if match(m) {
			found = append(found, m)
		}
	}
	return found
}

// serverID returns the ID of a machine's server, or "" if it has none.
func (r *Run) serverID(machine string) string { return infra.ServerID(r.cluster.Record(), machine) }

func namesOf(machines []state.Machine) (names []string) {
	for _, m := range machines {
		names = append(names, m.Name)
	}
	return names
}

func errNotBuilt(cluster *state.Cluster) error {
	return fault.Errorf("cluster %s has not been built, or not to the end", cluster.Name).
		WithFix(`run "cleat update cluster --yes" first`)
}
