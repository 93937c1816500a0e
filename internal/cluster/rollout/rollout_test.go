package rollout

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// candidates reads a list such as "cp1:first:booted w1:outdated". A name's letters are its group, of which cp is the
// control plane. A machine is serving unless a word names another stage.
func candidates(text string) (all []Candidate) {
	for item := range strings.FieldsSeq(text) {
		words := strings.Split(item, ":")
		c := Candidate{Machine: state.Machine{
			Name: words[0], Group: strings.TrimRight(words[0], "0123456789"), Role: spec.Worker, Stage: state.Serving,
		}}
		if c.Group == "cp" {
			c.Role = spec.ControlPlane
		}
		for _, word := range words[1:] {
			describe(&c, word)
		}
		all = append(all, c)
	}
	return all
}

func describe(c *Candidate, word string) {
	switch key, value, _ := strings.Cut(word, "="); key {
	case "first":
		c.First = true
	case "forced":
		c.Forced = true
	case "outdated":
		c.Outdated = true
	case "error":
		c.Outdated, c.InError = true, true
	case "retiring":
		c.Retiring = true
	case "replaces":
		c.Replaces = value
	case "version":
		c.Inputs.KubernetesVersion = value
	default:
		c.Stage = state.Stage(word)
	}
}

func machines(text string) (all []state.Machine) {
	for _, c := range candidates(text) {
		all = append(all, c.Machine)
	}
	return all
}

func namesOf(all []state.Machine) (names []string) {
	for _, m := range all {
		names = append(names, m.Name)
	}
	return names
}

func wantNames(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

var onlyWorkers = Scope{Roles: []spec.Role{spec.Worker}}

func TestWorkersJoinAtOnceAndTheControlPlaneOneByOne(t *testing.T) {
	for joining, want := range map[string]map[string][]string{
		"w1:booted cp1:booted cp2:first:invited cp3:booted w2:booted": {
			"w1": {"cp2"}, "w2": {"cp2"}, "cp1": {"cp2"}, "cp3": {"cp2", "cp1"},
		},
		"cp4:invited cp5:booted w3:booted": {"cp4": nil, "cp5": {"cp4"}, "w3": nil},
		"cp4:joined cp5:booted":            {"cp5": nil},
	} {
		if diff := cmp.Diff(want, JoinsAfter(machines(joining)), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", joining, diff)
		}
	}
}

func TestTheControlPlaneIsReplacedFirstAndItsFailedServersFirstOfAll(t *testing.T) {
	for _, test := range []struct {
		have, want string
		scope      Scope
	}{
		{have: "cp1 w1", want: ""},
		{have: "w1:outdated cp1:outdated w2:forced cp2:forced", want: "cp1 cp2 w1 w2"},
		{have: "cp1:outdated cp2:error w1:outdated w2:error", want: "cp2 cp1 w1 w2"},
		{have: "w1:outdated:retiring w2:outdated:leaving w3:forced:released w4:outdated", want: "w4"},
		{have: "cp1:outdated w1:outdated", scope: onlyWorkers, want: "w1"},
		{have: "cp1:error w1:outdated gpu1:outdated", scope: Scope{Groups: []string{"gpu"}}, want: "gpu1"},
	} {
		wantNames(t, test.have, test.scope.Replacements(candidates(test.have)), test.want)
	}
}

func TestAForcedUpdateThatIsRepeatedMarksNoNewServer(t *testing.T) {
	for _, test := range []struct {
		have, retiring, want string
		scope                Scope
	}{
		{have: "cp1 w1 w2:booted w3:leaving w4", retiring: "w4", want: "cp1 w1"},
		{have: "cp2 w1:forced w2", want: ""},
		{have: "cp1:forced w1", scope: onlyWorkers, want: "w1"},
	} {
		wantNames(t, test.have, test.scope.ToForce(machines(test.have), strings.Fields(test.retiring)), test.want)
	}
}

func TestWorkersMayNotRunAheadOfTheControlPlane(t *testing.T) {
	for _, test := range []struct {
		have  string
		scope Scope
		want  bool
	}{
		{have: "cp1:version=1.35.0 cp2:version=1.34.9", scope: onlyWorkers, want: true},
		{have: "cp1:version=1.34.9"},
		{have: "cp1:version=1.35.0 w1:version=1.34.9", scope: onlyWorkers},
		{have: "cp1:version=1.34.9 w1:version=1.34.9", scope: Scope{Groups: []string{"cp"}}},
	} {
		if got := test.scope.LeavesControlPlaneBehind(machines(test.have), "1.35.2"); got != test.want {
			t.Errorf("%s with %+v: got %t", test.have, test.scope, got)
		}
	}
}

func TestAMachineIsInServiceByItsStageOrItsNode(t *testing.T) {
	for _, test := range []struct {
		machine           string
		nodeIsReady, want bool
	}{
		{machine: "w1", want: true},
		{machine: "cp1:first:invited", want: true},
		{machine: "w1:invited", nodeIsReady: true, want: true},
		{machine: "w1:joined"},
		{machine: "cp1:first:leaving", nodeIsReady: true},
	} {
		if got := MayBeInService(machines(test.machine)[0], test.nodeIsReady); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}

func TestWorkersThatLeaveLaterGetNoEvictedPods(t *testing.T) {
	for _, test := range []struct{ outOfService, inService, want string }{
		{outOfService: "cp1 w1", inService: "cp2 w2", want: "cp1 w1 w2"},
		{inService: "cp2 w2", want: ""},
	} {
		retirement := Retirement{OutOfService: machines(test.outOfService), InService: machines(test.inService)}
		wantNames(t, test.outOfService, namesOf(retirement.CordonFirst()), test.want)
	}
}

func TestAReplacementOrElseAllOthersTakeOverTheAPI(t *testing.T) {
	for have, want := range map[string]string{
		"cp1 cp2 cp3 cp4:replaces=cp1 cp5:replaces=cp2": "cp4",
		"cp1 cp2 cp3:leaving cp4:booted cp5 w1":         "cp2 cp5",
	} {
		wantNames(t, have, namesOf(TakeOverAPI(machines(have), "cp1")), want)
	}
}
