package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"cleat/internal/fault"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// failureOf fails the test unless the output is exactly one JSON object with an error, and returns that.
func failureOf(t *testing.T, output string) failureReport {
	t.Helper()
	var document struct{ Error failureReport }
	if err := json.Unmarshal([]byte(output), &document); err != nil || document.Error.Problem == "" {
		t.Fatalf("want one document with an error, got %v in:\n%s", err, output)
	}
	return document.Error
}

// eachCommand calls do for each command, with the words that select it.
func eachCommand(do func(cmd *cobra.Command, words string)) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		do(cmd, strings.TrimPrefix(cmd.CommandPath(), "cleat"))
		for _, below := range cmd.Commands() {
			visit(below)
		}
	}
	visit(newRootCommand(clusterOverrides{}))
}

func TestEveryCommandAnswersWrongUsageInJSON(t *testing.T) {
	sh := newTerminal(t)
	eachCommand(func(_ *cobra.Command, words string) {
		for _, flags := range []string{" --no-such-flag -o json", " -o json --no-such-flag"} {
			got := failureOf(t, sh.expect(exitUsage, words+flags))
			if got.Reason != reasonUsage || !strings.Contains(got.Problem, "unknown flag --no-such-flag") {
				t.Errorf("cleat%s%s: %+v", words, flags, got)
			}
		}
	})
}

func TestEveryCommandThatReadsAFileReportsABadOneInJSON(t *testing.T) {
	sh := newTerminal(t)
	eachCommand(func(cmd *cobra.Command, words string) {
		flags := cmd.Flags()
		// The plan starts Kubernetes' logging, which works once in a process. The controller's tests run it.
		if flags.Lookup("output") == nil || flags.Lookup("cloud-config") == nil || cmd.Name() == "plan" {
			return
		}

		line := "cleat" + words + " --cloud-config absent.conf -o json"
		if flags.Lookup("state") != nil {
			line += " --state swift://clusters --name dev"
		}
		var out, errs strings.Builder
		status := execute(t.Context(), newRootCommand(sh.overrides), strings.Fields(line), &out, &errs)
		got := failureOf(t, out.String())
		if status == exitOK || !strings.Contains(errs.String(), "cleat: "+got.Message) {
			t.Errorf("%s: status %d, %+v, and on the standard error:\n%s", line, status, got, &errs)
		}
	})
}

func TestEachWayToAskForJSONIsSeen(t *testing.T) {
	sh := newTerminal(t)
	for flags, want := range map[string]bool{
		"-ojson":                 true,
		"-o=json":                true,
		"--output json":          true,
		"--output=json":          true,
		"-yo json":               true,
		"-o table -o json":       true,
		"--cloud-config -o json": true,
		"-o json -o table":       false,
		"--name json":            false,
		"-- -o json":             false,
	} {
		if out := sh.expect(exitUsage, "update cluster --no-such-flag "+flags); json.Valid([]byte(out)) != want {
			t.Errorf("%s: got %q", flags, out)
		}
	}
	failureOf(t, sh.expect(exitUsage, "updat cluster -o json"))
}

func TestAFailureJoinsWhatACommandHasPrinted(t *testing.T) {
	wrongZone := fault.Errorf("no <zone>").WithSetting("zones").WithChoices("a").WithFix("use a")
	const failure = `"error":{"reason":"failed","message":"no <zone>; the choices are a: use a",` +
		`"problem":"no <zone>","setting":"zones","choices":["a"],"fix":"use a"}`
	for name, test := range map[string]struct {
		printed string
		err     error
		status  int
		want    string
	}{
		"nothing":         {"", wrongZone, exitFailed, `{"version":1,` + failure + `}`},
		"an object":       {`{"z": 1, "a": {}}`, wrongZone, exitFailed, `{"z":1,"a":{},` + failure + `}`},
		"an empty object": {`{ }`, wrongZone, exitFailed, `{` + failure + `}`},
		"a list":          {`[1, 2]`, wrongZone, exitFailed, `{"version":1,"items":[1,2],` + failure + `}`},
		"half a document": {`{"z": `, wrongZone, exitFailed, `{"version":1,` + failure + `}`},
		"pending changes": {`{"z":1}`, errors.Join(pendingf("1 change"), nil), exitPending, `{"z":1}`},
	} {
		out, status := runStub(t.Context(), test.printed, test.err)
		compact, _ := strings.CutSuffix(compactJSON(t, out), "\n")
		if status != test.status || compact != test.want {
			t.Errorf("%s: status %d and %s", name, status, compact)
		}
	}
}

