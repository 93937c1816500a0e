package cli

import (
	"strings"
	"testing"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func TestInventoryRefusesDoubtfulFlagsBeforeItReadsAnything(t *testing.T) {
	for args, want := range map[string]string{
		"--yes":                          "add --prune",
		"--include=a":                    "add --prune",
		"--prune --yes --include=":       "--include is empty",
		"--prune --yes --context=":       "--context is empty",
		"--prune --cluster-name=":        "--cluster-name is empty",
		"--cluster-name=$(CLUSTER_NAME)": "holds $(CLUSTER_NAME)",
		"--cluster-cidr=10.244.0.0":      "such as 10.244.0.0/16",
		"--min-age=-1h":                  "--min-age is -1h0m0s",
	} {
		out, status := runMain(append([]string{"inventory", "--kubeconfig=absent"}, strings.Fields(args)...)...)
		if status != exitUsage || !strings.Contains(out, want) {
			t.Errorf("%s: want wrong usage with %q, got status %d: %s", args, want, status, out)
		}
	}
}

func TestInventoryNamesASettingAsTheUsersFileDoes(t *testing.T) {
	newTerminal(t)
	address := simtest.Serve(t, sim.New(sim.Options{}))
	writeFile(t, "openrc.sh", "export OS_AUTH_URL="+sim.AuthURL(address)+"\nexport OS_USERNAME=demo\n"+
		"export OS_PASSWORD=wrong\nexport OS_PROJECT_NAME=demo\nexport OS_USER_DOMAIN_NAME=Default\n")
	// The login fails before the cluster is asked, so any address will do for it.
	writeFile(t, "kubeconfig", "{current-context: a, contexts: [{name: a, context: {cluster: a}}], "+
		"clusters: [{name: a, cluster: {server: '"+address+"'}}]}")

	out, status := runMain("inventory", "--kubeconfig=kubeconfig", "--cloud-config=openrc.sh")
	if status != exitFailed || !strings.Contains(out, "check OS_USERNAME, OS_PASSWORD") {
		t.Errorf("status %d: %s", status, out)
	}
}
