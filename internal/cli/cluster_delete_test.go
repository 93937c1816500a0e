package cli

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const smallInStore = " --name dev.k8s.local --state store"

// createSmallCluster saves the spec of two servers, for a new simulated cloud, in a store.
func (sh *terminal) createSmallCluster(store string) *sim.Cloud {
	cloud := sim.New(sim.Options{})
	conf := sh.connect(cloud)
	sh.expect(exitOK, createDev+"--state "+store+" --node-count 1 --api-loadbalancer-type none --cloud-config "+conf)
	return cloud
}

type runOutcome struct {
	Applied                bool
	Problems, Done, Failed []string
	Kept                   []struct{ ID string }
}

// failedOutcome runs a command line that must fail with a problem in its JSON, and returns that.
func (sh *terminal) failedOutcome(line string) (outcome runOutcome) {
	sh.t.Helper()
	out := sh.expect(exitFailed, line+" -o json"+smallInStore)
	if err := json.Unmarshal([]byte(out), &outcome); err != nil || outcome.Applied || len(outcome.Problems) == 0 {
		sh.t.Fatalf("want a report with a problem: %v in %s", err, out)
	}
	return outcome
}

func TestAFailedRunReportsItsProblemAndWhatWasDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		cloud := sh.createSmallCluster("store")
		const build = "update cluster --yes --wait-for infrastructure"
		cloud.SetHook(simtest.Always(simtest.Match(sim.Nova, http.MethodPost, "/servers"), sim.Fault{
			Status: http.StatusBadRequest,
			Header: http.Header{"Content-Type": {"application/json"}},
			Body:   `{"badRequest": {"message": "Not today."}}`,
		}))

		update := sh.failedOutcome(build)
		isNetwork := func(task string) bool { return strings.HasPrefix(task, "create network") }
		madeNetwork := slices.ContainsFunc(update.Done, isNetwork)
		serverFailed := slices.Contains(update.Failed, "create server dev-nodes-1")
		if !strings.Contains(update.Problems[0], "Not today") || !madeNetwork || !serverFailed {
			t.Errorf("the update reports %+v", update)
		}

		out := sh.expect(exitFailed, build+smallInStore)
		if !strings.Contains(out, "FAILED  create server dev-nodes-1") {
			t.Errorf("the update prints %s", out)
		}
		cloud.SetHook(nil)
		sh.expect(exitOK, build+smallInStore)

		networkID := cloud.Port(cloud.Servers()[0].PortIDs[0]).NetworkID
		port := cloud.AddPort(sim.PortSpec{Name: "bastion", NetworkID: networkID})
		deletion := sh.failedOutcome("delete cluster --yes")
		portKept := slices.ContainsFunc(deletion.Kept, func(kept struct{ ID string }) bool { return kept.ID == port.ID })
		serverDeleted := slices.Contains(deletion.Done, "delete server dev-nodes-1")
		if !strings.Contains(deletion.Problems[0], port.ID) || !serverDeleted || !portKept {
			t.Errorf("the delete reports %+v", deletion)
		}

		cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/routers"), sim.Fault{Status: http.StatusForbidden}))
		sh.failedOutcome("delete cluster --yes") // even one that cannot plan
	})
}

func TestUnregisterNamesWhatGoesOnRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		cloud := sh.createSmallCluster("store")
		sh.expect(exitOK, "update cluster --yes --wait-for infrastructure"+smallInStore)

		out := sh.expect(exitOK, "delete cluster --unregister --yes"+smallInStore)
		_, result, _ := strings.Cut(out, "is deleted.")
		for _, want := range []string{"goes on running", cloud.Servers()[0].ID, cloud.FloatingIPs()[0].ID} {
			if !strings.Contains(result, want) {
				t.Errorf("the result lacks %q:\n%s", want, out)
			}
		}
	})
}

func TestADeleteFinishesAHalfRemovedStateAndLeavesTheCloudAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		t.Setenv(state.PassphraseVariable, "open sesame")
		cloud := sh.createSmallCluster("swift://clusters")
		const inSwift = " --name dev.k8s.local --state swift://clusters"
		sh.expect(exitOK, "update cluster --yes --wait-for infrastructure"+inSwift)

		deletesIdentity := simtest.Match(sim.Swift, http.MethodDelete, "/identity")
		cloud.SetHook(simtest.Always(deletesIdentity, sim.Fault{Status: http.StatusForbidden}))
		sh.expect(exitFailed, "delete cluster --unregister --yes"+inSwift, "identity")
		cloud.SetHook(nil)

		sh.expect(exitOK, "delete cluster --yes"+inSwift, "only the rest of the state")
		if servers := len(cloud.Servers()); servers != 2 {
			t.Errorf("the unregistered cluster has %d of its 2 servers", servers)
		}
		if left := cloud.Containers()[0].Objects; len(left) > 0 {
			t.Errorf("these stay: %q", slices.Collect(maps.Keys(left)))
		}
	})
}

func TestARootVolumeThatGoesWithItsServerFailsNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		cloud := sim.New(sim.Options{})
		conf := sh.connect(cloud)
		sh.expect(exitOK, createDev+"--state store --node-count 1 --node-volume-size 10 --cloud-config "+conf)
		sh.expect(exitOK, "update cluster --yes --wait-for infrastructure"+smallInStore)
		sh.expect(exitOK, "delete cluster --yes"+smallInStore, "done    delete root volume dev-nodes-1")
	})
}

func TestAStateThatSaysNothingWasBuiltStaysUnlessTheCloudAgrees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		sh.createSmallCluster("store")

		refused := sh.failedOutcome("delete cluster --yes --cloud-config mistyped.conf")
		problem := refused.Problems[0]
		if !strings.Contains(problem, "mistyped") || !strings.Contains(problem, "--unregister") {
			t.Errorf("the problem is %q", problem)
		}
		sh.expect(exitOK, "delete cluster --yes"+smallInStore, "is deleted")
	})
}

func TestAnUnknownSubnetIsNotPreviewedAsAnywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		conf := sh.connect(sim.New(sim.Options{}))
		sh.expect(exitOK, createDev+"--state store --subnets nope --cloud-config "+conf)

		out := sh.expect(exitFailed, "update cluster"+smallInStore, "security group")
		if strings.Contains(out, "30000-32767") {
			t.Errorf("the plan opens the node ports:\n%s", out)
		}
	})
}
