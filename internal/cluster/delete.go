package cluster

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// deleteAPITime is how long a delete tries to reach the Kubernetes API. It is short, since the cluster may be dead.
const deleteAPITime = 15 * time.Second

// Teardown returns what plans and runs the deletion of the cluster's resources.
func (r *Run) Teardown(withVolumes bool) *infra.Teardown {
	teardown := &infra.Teardown{Provisioner: r.infra, Volumes: withVolumes}
	if !r.InfrastructureOnly {
		teardown.AskAPI = r.askWhatToKeep
	}
	return teardown
}

// Delete removes the cluster's resources and then its state. It returns the last plan, which says what is kept.
// The backups stay, with the keys that open them, unless withBackups is set.
func (r *Run) Delete(
	ctx context.Context, teardown *infra.Teardown, plan *infra.Plan, withBackups bool,
) (*infra.Plan, error) {
	left, err := teardown.Run(ctx, plan)
	if err == nil {
		r.PlanBackupsAtDeletion(ctx, left, withBackups) // the cluster may have written another since the preview
		err = r.settleBackups(ctx, withBackups)
	}
	if err != nil {
		return left, fault.Wrap(err).WithNote("The cluster's state is kept, so the same command continues from here")
	}
	return left, r.cluster.Forget(ctx)
}

// askWhatToKeep asks the Kubernetes API which volumes, snapshots and addresses must outlive the cluster. It needs the
// cluster's keys but not its spec, which may be broken.
func (r *Run) askWhatToKeep(ctx context.Context, layout state.Layout) (answer infra.APIAnswer, err error) {
	server := r.URL(layout)
	if server == "" {
		return answer, fault.Errorf("the Kubernetes API does not answer, since its address is unknown").
			WithFix("name it with --api-server")
	}

	secrets, err := r.cluster.Secrets(ctx)
	if err != nil {
		return answer, err
	}
	client, err := r.newClient(server, secrets.PKI)
	if err != nil {
		return answer, err
	}

	// An API server that is not ready may still answer the lists, so any status shows that it is worth asking.
	err = kube.RetryFor(ctx, deleteAPITime, func() error {
		err := client.Ping(ctx)
		if errors.As(err, new(*apierrors.StatusError)) {
			return nil
		}
		return err
	})
	if err != nil {
		return answer, fault.Errorf("the Kubernetes API does not answer at %s (%w)", server, err).
			WithFix("if it runs, check that api.access admits this machine, or use --api-server")
	}

	err = kube.RetryFor(ctx, deleteAPITime, func() (err error) {
		answer, err = readWhatToKeep(ctx, client)
		return err
	})
	if err != nil {
		return answer, fault.Wrap(err).
			WithFix("repair the Kubernetes API at %s, or stop the control plane's servers to go on without it", server)
	}
	return answer, nil
}