func compactJSON(t *testing.T, text string) string {
	t.Helper()
	var compact strings.Builder
	encoder := json.NewEncoder(&compact)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(json.RawMessage(text)); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return compact.String()
}

// runStub runs, with -o json, a command that prints a text and returns an error.
func runStub(ctx context.Context, printed string, err error) (stdout string, status int) {
	stub := &cobra.Command{Use: "stub", RunE: func(cmd *cobra.Command, _ []string) error {
		fmt.Fprint(cmd.OutOrStdout(), printed)
		return err
	}}
	addOutputFlag(stub.Flags())
	root := newRootCommand(clusterOverrides{})
	root.AddCommand(stub)

	var out, errs strings.Builder
	status = execute(ctx, root, []string{"cleat", "stub", "-o", "json"}, &out, &errs)
	return out.String(), status
}

func TestAFailureAfterAPreviewOutweighsPendingChanges(t *testing.T) {
	out, status := runStub(t.Context(), "{}", errors.Join(pendingf("1 change"), errors.New("the lock stays")))
	if got := failureOf(t, out); status != exitFailed || got.Reason != reasonFailed {
		t.Errorf("status %d and %+v", status, got)
	}
}

func TestAnInterruptionIsToldFromAFailure(t *testing.T) {
	sh := newTerminal(t)
	conf := sh.connect(sim.New(sim.Options{}))
	sh.expect(exitOK, createDev+"--state store --cloud-config "+conf)
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()

	for _, line := range []string{"update cluster dev.k8s.local --state store --yes", "doctor --cloud-config " + conf} {
		var out, errs strings.Builder
		status := execute(ctx, newRootCommand(sh.overrides), strings.Fields("cleat "+line+" -o json"), &out, &errs)
		if got := failureOf(t, out.String()); status != exitFailed || got.Reason != reasonInterrupted {
			t.Errorf("%s: status %d and %+v", line, status, got)
		}
	}
}

func TestARefusedLoginKeepsItsRequestIDInJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		cloud := sim.New(sim.Options{})
		sh.connect(cloud)
		conf := simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL)+"[Global]\npassword=not-this-one\n")
		if out := sh.expect(exitOK, createDev+"--state store -o json --cloud-config "+conf); !json.Valid([]byte(out)) {
			t.Errorf("saving a spec has printed %q", out)
		}

		out := sh.expect(exitFailed, "update cluster dev.k8s.local --state store -o json", `"applied": false`)
		got := failureOf(t, out)
		if !strings.HasPrefix(got.RequestID, "req-") || got.Fix == "" || strings.Contains(out, "not-this-one") {
			t.Errorf("got %s", out)
		}
	})
}

func TestEachProblemOfAPlanHasItsOwnFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		conf := sh.connect(sim.New(sim.Options{}))
		sh.expect(exitOK, createDev+"--state store --node-size m1.smal --os-ext-net pubic --cloud-config "+conf)

		out := sh.expect(exitFailed, "update cluster dev.k8s.local --state store --detailed-exitcode -o json")
		var report struct{ Problems []string }
		if err := json.Unmarshal([]byte(out), &report); err != nil || len(report.Problems) != 2 {
			t.Fatalf("%v in %s", err, out)
		}
		problems := failureOf(t, out).Problems
		lacksFields := func(p problemReport) bool { return p.Setting == "" || p.Fix == "" }
		if len(problems) != 2 || slices.ContainsFunc(problems, lacksFields) {
			t.Errorf("got %s", out)
		}
	})
}

