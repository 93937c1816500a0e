package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
)

func newDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster [NAME]",
		Short: "Show what a cluster has created, and with --yes delete it",
		Long: "Show all that the cluster has created, the load balancers of its Services included. With --yes, delete that, then\n" +
			"its state and its context in the kubeconfig. Volumes with data are kept unless asked for. The cluster's API is not contacted.",
		Example: "  cleat delete cluster --name dev.k8s.local --state swift://clusters\n  cleat delete cluster --name dev.k8s.local --state swift://clusters --yes",
	}
	c, flags := &changer{target: newTarget(cmd)}, cmd.Flags()
	c.format = addOutputFlag(flags)
	flags.BoolVarP(&c.yes, "yes", "y", false, "Delete it.")
	volumes := flags.Bool("delete-volumes", false, "Also delete the volumes and snapshots that the cluster's driver made, with their data.")
	unregister := flags.Bool("unregister", false, "Delete only the state, with the cluster's keys, and leave the cloud as it is.")
	kubeconfig := flags.String("kubeconfig", "", "The kubeconfig `file` to take the cluster out of. Without it: KUBECONFIG or ~/.kube/config.")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if *unregister && *volumes {
			return usagef("--unregister leaves the cloud as it is, so it cannot go with --delete-volumes")
		}
		return c.withCluster(args, func(ctx context.Context, stored *state.Cluster) (err error) {
			if record := stored.Record(); *unregister || record.ProjectID == "" && len(record.Resources) == 0 {
				err = c.unregister(ctx, stored)
			} else {
				err = c.delete(ctx, stored, *volumes)
			}
			if err != nil || !c.yes {
				return err
			}
			if forgetLogin(c.store, stored.Name); *unregister {
				return nil // the cluster still runs
			}
			if err := kube.Unexport(expandHome(*kubeconfig), stored.Mark()); err != nil {
				c.notef("warning: the cluster's context stays: %v", err)
			}
			return nil
		})
	}
	return newGroup("delete", "Delete a cluster", cmd)
}

func (c *changer) stateDeletion(stored *state.Cluster) infra.Change {
	return infra.Change{Action: infra.Delete, Kind: "state", Name: c.store.String() + "/" + stored.Name, Detail: "the spec and the keys"}
}

func (c *changer) delete(ctx context.Context, stored *state.Cluster, volumes bool) error {
	run, stop, err := c.start(ctx, stored)
	if err != nil {
		return err
	}
	defer stop()
	plan, err := run.PlanDelete(ctx, volumes)
	if err != nil {
		return err
	}
	plan.Changes = append(plan.Changes, c.stateDeletion(stored))
	return c.carryOut(stored, plan, func(report *changeReport) error {
		left, err := run.Delete(ctx, plan, volumes)
		if err == nil {
			report.Kept, report.end = left.Changes, "Cluster "+stored.Name+" is deleted."
		}
		return err
	})
}

// unregister needs no cloud.
func (c *changer) unregister(ctx context.Context, stored *state.Cluster) error {
	plan, resources := &infra.Plan{Warnings: []string{}, Problems: []string{}}, stored.Record().Resources
	for _, key := range slices.Sorted(maps.Keys(resources)) {
		kind, name, _ := strings.Cut(key, "/")
		plan.Changes = append(plan.Changes, infra.Change{Action: infra.Keep, Kind: kind, Name: name, ID: resources[key].ID})
	}
	if len(resources) > 0 {
		plan.Warnf("without the state, cleat can neither change nor delete these resources, and can make no new kubeconfig")
	}
	plan.Changes = append(plan.Changes, c.stateDeletion(stored))
	return c.carryOut(stored, plan, func(report *changeReport) error {
		report.end = "The state of " + stored.Name + " is deleted."
		return stored.Forget(ctx)
	})
}
