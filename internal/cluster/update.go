package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
)

// The actions that a plan has beyond infra's.
const (
	actionJoin    = "join"
	actionDrain   = "drain"
	actionReplace = "replace"
)

// Plan says what Update would do. It writes nothing.
func (r *Run) Plan(ctx context.Context) (*infra.Plan, error) {
	if err := r.unlock(ctx); err != nil {
		return nil, err
	}
	plan, err := r.planBuild(ctx, "")
	if err != nil {
		return nil, err
	}
	if len(plan.Outdated) > 0 {
		plan.Warnf("%d servers differ from the spec, and stay until \"cleat rolling-update cluster\" replaces them", len(plan.Outdated))
	}
	if r.InfrastructureOnly {
		if len(plan.Retire) > 0 {
			plan.Warnf("%d servers must be drained before they are deleted, which needs the Kubernetes API: run this without --wait-for infrastructure", len(plan.Retire))
		}
		return plan, nil
	}
	r.planLosses(ctx, plan, plan.Retire)
	return plan, r.planKubernetes(ctx, plan)
}

func (r *Run) planKubernetes(ctx context.Context, plan *infra.Plan) error {
	add := func(action, kind, name, detail string) {
		plan.Changes = append(plan.Changes, infra.Change{Action: action, Kind: kind, Name: name, Detail: detail})
	}
	for _, m := range plan.Record.Machines {
		switch {
		case slices.Contains(plan.Retire, m.Name) && infra.ServerID(plan.Record, m.Name) == "":
			add(infra.Delete, "Node", m.Name, "its server is gone")
		case slices.Contains(plan.Retire, m.Name):
			add(actionDrain, "server", m.Name, "and then delete it")
		case m.Stage.Reached(state.Booted) && !m.Stage.Reached(state.Serving):
			add(actionJoin, "server", m.Name, "")
		}
	}
	pending := []string{"the pod network, the cloud controller and the volume driver"}
	secret := secretPlan{isNew: true, issue: true}
	if plan.Record.Initialised {
		var err error
		if pending, secret, err = r.outdatedAddons(ctx, plan.Record); err != nil {
			plan.Warnf("the add-ons were not compared: %v", err)
		}
	}
	if secret.issue && r.Credential == nil {
		add(infra.Create, "application credential", r.cluster.Mark(), "")
		if !r.Cloud.MayCreateCredentials() {
			plan.Problems.Addf("the cluster needs an application credential of its own, which Keystone does not let this login create: " +
				"log in with a password, or make one and name its clouds.yaml or cloud.conf in --cluster-cloud-config")
		}
	}
	for _, name := range pending {
		add(infra.Update, "add-on", name, "")
	}
	r.checkLogin(plan)
	r.checkOverrides(plan, secret.isNew)
	r.checkGivenCredential(ctx, plan)
	return context.Cause(ctx)
}

func (r *Run) outdatedAddons(ctx context.Context, record *state.Record) (names []string, secret secretPlan, err error) {
	r.kube, err = kube.Connect(r.URL(record.Layout), r.secrets.PKI, r.Proxy)
	if err == nil {
		err = r.kube.Ping(ctx)
	}
	if err != nil {
		return nil, secretPlan{}, unreachableAt(r.URL(record.Layout), err)
	}
	secret, err = r.planSecret(ctx, record)
	if err != nil {
		return nil, secretPlan{}, err
	}
	images, err := r.outdatedImages(ctx)
	if err != nil {
		return nil, secretPlan{}, err
	}
	if names, err = addons.Outdated(ctx, r.kube.Config, r.addonOptions(record.Layout)); secret.write {
		names = append(names, "Secret/"+addons.SecretName)
	}
	for _, change := range images {
		names = append(names, change.Name+" to "+change.Image)
	}
	return names, secret, err
}

func (r *Run) unreachable(err error) error { return unreachableAt(r.kube.Config.Host, err) }

func unreachableAt(address string, err error) error {
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return fmt.Errorf("what answers at %s is not this cluster (%w): check the address, any proxy, and this machine's clock", address, err)
	}
	return fmt.Errorf("the Kubernetes API at %s does not answer (%w): check that api.access admits this machine, or reach it through a tunnel with --api-server",
		address, err)
}

func (r *Run) addonOptions(layout state.Layout) addons.Options {
	c := r.cluster.Spec
	return addons.Options{
		ClusterName: r.cluster.Mark(), ClusterID: r.cluster.Record().ID, Image: c.CleatImage, Registry: c.Bootstrap.ImageRegistry,
		PodCIDR: c.Network.PodCIDR, Proxy: c.Bootstrap.Proxy, NoProxy: c.Bootstrap.NoProxy, ControlPlaneCount: c.ControlPlane().Count,
		Volumes: layout.Cinder, VolumeType: c.Storage.VolumeType, IgnoreVolumeZone: c.Storage.IgnoreVolumeZone,
	}
}

