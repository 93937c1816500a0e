package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
)

// askTime is how long a delete tries to reach the Kubernetes API. It must also work for a cluster that is dead.
const askTime = 15 * time.Second

// Teardown returns what plans and runs the deletion of the cluster's resources.
func (r *Run) Teardown(withVolumes bool) *infra.Teardown {
	teardown := &infra.Teardown{Provisioner: r.infra, Volumes: withVolumes}
	if !r.InfrastructureOnly {
		teardown.AskAPI = r.askWhatToKeep
	}
	return teardown
}

// Delete removes the cluster's resources and then its state. It returns the last plan, which says what is kept.
func (r *Run) Delete(ctx context.Context, teardown *infra.Teardown, plan *infra.Plan) (*infra.Plan, error) {
	left, err := teardown.Run(ctx, plan)
	if err != nil {
		return left, fmt.Errorf("%w\nThe cluster's state is kept, so the same command continues from here", err)
	}
	return left, r.cluster.Forget(ctx)
}

// askWhatToKeep needs the cluster's keys but not its spec, which may be broken.
func (r *Run) askWhatToKeep(ctx context.Context, layout state.Layout) (answer infra.APIAnswer, err error) {
	server := r.URL(layout)
	if server == "" {
		return answer, fmt.Errorf("%w, since its address is unknown: name it with --api-server", infra.ErrAPISilent)
	}
	secrets, err := r.cluster.Secrets(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return answer, fmt.Errorf("%w without the cluster's keys: %w", infra.ErrAPISilent, err)
	}
	if err != nil {
		return answer, err
	}
	client, err := kube.Connect(server, secrets.PKI, r.Proxy)
	if err != nil {
		return answer, err
	}

	// An API server that is not ready may still answer the lists, so any status shows that it is worth asking.
	err = kube.RetryFor(ctx, askTime, func() error {
		if err := client.Ping(ctx); !errors.As(err, new(*apierrors.StatusError)) {
			return err
		}
		return nil
	})
	if err != nil {
		return answer, fmt.Errorf("%w at %s (%w): if it runs, check that api.access admits this machine, or use --api-server", infra.ErrAPISilent, server, err)
	}

	err = kube.RetryFor(ctx, askTime, func() (err error) {
		answer, err = readWhatToKeep(ctx, client)
		return err
	})
	if err != nil {
		return answer, fmt.Errorf("%w: repair the Kubernetes API at %s, or stop the control plane's servers to go on without it", err, server)
	}
	return answer, nil
}
