package machineset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// cluster returns the input for dev-cp-1, dev-w-1 (az1) and dev-w-2 (az2), which fit the spec and are all at one stage.
func cluster(stage state.Stage) Input {
	zones := []string{"az1", "az2"}
	in := Input{
		Spec: &spec.Cluster{Name: "dev.local", KubernetesVersion: "1.34.3", Groups: []spec.Group{
			{Name: "cp", Role: spec.ControlPlane, Count: 1, Zones: zones},
			{Name: "w", Role: spec.Worker, Count: 2, Zones: zones},
		}},
		Resources: map[string]Resources{},
	}
	fresh := Plan(in)
	in.Machines, in.Serials, in.Initialised = fresh.Machines, fresh.Serials, stage.Reached(state.Joined)
	for i, m := range in.Machines {
		in.Machines[i].Stage = stage
		if stage != state.Planned {
			in.Resources[m.Name] = Resources{HasServer: true, ServerStatus: StatusActive, HasPort: true}
		}
	}
	return in
}

// describe puts what a result asks for in one line.
func describe(r Result) string {
	var parts []string
	for _, m := range r.Machines {
		switch {
		case m.Stage == state.Planned && m.First:
			parts = append(parts, "init "+m.Name)
		case m.Stage == state.Planned:
			parts = append(parts, fmt.Sprintf("create %s in %s at %s", m.Name, m.Zone, m.Inputs.KubernetesVersion))
		case m.Stage == state.Released:
			parts = append(parts, "delete "+m.Name)
		}
	}
	for _, name := range r.Retire {
		parts = append(parts, "drain "+name)
	}
	for _, o := range r.Outdated {
		parts = append(parts, o.Name+": "+strings.Join(o.Reasons, ", "))
	}
	return strings.Join(parts, "; ")
}

func workers(count int) func(*Input)   { return func(in *Input) { in.Spec.Groups[1].Count = count } }
func upgrade(to string) func(*Input)   { return func(in *Input) { in.Spec.KubernetesVersion = to } }
func replace(name string) func(*Input) { return func(in *Input) { in.Replace = []string{name} } }
func lose(name string) func(*Input)    { return func(in *Input) { delete(in.Resources, name) } }
func fail(name string) func(*Input) {
	return func(in *Input) { in.Resources[name] = Resources{HasServer: true, ServerStatus: StatusError} }
}

// placedByNova takes the zones out of the spec and the record, so that only the servers show where they are.
func placedByNova(in *Input) {
	in.Spec.Groups[0].Zones, in.Spec.Groups[1].Zones = nil, nil
	for i, m := range in.Machines {
		has := in.Resources[m.Name]
		has.ServerZone = m.Zone
		in.Resources[m.Name] = has
		in.Machines[i].Zone = ""
	}
}

func workerZones(zones ...string) func(*Input) {
	return func(in *Input) { in.Spec.Groups[1].Zones = zones }
}

// planOnce records the result of a plan, as a run does before it creates a server.
func planOnce(in *Input) {
	result := Plan(*in)
	in.Machines, in.Serials = result.Machines, result.Serials
}

func addPackage(in *Input) { in.Spec.Groups[1].Packages = []string{"nfs-common"} }

func taint(in *Input) { in.Spec.Groups[1].Taints = []string{"a:NoSchedule"} }

