package cli

import (
	"encoding/json"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

func runMain(args ...string) (output string, status int) {
	var out strings.Builder
	status = Main(append([]string{"cleat"}, args...), &out, &out)
	return out.String(), status
}

func TestEveryWayOfAskingGivesTheVersion(t *testing.T) {
	for _, args := range [][]string{
		{"version"}, {"--version"}, {"csi", "--version"}, {"controller", "--version"}, {"controller", "--version=raw"},
	} {
		out, status := runMain(args...)
		if status != exitOK || !strings.HasPrefix(out, "cleat "+buildVersion()) {
			t.Errorf("%q: status %d: %s", args, status, out)
		}
	}
	out, _ := runMain("version", "-o", "json")
	var got struct{ Version, Go string }
	err := json.Unmarshal([]byte(out), &got)
	if err != nil || got.Version != buildVersion() || got.Go != runtime.Version() {
		t.Errorf("got %s: %v", out, err)
	}
}

func TestCompletionCoversShellsCommandsAndFlags(t *testing.T) {
	for _, test := range []struct {
		args, want string
		status     int
	}{
		{args: "completion bash", want: "__start_cleat", status: exitOK},
		{args: "completion zsh", want: "#compdef cleat", status: exitOK},
		{args: "completion fish", want: "complete -c cleat", status: exitOK},
		{args: "completion powershell", want: "Register-ArgumentCompleter", status: exitOK},
		{args: "completion tcsh", want: "name one shell", status: exitUsage},
		{args: "completion", want: "name one shell", status: exitUsage},
		{args: "__complete doc", want: "doctor\t", status: exitOK},
		{args: "__complete doctor --cloud-c", want: "--cloud-config\t", status: exitOK},
		{args: "__complete config show -o j", want: "json\n", status: exitOK},
	} {
		out, status := runMain(strings.Fields(test.args)...)
		if status != test.status || !strings.Contains(out, test.want) {
			t.Errorf("%s: want status %d and %q, got %d: %.300s", test.args, test.status, test.want, status, out)
		}
	}
}

func TestEveryCommandShowsExamplesThatParse(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		names := strings.Fields(cmd.CommandPath())[1:]
		calls := callsOfCleat(t, cmd.Example)
		help, _ := runMain(append(names, "--help")...)
		if len(calls) == 0 || !strings.Contains(help, cmd.Example) {
			t.Errorf("the help of %s has no example", cmd.CommandPath())
		}

		for _, args := range calls {
			if err := parses(args); err != nil {
				t.Errorf("the example %q of %s: %v", args, cmd.CommandPath(), err)
			}
		}

		for _, below := range cmd.Commands() {
			visit(below)
		}
	}
	visit(newRootCommand(clusterOverrides{}))
}

// parses checks a command line, and runs nothing.
func parses(args []string) error {
	found, rest, err := newRootCommand(clusterOverrides{}).Find(args)
	if err == nil {
		err = found.ParseFlags(rest)
	}
	if err == nil {
		err = found.ValidateArgs(found.Flags().Args())
	}
	return err
}

// callsOfCleat returns the arguments of each call of cleat in a shell script.
func callsOfCleat(t *testing.T, script string) (calls [][]string) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "example")
	if err != nil {
		t.Fatalf("%v in:\n%s", err, script)
	}

	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && path.Base(call.Args[0].Lit()) == "cleat" {
			args, err := expand.Fields(nil, call.Args[1:]...)
			if err != nil {
				t.Fatalf("%v in:\n%s", err, script)
			}
			calls = append(calls, args)
		}
		return true
	})
	return calls
}
