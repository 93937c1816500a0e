package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cleat/internal/fault"
)

// acceptOldNames lets the --master-* flags of older guides stand for --control-plane-*.
func acceptOldNames(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	renamed := []string{"count", "size", "zones", "image", "volume-size", "security-groups", "interval"}
	rest, isOld := strings.CutPrefix(name, "master-")
	if isOld && slices.Contains(renamed, rest) {
		name = "control-plane-" + rest
	}
	return pflag.NormalizedName(name)
}

// takesKopsFlags is the key of the annotation that marks a command whose users may come from kops.
const takesKopsFlags = "kops"

// insteadOfKopsFlag says what to do without a flag that only kops has. It returns "" for any other flag, and for a
// command that kops does not have.
func insteadOfKopsFlag(cmd *cobra.Command, flag string) string {
	if _, marked := cmd.Annotations[takesKopsFlags]; !marked {
		return ""
	}

	switch flag {
	case "bastion", "bastion-image", "bastion-interval":
		return "cleat needs no SSH; for your own, put a server on the cluster's subnet"
	case "associate-public-ip":
		return "servers get no floating IP of their own"
	case "etcd-storage-type", "etcd-clusters":
		return "etcd lives on the root disk; see --control-plane-volume-size, and rootVolume.type in the spec"
	case "utility-subnets":
		return "a cluster has one subnet, which --subnets can name"
	case "dns-zone", "api-public-name", "master-public-name":
		return "cleat makes no DNS records; list your own names under api.extraNames in the spec"
	case "target", "out":
		return "cleat builds the cluster itself; -o json prints the plan"
	case "phase", "lifecycle-overrides":
		return "--wait-for infrastructure is the one place to stop early"
	case "cloudonly", "fail-on-drain-error":
		return "cleat removes no server that it has not drained; delete a dead server, and the next update replaces it"
	case "fail-on-validate-error", "validate-count":
		return "a rolling update always stops at a server that does not get Ready"
	case "set", "unset", "override":
		return "write the spec with --dry-run, edit it, and use \"cleat create -f\""
	case "cloud-labels":
		return "labels for Nodes go under the group in the spec"
	case "authorization":
		return "it is always RBAC"
	case "ipv6":
		return "cleat builds IPv4 clusters"
	case "channel", "config-base", "discovery-store", "user", "vpc",
		"v", "interactive", "post-drain-delay", "allow-kops-downgrade":
		return "leave it out"
	case "wait", "interval", "count":
		if cmd.Parent().Name() == "delete" {
			return "cleat waits for each deletion itself"
		}
	}
	return ""
}

// insteadOfKopsCommand says what to do without a command that only kops has, such as the word "ig" below "delete".
// It returns "" for any other word.
func insteadOfKopsCommand(below, word string) string {
	const edit = "use \"cleat edit cluster\", where "
	changes := below == "create" || below == "delete"
	switch {
	case changes && slices.Contains([]string{"ig", "instancegroup", "instancegroups", "group"}, word):
		return edit + "the groups are"
	case changes && word == "sshpublickey":
		return edit + "it is ssh.publicKey"
	case below == "get" && word == "all":
		return "use \"cleat get cluster -o yaml\""
	case below == "cleat" && word == "reconcile":
		return "use \"cleat rolling-update cluster\", which does an update first"
	}
	return ""
}

// onlyValue is a flag of kops of which cleat supports one value.
type onlyValue struct{ value, why string }

func (v onlyValue) String() string { return v.value }
func (v onlyValue) Type() string   { return v.value }

func (v onlyValue) Set(value string) error {
	if value != v.value {
		return fault.Errorf("can only be %s%s", v.value, v.why).WithFix("leave it out")
	}
	return nil
}

func addKopsOnlyValues(flags *pflag.FlagSet) {
	for name, only := range map[string]onlyValue{
		"cloud":    {value: "openstack", why: ""},
		"topology": {value: "private", why: ": only the API gets a floating IP"},
		"dns":      {value: "none", why: ": the API is reached by its address"},
	} {
		flags.Var(only, name, "Accepted as in kops, with this value alone.")
	}
	flags.Bool("os-octavia", true, "Accepted as in kops. The load balancer service is detected.")
}
