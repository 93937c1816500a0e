package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/cluster/machineset"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// upgradeCommand is the command "upgrade cluster".
type upgradeCommand struct {
	replaceCommand
	version string
	yes     bool
}

func newUpgradeCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show the next version of Kubernetes, and with --yes put it in the spec",
		Long: "Show the version of Kubernetes to go to next: the newest patch release that this cleat knows, and\n" +
			"after that the next minor version. With --yes, save it in the spec. No server changes before\n" +
			"\"cleat rolling-update cluster\".",
		Example: "  cleat upgrade cluster --name dev.k8s.local --state swift://clusters --yes",
	}

	u := &upgradeCommand{replaceCommand: replaceCommand{target: newTarget(cmd, overrides)}}
	flags := cmd.Flags()
	flags.StringVar(&u.version, "kubernetes-version", "", "The `version` to go to, in place of the recommended one.")
	flags.BoolVarP(&u.yes, "yes", "y", false, "Save the spec.")
	format := addOutputFlag(flags)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd, "kubernetes-version"); err != nil {
			return err
		}
		u.format = *format
		return u.withCluster(args, u.run)
	}
	return newGroup("upgrade", "Move a cluster's spec to a later Kubernetes", cmd)
}

func (u *upgradeCommand) run(ctx context.Context, stored *state.Cluster) error {
	if stored.SpecErr != nil {
		return stored.SpecErr
	}
	report, current := newSpecReport(stored.Name), stored.Spec.KubernetesVersion
	wanted := cmp.Or(strings.TrimPrefix(u.version, "v"), spec.NextVersion(current), current)
	if wanted == current {
		u.notef("The spec of %s has Kubernetes %s, so there is nothing to change.", stored.Name, current)
		return u.finish(report, "")
	}

	text, err := spec.WithKubernetesVersion(stored.Text, wanted)
	if err != nil {
		return err
	}
	upgraded, err := stored.CheckReplacement(text)
	if err != nil {
		return err
	}
	if problems := machineset.CheckVersions(upgraded, stored.Record().Machines); len(problems) > 0 {
		return spec.Problems(problems)
	}
	report.Diff = spec.Diff(stored.Spec, upgraded)
	u.printDiff(report.Diff, true)

	if !u.yes {
		u.notef("Add --yes to save that in the spec.")
		report.Pending = true
		return u.finish(report, "")
	}
	if err := stored.Replace(ctx, text); err != nil {
		return err
	}
	u.notef("Saved the spec of %s. To see what that replaces:\n  %s", stored.Name, u.command("rolling-update"))
	report.Saved = true
	return u.finish(report, "")
}