// Update runs a plan, and returns when every Node is Ready and initialised and every add-on is rolled out. The result
// is nil for InfrastructureOnly.
func (r *Run) Update(ctx context.Context, plan *infra.Plan) (*Health, error) {
	if err := r.converge(ctx, plan, r.request("")); err != nil {
		return nil, err
	}
	if r.InfrastructureOnly {
		return nil, r.checkServersRun(ctx)
	}
	return r.awaitHealth(ctx)
}

// converge adds before it removes, except for what is dead already.
func (r *Run) converge(ctx context.Context, plan *infra.Plan, request infra.Request) error {
	plan, err := r.infra.Build(ctx, plan, request)
	if err != nil || r.InfrastructureOnly {
		return err
	}
	if err := r.awaitAPI(ctx); err != nil {
		return err
	}
	dead, alive, err := r.sortLeavers(ctx, plan.Retire)
	if err != nil {
		return err
	}
	for _, stage := range []func(context.Context) error{
		func(ctx context.Context) error { return r.uncordon(ctx, plan.Retire) },
		func(ctx context.Context) error { return r.retireDead(ctx, dead, alive) },
		r.installAddons,
		func(ctx context.Context) error { return r.joinAll(ctx, plan.Retire) },
		func(ctx context.Context) error { return r.retireAlive(ctx, alive) },
		r.updateImages,
	} {
		if err := stage(ctx); err != nil {
			return errors.Join(err, r.uncordonAfterFailure(ctx))
		}
	}
	return nil
}

// rebuild brings the cloud into line with a change of the record.
func (r *Run) rebuild(ctx context.Context) error {
	if _, err := r.infra.Converge(ctx, r.request("")); err != nil {
		return err
	}
	return r.connect()
}

func (r *Run) awaitAPI(ctx context.Context) error {
	if err := r.connect(); err != nil {
		return err
	}
	if r.cluster.Record().Initialised {
		if r.kube.Ping(ctx) == nil {
			return nil
		}
		return r.watch(ctx, "await the Kubernetes API", func(ctx context.Context) error {
			if err := kube.RetryFor(ctx, min(r.Wait, kube.RetryTime), func() error { return r.kube.Ping(ctx) }); err != nil {
				return r.unreachable(err)
			}
			return nil
		})
	}
	founder := r.machines(func(m state.Machine) bool { return m.First && !m.Stage.Reached(state.Leaving) })[0]
	return r.step(ctx, "await the Kubernetes API", func(ctx context.Context) error {
		if err := kube.RetryFor(ctx, r.Wait, func() error { return r.kube.Ping(ctx) }); err != nil {
			return fmt.Errorf("after %s %w. If instead the server has failed, correct the spec, delete server %s and run this command again.%s",
				r.Wait, r.unreachable(err), infra.ServerID(r.cluster.Record(), founder.Name), r.console(ctx, founder.Name))
		}
		return r.cluster.Change(ctx, func(record *state.Record) {
			record.Initialised, record.Machine(founder.Name).Stage = true, state.Invited
		})
	})
}

func (r *Run) installAddons(ctx context.Context) error {
	options := r.addonOptions(r.cluster.Record().Layout)
	var secret secretPlan
	var outdated []string
	err := kube.Retry(ctx, func() (err error) {
		if secret, err = r.planSecret(ctx, r.cluster.Record()); err == nil {
			outdated, err = addons.Outdated(ctx, r.kube.Config, options)
		}
		return err
	})
	if err == nil && secret.write {
		err = r.step(ctx, "give the cluster its cloud credential", func(ctx context.Context) error { return r.writeSecret(ctx, secret) })
	}
	if err != nil || len(outdated) == 0 {
		return err
	}
	return r.step(ctx, "install the add-ons", func(ctx context.Context) error {
		return kube.Retry(ctx, func() error { _, err := addons.Apply(ctx, r.kube.Config, options); return err })
	})
}

// outdatedImages moves kube-proxy to the spec's version only once all of the control plane has it.
func (r *Run) outdatedImages(ctx context.Context) ([]kube.ImageChange, error) {
	version := r.cluster.Spec.KubernetesVersion
	if len(r.machines(func(m state.Machine) bool { return isControlPlane(m) && m.Inputs.KubernetesVersion != version })) > 0 {
		version = ""
	}
	return r.kube.OutdatedImages(ctx, r.cluster.Spec.Bootstrap.ImageRegistry, version)
}

func (r *Run) updateImages(ctx context.Context) error {
	return kube.Retry(ctx, func() error {
		changes, err := r.outdatedImages(ctx)
		for _, change := range changes {
			if err == nil {
				err = r.step(ctx, "update "+change.Name, change.Apply)
			}
		}
		return err
	})
}