func TestAllRefusedFlagsAreNamedInOneRun(t *testing.T) {
	sh := newTerminal(t)
	out := sh.expect(exitUsage, "create cluster dev --node-cuont 3 --bastion --node-count=many -o json --dns public "+
		"--drain-timeout 0s -dry-run --wait-for ever --kubernetes --bastion -z --state")
	var got []string
	for _, p := range failureOf(t, out).Problems {
		got = append(got, p.Setting+": "+p.Fix)
	}

	want := []string{
		"--node-cuont: did you mean --node-count?",
		"--bastion: cleat needs no SSH; for your own, put a server on the cluster's subnet",
		"--node-count: give a whole number",
		"--dns: leave it out",
		"--drain-timeout: give a positive duration",
		"--dry-run: write it as --dry-run",
		"--wait-for: use one of them",
		"--kubernetes: did you mean --kubernetes-version?",
		"-z: leave it out",
		"--state: correct --state",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestEveryCommandSuggestsTheNearestFlag(t *testing.T) {
	sh := newTerminal(t)
	eachCommand(func(cmd *cobra.Command, words string) {
		sh.expect(exitUsage, words+" --hlep", "did you mean --help?")
		if cmd.Flags().Lookup("cloud-config") != nil {
			sh.expect(exitUsage, words+" --cloud-confg=x", "did you mean --cloud-config?")
		}
	})

	for _, program := range []string{peerController, peerCSIDriver} {
		var out strings.Builder
		status := Main([]string{"/bin/" + program, "--cloud-confg=x", "", "--user-agnt", "y", "--v=high"}, &out, &out)
		for _, want := range []string{"--cloud-config?", "--user-agent?", "--v has a malformed value"} {
			if status != exitUsage || !strings.Contains(out.String(), want) {
				t.Errorf("%s: want %q, got status %d and:\n%s", program, want, status, &out)
			}
		}
	}
}

func TestTheValueOfARefusedFlagIsNeverShown(t *testing.T) {
	inEmptyHome(t)
	for _, args := range [][]string{
		{"doctor", "--password=hunter2"},
		{"doctor", "--password", "hunter2"},
		{"doctor", "--password", "--hunter2"},
		{"doctor", "--login", "--Xhunter2"},
		{"doctor", "--password hunter2"},
		{"doctor", "--password:hunter2"},
		{"doctor", "--cloud-config hunter2"},
		{"doctor", "---os-cloud=hunter2"},
		{"doctor", "--=hunter2"},
		{"doctor", "-phunter2"},
		{"doctor", "-password=hunter2"},
		{"doctor", "-ohunter2"},
		{"doctor", "--timeout=hunter2"},
		{"doctor", "--probe=hunter2"},
		{"--token", "hunter2", "doctor"},
		{"validate", "cluster", "--api-server=https://me:hunter2@example.com"},
		{"csi", "--additional-topology=hunter2"},
		{"csi", "--vmodule=a=hunter2"},
		{"controller", "--feature-gates=a=hunter2"},
		{"controller", "--bind-address=hunter2"},
	} {
		out, status := runMain(append(args, "-o", "json")...)
		if status != exitUsage || strings.Contains(out, "unter2") || strings.Contains(out, errBadFlag.Error()) {
			t.Errorf("%q: status %d and:\n%s", args, status, out)
		}
	}
}

func TestVersionIsRefusedByACommandThatWouldRunDespiteIt(t *testing.T) {
	newTerminal(t).expect(exitUsage, "delete cluster dev --state s --yes --version", `run "cleat version"`)
}

func TestAPreviewExitsWith3OnRequestWhileChangesArePending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		conf := sh.connect(sim.New(sim.Options{}))
		sh.expect(exitOK, createDev+"--state store --cloud-config "+conf)
		const update = "update cluster dev.k8s.local --state store --wait-for infrastructure"

		sh.expect(exitOK, update+" -o json", `"pending": true`)
		out := sh.expect(exitPending, update+" --detailed-exitcode -o json", "changes are pending")
		if !json.Valid([]byte(out)) || strings.Contains(out, `"error"`) {
			t.Errorf("got %s", out)
		}
		sh.expect(exitUsage, update+" --detailed-exitcode --yes", "is for a preview")
		sh.expect(exitOK, update+" --yes -o json", `"pending": false`)
		sh.expect(exitOK, update+" --detailed-exitcode", "No changes.")
		sh.expect(exitPending, "delete cluster dev.k8s.local --state store --unregister --detailed-exitcode")
	})
}
