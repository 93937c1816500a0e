package cli

import (
	"strings"
	"testing"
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
