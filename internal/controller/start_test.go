package controller_test

import (
	"strings"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// wantExit runs the controller with no cluster, and checks how it ends.
func wantExit(t *testing.T, args []string, status int, parts ...string) {
	t.Helper()
	cmd := command(t, append([]string{"--secure-port=0"}, args...)...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || strings.Contains(string(output), "goroutine ") {
		t.Errorf("%v: ended with %v, want status %d:\n%s", args, err, status, output)
	}
	for _, part := range parts {
		if !strings.Contains(string(output), part) {
			t.Errorf("%v: no %q in:\n%s", args, part, output)
		}
	}
}

func TestAWrongRegionEndsTheProcessWithTheChoices(t *testing.T) {
	t.Parallel()
	_, conf := serve(t, sim.Options{})
	path := simtest.ConfigFile(t, conf+"[Global]\nregion=region\n")
	wantExit(t, []string{"--cloud-config", path}, 1, `region "region"`, `"RegionOne"`, "[Global] region")
}

func TestEachFaultAtTheStartHasItsExitStatusAndMessage(t *testing.T) {
	t.Parallel()
	cloud, conf := serve(t, sim.Options{})
	routes := "[Route]\nrouter-id=" + cloud.Seed().RouterID + "\n"
	with := func(more string) string { return "--cloud-config=" + simtest.ConfigFile(t, conf+more) }
	for name, test := range map[string]struct {
		args   []string
		status int
		want   string
	}{
		"help":                {[]string{"--help"}, 0, "--drain-time"},
		"version":             {[]string{"--version"}, 0, "cleat "},
		"unknown flag":        {[]string{"--nonsense"}, 2, "--nonsense"},
		"argument":            {[]string{"nonsense"}, 2, "takes no arguments"},
		"unknown controller":  {[]string{"--controllers=nonsense"}, 2, `"nonsense"`},
		"malformed gate":      {[]string{"--feature-gates=Nonsense"}, 2, "--feature-gates has a malformed value"},
		"log format":          {[]string{"--logging-format=nonsense"}, 2, "nonsense"},
		"missing file":        {[]string{"--cloud-config=absent.conf"}, 1, "absent.conf"},
		"wrong password":      {[]string{with("[Global]\npassword=nonsense\n")}, 1, "401"},
		"router without CIDR": {[]string{with(routes)}, 1, "--cluster-cidr"},
		"no cluster":          {[]string{with("")}, 1, "--kubeconfig"},
	} {
		t.Run(name, func(t *testing.T) { wantExit(t, test.args, test.status, test.want) })
	}
}
