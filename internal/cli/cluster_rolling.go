package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cleat/internal/cluster"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

const skipBackupBeforeUpgrade = "Take no backup before the control plane gets another version."

// rollingFlags choose the servers of a rolling update, and its pace.
type rollingFlags struct {
	force, skipBackup              bool
	groups, roles                  []string
	workerPause, controlPlanePause time.Duration
}

func addRollingFlags(flags *pflag.FlagSet) *rollingFlags {
	f := &rollingFlags{}
	flags.BoolVar(&f.force, "force", false, "Also replace servers that are up to date.")
	flags.BoolVar(&f.skipBackup, "skip-backup", false, skipBackupBeforeUpgrade)
	flags.StringSliceVar(&f.groups, "instance-group", nil, "Only the `groups` with these names.")
	flags.StringSliceVar(&f.roles, "instance-group-roles", nil, "Only the groups with these `roles`: control-plane, node.")
	flags.DurationVar(&f.workerPause, "node-interval", 15*time.Second, "The pause after each worker.")
	flags.DurationVar(&f.controlPlanePause, "control-plane-interval", 15*time.Second,
		"The pause after each control plane server.")
	return f
}

// rolling checks the flags, and returns what they ask for.
func (f *rollingFlags) rolling(flags *pflag.FlagSet) (cluster.Rolling, error) {
	rolling := cluster.Rolling{
		Force:      f.force,
		SkipBackup: f.skipBackup,
		Groups:     f.groups,
		Pauses:     map[spec.Role]time.Duration{spec.Worker: f.workerPause, spec.ControlPlane: f.controlPlanePause},
	}

	for _, name := range f.roles {
		switch strings.ToLower(name) {
		case "node":
			rolling.Roles = append(rolling.Roles, spec.Worker)
		case "control-plane", "controlplane", "master":
			rolling.Roles = append(rolling.Roles, spec.ControlPlane)
		default:
			return rolling, usagef("--instance-group-roles has %q", name).withFix("use control-plane or node")
		}
	}

	emptyGroups := flags.Changed("instance-group") && len(f.groups) == 0
	emptyRoles := flags.Changed("instance-group-roles") && len(f.roles) == 0
	if emptyGroups || emptyRoles {
		return rolling, usagef("an empty --instance-group or --instance-group-roles would mean every group").
			withFix("give a value, or leave it out")
	}
	return rolling, nil
}

func newRollingUpdateCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show which servers are outdated, and with --yes replace them",
		Long: "Show which servers differ from the spec. " +
			"With --yes, do all that \"cleat update cluster\" would, and then replace\n" +
			"them, the control plane first, and one at a time unless a group has a maxSurge. A server is drained only\n" +
			"once its successor is Ready. An upgrade of Kubernetes starts with a backup.",
		Example: "  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat rolling-update cluster --name dev.k8s.local --state swift://clusters --instance-group nodes --yes",
	}

	t := newTarget(cmd, overrides)
	c := addBuildFlags(t, "Replace the servers.")
	flags := cmd.Flags()
	flags.SetNormalizeFunc(acceptOldNames)
	c.addReportFlags()
	given := addRollingFlags(flags)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		rolling, err := given.rolling(flags)
		if err != nil {
			return err
		}
		if err := c.check(); err != nil {
			return err
		}
		return c.withCluster(args, func(ctx context.Context, stored *state.Cluster) error {
			return c.roll(ctx, stored, rolling)
		})
	}
	return newGroup("rolling-update", "Replace a cluster's outdated servers", cmd)
}

func (c *changeCommand) roll(ctx context.Context, stored *state.Cluster, rolling cluster.Rolling) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}
	defer stop()

	plan, err := run.PlanRolling(ctx, rolling)
	if err != nil {
		return c.reportUnplanned(stored, err)
	}

	return c.showAndApply(stored, plan, func(report *changeReport) (err error) {
		report.Health, err = run.RollingUpdate(ctx, plan, rolling)
		report.summary = "Cluster " + stored.Name + " is ready."
		return err
	})
}

func newDeleteInstanceCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "instance SERVER",
		Aliases: []string{"server"},
		Short:   "Show what replacing one server takes, and with --yes drain and replace it",
		Long: "Replace the server with this name or ID. With --yes, do all that \"cleat update cluster\" would, wait\n" +
			"until a successor is Ready, and then drain and delete the server. For fewer servers, lower the group's count.",
		Example: "  cleat delete instance dev-nodes-2 --name dev.k8s.local --state swift://clusters --yes",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return usagef("%s takes the name or the ID of one server, but got %q", cmd.CommandPath(), args)
			}
			return nil
		},
	}

	c := addBuildFlags(newTarget(cmd, overrides), "Replace the server.")
	c.addReportFlags()
	var rolling cluster.Rolling
	cmd.Flags().BoolVar(&rolling.SkipBackup, "skip-backup", false, skipBackupBeforeUpgrade)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := c.check(); err != nil {
			return err
		}
		rolling.Server = args[0]
		return c.withCluster(nil, func(ctx context.Context, stored *state.Cluster) error {
			return c.roll(ctx, stored, rolling)
		})
	}
	return cmd
}
