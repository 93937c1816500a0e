package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestDoctorsOutputAndExitStatus(t *testing.T) {
	cloud := sim.New(sim.Options{})
	conf := cloud.CloudConf(simtest.Serve(t, cloud))
	with := func(more string) string { return "--cloud-config=" + simtest.ConfigFile(t, conf+more) }
	for name, test := range map[string]struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		"healthy": {
			args:   []string{with("")},
			status: exitOK,
			stdout: "0 failed, 0 skipped.\nNot checked: the cluster (--kubeconfig) and this server (--node).\n",
		},
		"a warning": {args: []string{with("use-octavia=true")}, status: exitOK, stdout: "! file.settings "},
		"a region that the catalog lacks": {
			args:   []string{with("[Global]\nregion=region")},
			status: exitFailed,
			stdout: "cloud.conf:13: region = region\n" +
				"    Fix:     correct [Global] region to \"RegionOne\"\n    Choices: RegionOne\n",
			stderr: "cleat: 1 check failed\n",
		},
		"JSON": {
			args:   []string{with("lb-provider=f5"), "-o", "json"},
			status: exitFailed,
			stdout: `"line": 12`,
			stderr: "1 check failed",
		},
		"requests": {
			args:   []string{with(""), "-v", "6"},
			status: exitOK,
			stdout: "has: load balancers",
			stderr: "/auth/tokens",
		},
		"missing kubeconfig": {
			args:   []string{with(""), "--kubeconfig=absent"},
			status: exitFailed,
			stdout: "✗ cluster.api ",
			stderr: "1 check failed",
		},
		"empty kubeconfig":  {args: []string{with(""), "--kubeconfig="}, status: exitUsage, stderr: "--kubeconfig is empty"},
		"name without one":  {args: []string{with(""), "--cluster-name=a"}, status: exitUsage, stderr: "add --kubeconfig"},
		"probe without one": {args: []string{with(""), "--probe"}, status: exitUsage, stderr: "add --kubeconfig"},
		"an unknown route":  {args: []string{"--migrate=helm"}, status: exitUsage, stderr: "use in-place"},
		"no route":          {args: []string{"--image=a:1"}, status: exitUsage, stderr: "are for --migrate"},
		"no image":          {args: []string{"--migrate=in-place"}, status: exitUsage, stderr: "needs --image"},
		"an image without a tag": {
			args:   []string{"--migrate=in-place", "--image=cleat"},
			status: exitUsage,
			stderr: "not an image with a tag",
		},
		"a bad pod range": {
			args:   []string{with(""), "--kubeconfig=absent", "--cluster-cidr=10.244.0.0"},
			status: exitUsage,
			stderr: "give a range",
		},
		"a bare file": {args: []string{"cloud.conf"}, status: exitUsage, stderr: "name a file with --cloud-config"},
		"no time":     {args: []string{with(""), "--timeout=0"}, status: exitUsage, stderr: "positive duration"},
	} {
		t.Run(name, func(t *testing.T) {
			var out, errOut strings.Builder
			status := Main(append([]string{"cleat", "doctor"}, test.args...), &out, &errOut)
			stdout, stderr := out.String(), errOut.String()
			hasWords := strings.Contains(stdout, test.stdout) && strings.Contains(stderr, test.stderr)
			unwantedStderr := test.stderr == "" && stderr != ""
			if status != test.status || !hasWords || unwantedStderr {
				t.Errorf("status %d, standard error %q, and:\n%s", status, stderr, stdout)
			}
			brokenJSON := name == "JSON" && !json.Valid([]byte(stdout))
			if strings.Contains(stdout+stderr, cloud.Seed().Password) || strings.Contains(stdout, "\x1b") || brokenJSON {
				t.Errorf("a secret, a colour or broken JSON is in:\n%s%s", stdout, stderr)
			}
		})
	}
}
