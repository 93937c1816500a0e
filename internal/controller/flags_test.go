package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/cloud-provider/names"

	"cleat/internal/config"
)

func parse(t *testing.T, line string) *Flags {
	t.Helper()
	flags, err := NewFlags()
	if err != nil {
		t.Fatal(err)
	}
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, set := range flags.Sets.FlagSets {
		all.AddFlagSet(set)
	}
	if err := all.Parse(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	return flags
}

func TestValidateNamesTheFlag(t *testing.T) {
	if err := parse(t, "").Validate(); err != nil {
		t.Errorf("the defaults are refused: %v", err)
	}
	for _, flag := range []string{
		"--cloud-provider=aws", "--cloud-provider=", "--drain-time=-1s", "--resync-period=0",
		"--route-reconciliation-period=0",
		"--node-status-update-frequency=0", "--concurrent-node-syncs=0", "--concurrent-node-status-updates=-1",
		"--leader-elect-lease-duration=1s", "--leader-elect-retry-period=0",
		"--responder-service=responder", "--responder-service=a/b/c", "--secret-namespaces=shop,Blog",
	} {
		name, _, _ := strings.Cut(flag, "=")
		if err := parse(t, flag).Validate(); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v, want an error that names it", flag, err)
		}
	}
}

func TestRoutesNeedOneValidClusterCIDRForEachFamily(t *testing.T) {
	settings := &config.Config{Route: config.Route{RouterID: "router"}}
	for line, want := range map[string]string{
		"--cluster-cidr=10.244.0.1/16":           "[10.244.0.0/16] <nil>",
		"--cluster-cidr=fd00::/48,10.244.0.0/16": "[fd00::/48 10.244.0.0/16] <nil>",
		"--configure-cloud-routes=false":         "[] <nil>",
		"--controllers=*,-route":                 "[] <nil>",
		"--controllers=cloud-node":               "[] <nil>",
		"--controllers=route":                    "--cluster-cidr is not",
		"--cluster-cidr=10.244.0.0":              `"10.244.0.0" is not a range`,
		"--cluster-cidr=10.0.0.0/8,11.0.0.0/8":   "one range for each IP family",
	} {
		if got := fmt.Sprintln(parse(t, line).RouteCIDRs(settings)); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	if got, err := parse(t, "--cluster-cidr=unused").RouteCIDRs(&config.Config{}); got != nil || err != nil {
		t.Errorf("without a router: got %v, %v", got, err)
	}
}

func TestGatewaysAndIngressesAreServedOnlyByName(t *testing.T) {
	for line, want := range map[string][2]bool{
		"": {}, "--controllers=*": {}, "--controllers=*,gateway": {true, false}, "--controllers=ingress": {false, true},
	} {
		flags := parse(t, line)
		got := [2]bool{flags.Enabled("gateway"), flags.Enabled("ingress")}
		if err := flags.Validate(); got != want || err != nil {
			t.Errorf("%q: gateway and ingress are %v (%v)", line, got, err)
		}
	}
}

func TestControllersAreSelectedByEitherName(t *testing.T) {
	for line, want := range map[string]bool{
		"": true, "--controllers=service": true, "--controllers=service-lb-controller": true,
		"--controllers=*,-service": false, "--controllers=route": false,
	} {
		if got := parse(t, line).Enabled(names.ServiceLBController); got != want {
			t.Errorf("%q: enabled is %v", line, got)
		}
	}
}
