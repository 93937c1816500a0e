//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"cleat/internal/cluster/spec"
)

// statePath is the path of a file of a cluster whose state is in a folder.
func (o *operator) statePath(file string) string {
	return filepath.Join(o.store, provisionedName, file)
}

// backUpState returns the function that restores state.json as it is now.
func (o *operator) backUpState() (restore func()) {
	o.t.Helper()
	backup := must(os.ReadFile(o.statePath("state.json")))(o.t)
	return func() {
		o.t.Helper()
		if err := os.WriteFile(o.statePath("state.json"), backup, 0o600); err != nil {
			o.t.Fatal(err)
		}
	}
}

// serverNamed returns the ID of the first server with a name.
func (o *operator) serverNamed(name string) string {
	o.t.Helper()
	all := o.list(o.nova, "servers", "servers")
	i := slices.IndexFunc(all, func(s listed) bool { return s.Name == name })
	if i < 0 {
		o.t.Fatalf("there is no server %s", name)
	}
	return all[i].ID
}

func TestARestoredStateCostsNoReadyWorker(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	f := startFleet(o)
	o.create("--node-count 1")
	o.run(buildInfrastructure)
	restoreFromBeforeTheJoin := o.backUpState()
	o.run(updateCluster)
	o.run("export kubeconfig --admin")
	restoreFromBeforeTheScaleUp := o.backUpState()
	o.change(func(c *spec.Cluster) { c.Groups[1].Count = 2 })
	o.run(updateCluster)
	built := o.resources()

	restoreFromBeforeTheScaleUp()
	o.run(updateCluster)
	wantEqual(t, "the project after a state from before the scale-up", built, o.resources())

	restoreFromBeforeTheJoin()
	o.change(func(c *spec.Cluster) { c.Groups[1].Labels = map[string]string{"tier": "web"} })
	o.run(updateCluster)
	wantEqual(t, "the project after a state from before the join", built, o.resources())
	o.wantMachines(f, "1", "1 2")

	restoreFromBeforeTheScaleUp()
	o.run(rollCluster + " --instance-group nodes")
	o.wantMachines(f, "1", "3 4")
	rolled := o.resources()
	restoreFromBeforeTheScaleUp()
	o.run(updateCluster)
	wantEqual(t, "the project after a state from before the rolling update", rolled, o.resources())
	o.wantMachines(f, "1", "3 4")
	o.deleteCluster()
}

func TestAStateFromBeforeTheBuildOrNoneStillDeletesTheCluster(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	o.create("--node-count 1")
	restoreFromBeforeTheBuild := o.backUpState()
	o.run(buildInfrastructure)
	built := o.resources()

	restoreFromBeforeTheBuild()
	o.run(buildInfrastructure)
	wantEqual(t, "the project after a state from before the build", built, o.resources())
	o.wantNoWrites(buildInfrastructure)

	// With these files gone, only the servers' metadata has the cluster's ID.
	id := must(servers.Get(t.Context(), o.nova, o.serverNamed("dev-nodes-1")).Extract())(t).Metadata["cleat.v1.cluster"]
	for _, file := range []string{"state.json", "identity", "secrets"} {
		if err := os.Remove(o.statePath(file)); err != nil {
			t.Fatal(err)
		}
	}
	o.fails("delete cluster --yes", id, "--cluster-id")
	wantEqual(t, "the project after a delete by name alone", built, o.resources())
	o.run("delete cluster --yes --cluster-id " + id)
	wantEqual(t, "the project after the delete", o.before, o.resources())
}

func TestAServerThatNovaDeniesIsNeitherForgottenNorReplaced(t *testing.T) {
	t.Parallel()
	o, proxy := newOperatorBehindProxy(t, "")
	o.create("--api-loadbalancer-type none --node-count 1")
	o.run(buildInfrastructure)
	built, worker := o.resources(), o.serverNamed("dev-nodes-1")

	proxy.setRule(func(r *http.Request) proxyFault {
		if !strings.Contains(r.URL.Path, "/servers") {
			return proxyFault{}
		}
		return proxyFault{deny: strings.Contains(r.URL.Path, worker), omit: []string{worker}}
	})
	o.fails(buildInfrastructure, worker, "Neutron still has its port")
	proxy.setRule(nil)

	o.wantNoWrites(buildInfrastructure)
	wantEqual(t, "the project", built, o.resources())
	o.deleteCluster()
}
