package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/checkup"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
)

// deleteCommand is the command "delete cluster".
type deleteCommand struct {
	*changeCommand
	volumes, backups, unregister bool
	kubeconfigPath               string
}

func newDeleteCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show what a cluster has created, and with --yes delete it",
		Long: "Show all that the cluster has created, the load balancers of its Services included. " +
			"With --yes, delete that, then\n" +
			"its state and its context in the kubeconfig. " +
			"Backups, volumes with data, addresses that were named or kept, and\n" +
			"whatever is another's stay, and are listed. The cluster's API is asked what to keep, if it still answers.",
		Example: "  cleat delete cluster --name dev.k8s.local --state swift://clusters\n" +
			"  cleat delete cluster --name dev.k8s.local --state swift://clusters --yes",
	}

	d := &deleteCommand{changeCommand: &changeCommand{target: newTarget(cmd, overrides)}}
	flags := cmd.Flags()
	d.allowLostRecord()
	d.addReportFlags()
	addRouteFlags(flags, &d.options.Route)
	flags.BoolVarP(&d.yes, "yes", "y", false, "Delete it.")
	flags.BoolVar(&d.volumes, "delete-volumes", false,
		"Also delete the volumes and snapshots that the cluster's driver made, with their data, unless its API says Retain.")
	flags.BoolVar(&d.backups, "delete-backups", false, "Also delete the backups of etcd, with their container or volume.")
	flags.BoolVar(&d.unregister, "unregister", false,
		"Delete only the state, with the cluster's keys. Its servers and all else go on running, and are listed.")
	flags.StringVar(&d.kubeconfigPath, "kubeconfig", "",
		"The kubeconfig `file` to take the cluster out of. Without it: KUBECONFIG or ~/.kube/config.")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		deletesData := d.volumes || d.backups
		if d.unregister && deletesData {
			return usagef("--unregister leaves the cloud as it is, so it cannot go with --delete-volumes or --delete-backups")
		}
		if err := d.check(); err != nil {
			return err
		}
		return d.withCluster(args, d.run)
	}
	return newGroup("delete", "Delete a cluster, or replace one of its servers", cmd, newDeleteInstanceCommand(overrides))
}

func (d *deleteCommand) run(ctx context.Context, stored *state.Cluster) (err error) {
	// A run that was cut short has removed a part of the state. If that run was an --unregister, the cluster must
	// go on running. If it was a full delete, it had finished with the cloud. So the cloud is left alone.
	if stored.HalfForgotten() {
		d.notef("An earlier run has removed the spec and the keys of %s, so this one deletes only the rest of the state.",
			stored.Name)
		d.unregister = true
	}

	if d.unregister {
		err = d.deleteState(ctx, stored)
	} else {
		err = d.deleteAll(ctx, stored)
	}
	if err != nil || !d.yes {
		return err
	}

	forgetLogin(d.store, stored.Name)
	if d.unregister {
		return nil // the cluster may still run
	}
	if err := kube.Unexport(expandHome(d.kubeconfigPath), stored.Mark()); err != nil {
		d.notef("warning: the cluster's context stays: %v", err)
	}
	return nil
}

func (d *deleteCommand) stateDeletion(stored *state.Cluster) infra.Change {
	return infra.Change{
		Action: infra.Delete,
		Kind:   "state",
		Name:   d.store.String() + "/" + stored.Name,
		Detail: "the spec and the keys",
	}
}

// deleteWithoutCloud deals with a delete that could not log in. It deletes only the state of a cluster that was never
// built and for which no cloud is configured at all. A login that fails may just be mistyped.
func (d *deleteCommand) deleteWithoutCloud(ctx context.Context, stored *state.Cluster, cause error) error {
	if stored.MayHaveResources() || ctx.Err() != nil {
		return d.reportUnplanned(stored, cause)
	}
	if errors.Is(cause, config.ErrNoCloud) {
		d.notef("The state says that nothing was built. The cloud was not asked: %v", cause)
		return d.deleteState(ctx, stored)
	}

	err := fault.Errorf("the state says that nothing was built, but the cloud cannot confirm that: %w", cause).
		WithFix("or delete only the state with --unregister")
	return d.reportUnplanned(stored, err)
}

// deleteAll deletes the cluster's resources and then its state. It asks the cloud even if the state says that nothing
// was built, since the state may be a backup from before the build.
func (d *deleteCommand) deleteAll(ctx context.Context, stored *state.Cluster) error {
	record := stored.Record()
	neverBuilt := !stored.MayHaveResources()
	run, stop, err := d.start(ctx, stored)
	if err != nil {
		return d.deleteWithoutCloud(ctx, stored, err)
	}
	defer stop()

	teardown := run.Teardown(d.volumes)
	plan, err := teardown.Plan(ctx)
	if err != nil {
		return d.reportUnplanned(stored, err)
	}

	run.PlanBackupsAtDeletion(ctx, plan, d.backups)
	foundNothing := len(plan.Changes)+len(plan.Problems) == 0
	if foundNothing && neverBuilt {
		return d.deleteState(ctx, stored)
	}

	projectUnknown := record.Lost && record.ProjectID == ""
	if foundNothing && projectUnknown {
		err := fault.Errorf("project %s has nothing with the ID %s", d.cloud.Login().ProjectName, record.ID).
			WithFix("check --cluster-id and the login, or delete only the state with --unregister")
		return d.reportUnplanned(stored, err)
	}

	plan.Changes = append(plan.Changes, d.stateDeletion(stored))
	return d.showAndApply(stored, plan, func(report *changeReport) error {
		teardown.Announce = func(changes []infra.Change) { d.announce(report, changes) }
		left, err := run.Delete(ctx, teardown, plan, d.backups)
		report.addKept(left.Changes)
		report.summary = "Cluster " + stored.Name + " is deleted."
		return err
	})
}

// announce adds the changes of a later plan to the report, and shows them before they are made.
func (d *deleteCommand) announce(report *changeReport, changes []infra.Change) {
	report.Changes = slices.Concat(report.Changes, changes)
	if *d.format != outputJSON {
		fmt.Fprintln(d.cmd.OutOrStdout(), "Another look at the cloud adds this to the plan:")
		printChanges(d.cmd.OutOrStdout(), changes)
	}
}

// deleteState deletes only the state, and needs no cloud. It lists every resource that the state records, since
// that list is gone afterwards.
func (d *deleteCommand) deleteState(ctx context.Context, stored *state.Cluster) error {
	record := stored.Record()
	var kept []infra.Change
	for _, key := range slices.Sorted(maps.Keys(record.Resources)) {
		kind, name, _ := strings.Cut(key, "/")
		kept = append(kept, infra.Change{Action: infra.Keep, Kind: kind, Name: name, ID: record.Resources[key].ID})
	}

	plan := &infra.Plan{
		Changes:  append(slices.Clone(kept), d.stateDeletion(stored)),
		Warnings: []string{},
		Problems: spec.Problems{},
	}

	summary := "The state of " + stored.Name + " is deleted."
	if stored.MayHaveResources() {
		plan.Warnf("nothing in the cloud is deleted or stopped: the %s that the state records, "+
			"and the load balancers, addresses and volumes of Services and claims stay. They carry the ID %s. "+
			"Without the state, cleat cannot change the cluster, make a kubeconfig or open a backup",
			checkup.Count(len(kept), "resource"), record.ID)
		summary += " Whatever the cluster has in the cloud goes on running; it carries the ID " + record.ID + "."
	}

	return d.showAndApply(stored, plan, func(report *changeReport) error {
		report.Kept, report.summary = kept, summary
		return stored.Forget(ctx)
	})
}
