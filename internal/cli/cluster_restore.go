package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cleat/internal/cluster"
	"cleat/internal/cluster/state"
)

// restoreCommand is the command "restore cluster".
type restoreCommand struct {
	*changeCommand
	restoring cluster.Restoring
	cancel    bool
}

func newRestoreCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show what a restore would do, and with --yes rebuild the control plane from a backup",
		Long: "Show what a restore would do. With --yes, rebuild a lost or broken control plane from a backup. The API's\n" +
			"address, the workers, the load balancers and the volumes stay. What the cluster has made in the cloud since\n" +
			"the backup is listed, and stays too. A run that is cut short continues when it is repeated.",
		Example: "  cleat restore cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat restore cluster --name dev.k8s.local --state swift://clusters --backup 20270131T120000Z-manual --yes",
	}

	r := &restoreCommand{changeCommand: addBuildFlags(newTarget(cmd, overrides), "Restore it.")}
	r.format = addOutputFlag(cmd.Flags())
	flags := cmd.Flags()
	flags.StringVar(&r.restoring.Backup, "backup", "",
		"The backup's `name`, as \"cleat get backups\" lists it. Without it: the newest that no restore took.")
	flags.BoolVar(&r.restoring.Force, "force", false,
		"Restore although control plane servers are left. They are stopped, and deleted at the end.")
	flags.BoolVar(&r.restoring.SkipBackup, "skip-backup", false, "Take no backup first, even if the API still answers.")
	flags.BoolVar(&r.cancel, "cancel", false, "Give up a restore that has not ended, and start the former servers again.")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if err := refuseEmpty(cmd, "backup"); err != nil {
			return err
		}
		if r.cancel && r.restoring != (cluster.Restoring{}) {
			return usagef("--cancel restores nothing").withFix("leave out --backup, --force and --skip-backup")
		}
		return r.withCluster(args, r.run)
	}
	return newGroup("restore", "Rebuild a cluster's control plane from a backup", cmd)
}

func (r *restoreCommand) run(ctx context.Context, stored *state.Cluster) error {
	run, stop, err := r.start(ctx, stored)
	if err != nil {
		return r.reportUnplanned(stored, err)
	}
	defer stop()

	if r.cancel {
		return r.giveUp(ctx, run, stored)
	}
	plan, err := run.PlanRestore(ctx, r.restoring)
	if err != nil {
		return r.reportUnplanned(stored, err)
	}

	return r.showAndApply(stored, plan.Plan, func(report *changeReport) (err error) {
		report.Health, err = run.Restore(ctx, plan)
		report.API = r.options.URL(stored.Record().Layout)
		report.summary = "Cluster " + stored.Name + " is restored from " + plan.Backup() +
			", and ready at " + report.API + "."
		report.addKept(plan.Changes)
		return err
	})
}

func (r *restoreCommand) giveUp(ctx context.Context, run *cluster.Run, stored *state.Cluster) error {
	plan, err := run.PlanCancelRestore(ctx)
	if err != nil {
		return r.reportUnplanned(stored, err)
	}
	return r.showAndApply(stored, plan, func(report *changeReport) (err error) {
		report.Health, err = run.CancelRestore(ctx, plan)
		report.summary = "Cluster " + stored.Name + " runs on its former control plane again."
		return err
	})
}
