package cluster

import (
	"context"
	"errors"
	"fmt"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/rollout"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// Update runs a plan, and returns when every Node is Ready and initialised and every add-on is rolled out. The result
// is nil for InfrastructureOnly.
func (r *Run) Update(ctx context.Context, plan *infra.Plan) (*Health, error) {
	if err := r.converge(ctx, plan, r.buildRequest()); err != nil {
		return nil, err
	}
	if r.InfrastructureOnly {
		return nil, r.checkServersRun(ctx)
	}
	if r.mayLackPodNetwork() {
		h := newHealth()
		h.AwaitsPodNetwork = true
		return h, nil
	}
	return r.finishUpdate(ctx)
}

// finishUpdate waits for a valid cluster. That is also the end of a restore.
func (r *Run) finishUpdate(ctx context.Context) (*Health, error) {
	h, err := r.awaitHealth(ctx)
	if err != nil {
		return h, err
	}
	return h, r.cluster.Change(ctx, func(record *state.Record) { record.Restored = "" })
}

// mayLackPodNetwork reports whether the pod network is the operator's to install, and no Node has been Ready yet.
func (r *Run) mayLackPodNetwork() bool {
	serving := r.machines(func(m state.Machine) bool { return m.Stage.Reached(state.Serving) })
	return r.cluster.Spec.Networking == spec.NoNetworking && len(serving) == 0
}

// converge builds the cloud's resources of a plan, and then brings the cluster into line with them.
func (r *Run) converge(ctx context.Context, plan *infra.Plan, request infra.Request) error {
	plan, err := r.infra.Build(ctx, plan, request)
	if err != nil || r.InfrastructureOnly {
		return err
	}
	if err := r.awaitAPI(ctx); err != nil {
		return err
	}
	retirement, err := r.planRetirement(ctx, plan.Retire)
	if err != nil {
		return err
	}

	if err := r.convergeKubernetes(ctx, plan.Retire, retirement); err != nil {
		uncordonErr := r.uncordonAfterFailure(ctx)
		return errors.Join(err, uncordonErr)
	}
	return nil
}

// convergeKubernetes has the new servers join before any that is in service leaves. retiring names all that leave.
func (r *Run) convergeKubernetes(ctx context.Context, retiring []string, retirement rollout.Retirement) error {
	// A run that was killed may have left Nodes cordoned that are now to stay.
	if err := r.uncordonExcept(ctx, retiring); err != nil {
		return err
	}
	if err := r.retireOutOfService(ctx, retirement); err != nil {
		return err
	}
	if err := r.ensureBackupVolume(ctx); err != nil {
		return err
	}
	if err := r.installAddons(ctx); err != nil {
		return err
	}
	if err := r.updateNodes(ctx, retiring); err != nil {
		return err
	}
	if err := r.joinAll(ctx, retiring); err != nil {
		return err
	}
	if err := r.retireInService(ctx, retirement); err != nil {
		return err
	}
	if err := r.updateImages(ctx); err != nil {
		return err
	}
	return r.encryptSecrets(ctx)
}

// convergeCloud brings the cloud into line with the machines' new stages: it adds and removes members of the API's
// load balancer, and deletes the servers that are released.
func (r *Run) convergeCloud(ctx context.Context) error {
	if _, err := r.infra.Converge(ctx, r.buildRequest()); err != nil {
		return err
	}
	return r.connect()
}

const stepAwaitAPI = "await the Kubernetes API"

// awaitAPI connects to the Kubernetes API, and waits until it answers.
func (r *Run) awaitAPI(ctx context.Context) error {
	if err := r.connect(); err != nil {
		return err
	}
	if !r.cluster.Record().Initialised {
		return r.step(ctx, stepAwaitAPI, r.awaitFirstServer)
	}
	if err := r.kube.Ping(ctx); err == nil {
		return nil // there is no wait to report
	}

	return r.readOnlyStep(ctx, stepAwaitAPI, func(ctx context.Context) error {
		err := kube.RetryFor(ctx, min(r.Wait, kube.RetryTime), func() error { return r.kube.Ping(ctx) })
		if err != nil {
			return errUnreachable(r.kube.Config.Host, err)
		}
		return nil
	})
}

// awaitFirstServer waits for kubeadm init to bring up the API, and records that no other server may run it.
func (r *Run) awaitFirstServer(ctx context.Context) error {
	first := r.machines(func(m state.Machine) bool { return m.First && !m.Stage.Reached(state.Leaving) })[0]

	err := kube.RetryFor(ctx, r.Wait, func() error { return r.kube.Ping(ctx) })
	if err != nil {
		console := r.consoleExcerpt(ctx, first.Name)
		failure := fault.Errorf("after %s %w", r.Wait, errUnreachable(r.kube.Config.Host, err)).WithFix(
			"if instead the server has failed, correct the spec, delete server %s and run this command again",
			r.serverID(first.Name))
		return fmt.Errorf("%w.%s", failure, console)
	}

	return r.cluster.Change(ctx, func(record *state.Record) {
		record.Initialised = true
		record.SecretsEncrypted = first.Inputs.EncryptsSecrets
		record.Machine(first.Name).Stage = state.Invited
	})
}
