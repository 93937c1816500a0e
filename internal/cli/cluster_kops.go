package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// acceptOldNames lets the --master-* flags of older guides stand for --control-plane-*.
func acceptOldNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if rest, old := strings.CutPrefix(name, "master-"); old && slices.Contains(strings.Fields("count size zones image volume-size security-groups interval"), rest) {
		name = "control-plane-" + rest
	}
	return pflag.NormalizedName(name)
}

// explainKopsFlag refuses a flag that only kops has, and says what to do instead.
func explainKopsFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok || cmd.HasSubCommands() {
		return explainFlagError(cmd, err)
	}
	advice := map[string]string{
		"bastion bastion-image bastion-interval":              "cleat needs no SSH; for your own, put a server on the cluster's subnet",
		"associate-public-ip":                                 "servers get no floating IP of their own",
		"etcd-storage-type etcd-clusters":                     "etcd lives on the root disk; see --control-plane-volume-size, and rootVolume.type in the spec",
		"utility-subnets":                                     "a cluster has one subnet, which --subnets can name",
		"dns-zone api-public-name master-public-name":         "cleat makes no DNS records; list your own names under api.extraNames in the spec",
		"target out":                                          "cleat builds the cluster itself; -o json prints the plan",
		"phase lifecycle-overrides":                           "--wait-for infrastructure is the one place to stop early",
		"cloudonly fail-on-drain-error":                       "cleat removes no server that it has not drained; delete a dead server, and the next update replaces it",
		"fail-on-validate-error validate-count":               "a rolling update always stops at a server that does not get Ready",
		"set unset override":                                  "write the spec with --dry-run, edit it, and use \"cleat create -f\"",
		"cloud-labels":                                        "labels for Nodes go under the group in the spec",
		"authorization":                                       "it is always RBAC",
		"ipv6":                                                "cleat builds IPv4 clusters",
		"channel config-base discovery-store user vpc":        "leave it out",
		"v interactive post-drain-delay allow-kops-downgrade": "leave it out",
	}
	if cmd.Parent().Name() == "delete" {
		advice["wait interval count"] = "cleat waits for each deletion itself"
	}
	dashes := strings.Repeat("-", min(len(unknown.GetSpecifiedName()), 2))
	for names, instead := range advice {
		if slices.Contains(strings.Fields(names), unknown.GetSpecifiedName()) {
			return usagef("%s is a flag of kops that cleat does not support: %s", dashes+unknown.GetSpecifiedName(), instead)
		}
	}
	return usageError{err}
}

// insteadOfKopsCommand returns "" for a word that is no command of kops below that one.
func insteadOfKopsCommand(below, word string) string {
	const edit = "use \"cleat edit cluster\", where "
	switch changes := below == "create" || below == "delete"; {
	case changes && slices.Contains([]string{"ig", "instancegroup", "instancegroups", "group"}, word):
		return edit + "the groups are"
	case changes && word == "sshpublickey":
		return edit + "it is ssh.publicKey"
	case below == "delete" && word == "instance":
		return "delete the server in Nova, and \"cleat update cluster\" replaces it"
	case below == "get" && word == "all":
		return "use \"cleat get cluster -o yaml\""
	case below == "cleat" && (word == "upgrade" || word == "reconcile"):
		return edit + "kubernetesVersion is, and then \"cleat rolling-update cluster\""
	}
	return ""
}

// onlyValue is a flag of kops of which cleat supports one value.
type onlyValue struct{ value, why string }

func (v onlyValue) String() string { return v.value }
func (v onlyValue) Type() string   { return v.value }

func (v onlyValue) Set(value string) error {
	if value != v.value {
		return errors.New("cleat supports only " + v.value + v.why)
	}
	return nil
}

func addKopsOnlyValues(flags *pflag.FlagSet) {
	for name, only := range map[string]onlyValue{
		"cloud":      {"openstack", ""},
		"topology":   {"private", ": only the API gets a floating IP"},
		"networking": {"flannel", ", which it installs"},
		"dns":        {"none", ": the API is reached by its address"},
	} {
		flags.Var(only, name, "Accepted as in kops, with this value alone.")
	}
	flags.Bool("os-octavia", true, "Accepted as in kops. The load balancer service is detected.")
}
