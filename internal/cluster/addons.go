package cluster

import (
	"context"
	"fmt"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/fault"
)

func (r *Run) addonOptions(layout state.Layout) addons.Options {
	c := r.cluster.Spec
	return addons.Options{
		ClusterName:       r.cluster.Mark(),
		ClusterID:         r.cluster.Record().ID,
		Image:             c.CleatImage,
		Registry:          c.Bootstrap.ImageRegistry,
		PodCIDR:           c.Network.PodCIDR,
		Proxy:             c.Bootstrap.Proxy,
		NoProxy:           c.Bootstrap.NoProxy,
		ControlPlaneCount: c.ControlPlane().Count,
		Volumes:           layout.Cinder,
		VolumeType:        c.Storage.VolumeType,
		IgnoreVolumeZone:  c.Storage.IgnoreVolumeZone,
		Networking:        c.Networking,
		Addons:            c.Addons,
		Backup:            r.backupAddon(layout.Backups),
		Cache:             &r.renderedAddons,
	}
}

// planAddons adds to a plan the add-ons that differ from their charts, and the credential that they need.
func (r *Run) planAddons(ctx context.Context, plan *infra.Plan) {
	preview, secret, err := r.previewAddons(ctx, plan.Record)
	switch {
	case kube.IsPermanent(err): // the run would fail at the add-ons, between making servers and having them join
		for _, problem := range fault.Split(err) {
			plan.Problems.Add(problem)
		}
	case err != nil:
		plan.Uncompared = fmt.Errorf("the add-ons were not compared: %w", err)
		plan.Warnf("%v", plan.Uncompared)
	}
	for _, warning := range preview.Warnings {
		plan.Warnf("%s", warning)
	}
	if len(plan.Outdated) > 0 && preview.Creates(addons.MetricsServer) {
		plan.Warnf("metrics-server reads only kubelets whose certificates the cluster's CA has signed, " +
			"which those of outdated servers may lack: finish the rolling update before you turn it on")
	}

	if secret.issue && r.Credential == nil {
		change := infra.Change{Action: infra.Create, Kind: "application credential", Name: r.cluster.Mark()}
		plan.Changes = append(plan.Changes, change)
		if !r.Cloud.MayCreateCredentials() {
			plan.Problems.Addf("the cluster needs an application credential of its own, " +
				"which Keystone does not let this login create: " +
				"log in with a password, or make one and name its clouds.yaml or cloud.conf in --cluster-cloud-config")
		}
	}
	r.planAddonChanges(ctx, plan, preview.Differences)

	r.checkLogin(plan)
	r.checkOverrides(plan, secret.isNew)
}

func (r *Run) planAddonChanges(ctx context.Context, plan *infra.Plan, differences []addons.Difference) {
	for _, object := range differences {
		change := infra.Change{Action: infra.Update, Kind: "add-on", Name: object.Name, Diff: object.Diff}
		switch {
		case object.IsNew:
			change.Action = infra.Create
		case object.IsDeleted:
			change.Action = infra.Delete
		}
		plan.Changes = append(plan.Changes, change)

		if object.Name == "Deployment/"+addons.BackupName && !object.IsDeleted {
			r.warnOfExpiry(ctx, plan)
		}
	}
}

// previewAddons checks the add-ons' values, which needs no cluster, and compares them with the cluster if there is one.
func (r *Run) previewAddons(ctx context.Context, record *state.Record) (addons.Preview, secretPlan, error) {
	warnings, err := addons.Check(r.addonOptions(record.Layout))
	if !record.Initialised {
		all := addons.Difference{Name: "the pod network, the cloud controller and the volume driver"}
		if r.cluster.Spec.Networking == spec.NoNetworking {
			all.Name = "the cloud controller and the volume driver"
		}
		preview := addons.Preview{Differences: []addons.Difference{all}, Warnings: warnings}
		return preview, secretPlan{isNew: true, issue: true}, err
	}
	if err != nil {
		return addons.Preview{}, secretPlan{}, err
	}
	return r.outdatedAddons(ctx, record)
}

// outdatedAddons connects to the API at the record's address, and names what an update would write there.
func (r *Run) outdatedAddons(
	ctx context.Context, record *state.Record,
) (preview addons.Preview, secret secretPlan, err error) {
	address := r.URL(record.Layout)
	r.kube, err = r.newClient(address, r.secrets.PKI)
	if err == nil {
		err = r.kube.Ping(ctx)
	}
	if err != nil {
		return preview, secretPlan{}, errUnreachable(address, err)
	}

	secret, err = r.planSecret(ctx, record)
	if err != nil {
		return preview, secretPlan{}, err
	}
	images, err := r.outdatedImages(ctx)
	if err != nil {
		return preview, secretPlan{}, err
	}

	// If this comparison fails, the plan still lists the Secret and the images.
	preview, err = addons.Outdated(ctx, r.kube.Config, r.addonOptions(record.Layout))
	if secret.write {
		preview.Differences = append(preview.Differences, addons.Difference{Name: "Secret/" + addons.SecretName})
	}
	for _, change := range images {
		fields := diff.Of("image", change.FormerImage, change.Image)
		difference := addons.Difference{Name: change.Name + " to " + change.Image, Diff: fields}
		preview.Differences = append(preview.Differences, difference)
	}
	return preview, secret, err
}

const stepGiveCredential = "give the cluster its cloud credential"

// installAddons writes the Secret with the cloud's credential, and then the add-ons that use it.
func (r *Run) installAddons(ctx context.Context) error {
	options := r.addonOptions(r.cluster.Record().Layout)

	var secret secretPlan
	var outdated addons.Preview
	err := kube.Retry(ctx, func() (err error) {
		secret, err = r.planSecret(ctx, r.cluster.Record())
		if err != nil {
			return err
		}
		outdated, err = addons.Outdated(ctx, r.kube.Config, options)
		return err
	})
	if err != nil {
		return err
	}

	if secret.write {
		err := r.step(ctx, stepGiveCredential, func(ctx context.Context) error {
			return r.writeSecret(ctx, secret)
		})
		if err != nil {
			return err
		}
	}

	if len(outdated.Differences) == 0 {
		return nil
	}
	return r.step(ctx, "install the add-ons", func(ctx context.Context) error {
		return kube.Retry(ctx, func() error {
			_, err := addons.Apply(ctx, r.kube.Config, options)
			return err
		})
	})
}

// outdatedImages compares kube-proxy and CoreDNS with the spec. kube-proxy may not run ahead of any API server, so both
// follow the spec's version only once all of the control plane has it.
func (r *Run) outdatedImages(ctx context.Context) ([]kube.ImageChange, error) {
	version := r.cluster.Spec.KubernetesVersion
	behind := r.machines(func(m state.Machine) bool {
		return m.IsControlPlane() && m.Inputs.KubernetesVersion != version
	})
	if len(behind) > 0 {
		version = ""
	}
	return r.kube.OutdatedImages(ctx, r.cluster.Spec.Bootstrap.ImageRegistry, version)
}

func (r *Run) updateImages(ctx context.Context) error {
	return kube.Retry(ctx, func() error {
		changes, err := r.outdatedImages(ctx)
		if err != nil {
			return err
		}
		for _, change := range changes {
			if err := r.step(ctx, "update "+change.Name, change.Apply); err != nil {
				return err
			}
		}
		return nil
	})
}