func TestMachinesAreCreatedKeptAndRemovedAsTheSpecAndTheCloudDemand(t *testing.T) {
	type changes []func(*Input)
	for name, test := range map[string]struct {
		stage   state.Stage
		changes changes
		// want is the whole result, and problem is part of its one problem.
		want, problem string
	}{
		"a new cluster has one init server and is spread over the zones": {
			stage: state.Planned, want: "init dev-cp-1; create dev-w-1 in az1 at 1.34.3; create dev-w-2 in az2 at 1.34.3",
		},
		"a cluster that fits is left alone": {stage: state.Serving},
		"a server that has joined is drained, the newest first": {
			stage: state.Serving, changes: changes{workers(0)}, want: "drain dev-w-2; drain dev-w-1",
		},
		"a server that may have joined is drained": {
			stage: state.Invited, changes: changes{workers(1)}, want: "drain dev-w-2",
		},
		"a server that cannot have joined is deleted": {
			stage: state.Booted, changes: changes{workers(1)}, want: "delete dev-w-2",
		},
		"a failed server goes before a newer one": {
			stage: state.Serving, changes: changes{workers(1), fail("dev-w-1")}, want: "drain dev-w-1",
		},
		"a failed server that has served waits for a rolling update": {
			stage: state.Serving, changes: changes{fail("dev-w-1")}, want: "dev-w-1: " + InError,
		},
		"a lost server is made up for under a new name": {
			stage: state.Serving, changes: changes{lose("dev-w-2")}, want: "create dev-w-3 in az2 at 1.34.3; drain dev-w-2",
		},
		"a replacement stays in the zone": {
			stage: state.Serving, changes: changes{replace("dev-w-2")}, want: "create dev-w-3 in az2 at 1.34.3; drain dev-w-2",
		},
		"a replacement stays in the zone that Nova chose": {
			stage: state.Serving, changes: changes{placedByNova, replace("dev-w-2")},
			want: "create dev-w-3 in az2 at 1.34.3; drain dev-w-2",
		},
		"a replacement that is planned again keeps that zone": {
			stage: state.Serving, changes: changes{placedByNova, replace("dev-w-2"), planOnce},
			want: "create dev-w-3 in az2 at 1.34.3; drain dev-w-2",
		},
		"a further server is left to Nova": {
			stage: state.Serving, changes: changes{placedByNova, workers(3)}, want: "create dev-w-3 in  at 1.34.3",
		},
		"naming zones outdates only the servers that Nova put elsewhere": {
			stage: state.Serving, changes: changes{placedByNova, workerZones("az1")},
			want: `dev-w-2: zone "az2" is not the group's`,
		},
		"a changed spec only outdates a server that has served": {
			stage: state.Serving, changes: changes{workers(1), taint, addPackage},
			want: "drain dev-w-2; dev-w-1: packages changed",
		},
		"a changed spec replaces a server that has never worked": {
			stage: state.Booted, changes: changes{workers(1), taint},
			want: "delete dev-w-1; delete dev-w-2; create dev-w-3 in az1 at 1.34.3",
		},
		"a lost init server is followed by another": {
			stage: state.Booted, changes: changes{lose("dev-cp-1")}, want: "delete dev-cp-1; init dev-cp-2",
		},
		"a new worker is not ahead of the control plane": {
			stage: state.Serving, changes: changes{upgrade("1.35.0"), workers(1), lose("dev-w-1"), lose("dev-w-2")},
			want: "create dev-w-3 in az1 at 1.34.3; drain dev-w-1; drain dev-w-2; " +
				"dev-cp-1: Kubernetes 1.34.3 → 1.35.0; dev-w-3: Kubernetes 1.34.3 → 1.35.0",
		},
		"a replacement upgrades the control plane": {
			stage: state.Serving, changes: changes{upgrade("1.35.0"), workers(0), replace("dev-cp-1")},
			want: "create dev-cp-2 in az1 at 1.35.0; drain dev-cp-1; drain dev-w-2; drain dev-w-1",
		},
		"a lost etcd is not started anew": {stage: state.Serving, changes: changes{lose("dev-cp-1")}, problem: "etcd's data"},
		"no minor version is skipped":     {stage: state.Serving, changes: changes{upgrade("1.36.0")}, problem: "1.35 first"},
		"there is no downgrade":           {stage: state.Serving, changes: changes{upgrade("1.33.0")}, problem: "go back"},
		"the server with the API's address is not replaced": {
			stage: state.Serving, changes: changes{replace("dev-cp-1"), func(in *Input) { in.FixedAddress = true }},
			problem: "cannot be replaced",
		},
		"no init server is added beside one of unknown origin": {
			stage: state.Booted, problem: "founds the cluster",
			changes: changes{func(in *Input) { in.Machines[0].First, in.Machines[0].Inputs.Unknown = false, true }},
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := cluster(test.stage)
			for _, change := range test.changes {
				change(&in)
			}
			before := slices.Clone(in.Machines)

			result := Plan(in)
			if fmt.Sprint(before) != fmt.Sprint(in.Machines) {
				t.Error("Plan has changed its input")
			}
			checkResult(t, result, test.want, test.problem)
		})
	}
}

func TestOnlyTheDefaultPlacementGivesWayToAnOldNova(t *testing.T) {
	for _, test := range []struct{ placement, onNewNova, onOldNova string }{
		{placement: "", onNewNova: DefaultPolicy, onOldNova: ""},
		{placement: spec.NoServerGroup, onNewNova: "", onOldNova: ""},
		{placement: "anti-affinity", onNewNova: "anti-affinity", onOldNova: "anti-affinity"},
	} {
		g := spec.Group{Placement: test.placement}
		onNew, onOld := ServerGroupPolicy(g, true), ServerGroupPolicy(g, false)
		if onNew != test.onNewNova || onOld != test.onOldNova {
			t.Errorf("%+v: got %q and %q", test, onNew, onOld)
		}
	}
}

func checkResult(t *testing.T, result Result, want, problem string) {
	t.Helper()
	if problem != "" {
		if len(result.Problems) != 1 || !strings.Contains(result.Problems[0].Error(), problem) {
			t.Errorf("want one problem with %q, got %v", problem, result.Problems)
		}
		return
	}
	if diff := cmp.Diff(want, describe(result)); diff != "" || len(result.Problems) > 0 {
		t.Errorf("problems %v; the result (-want +got):\n%s", result.Problems, diff)
	}
}
