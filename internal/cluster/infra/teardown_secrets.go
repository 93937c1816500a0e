package infra

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

const kindSecret = "secret"

// readSecrets reads the certificates that the cluster's controller has stored in Barbican and, if there are any, the
// listeners that may present them. Most clusters have none, so a Barbican that fails stops only those that may.
func (d *teardownPlanner) readSecrets(ctx context.Context) error {
	cloud := d.provisioner.cloud
	hasCertificate := func(l openstack.Listener) bool { return len(l.SecretIDs()) > 0 }
	mayHaveSecrets := len(d.pendingIDs(kindSecret)) > 0 || slices.ContainsFunc(d.project.Listeners, hasCertificate)

	list := func(ctx context.Context) ([]openstack.Secret, error) {
		return cloud.SecretsNamed(ctx, owner.CertificatePrefix)
	}
	var secrets []openstack.Secret
	var err error
	if mayHaveSecrets {
		err = listAgainIfEmpty(ctx, &secrets, list)
	} else {
		secrets, err = list(ctx)
	}

	denied := openstack.Is(err, openstack.Denied)
	switch {
	case err == nil:
	case errors.Is(err, openstack.ErrNoService), denied && !mayHaveSecrets:
		return nil
	case denied || !mayHaveSecrets:
		d.plan.Warnf("any certificates of Gateways and Ingresses stay in Barbican: %v", err)
		return nil
	default:
		return err
	}

	d.secrets = d.cluster().OwnSecrets(secrets)
	if len(d.secrets) > 0 {
		d.allListeners, err = retryRead(ctx, cloud.ProjectListeners)
	}
	return err
}

// useOf says who has a secret, given all the project's listeners.
func (d *teardownPlanner) useOf(secret openstack.Secret, project owner.Project) owner.SecretUse {
	return project.UseOf(secret, func(id string) bool {
		return slices.ContainsFunc(d.services.LoadBalancers, func(b openstack.LoadBalancer) bool { return b.ID == id })
	})
}

// planSecrets deletes the certificates after the load balancers, which Octavia may fail to delete without them.
func (d *teardownPlanner) planSecrets() {
	project := owner.Project{LoadBalancers: d.project.LoadBalancers, Listeners: d.allListeners}
	for _, secret := range d.secrets {
		change := Change{Action: Delete, Kind: "certificate in Barbican", Name: secret.Name, ID: secret.ID()}
		if why := d.useOf(secret, project).Obstacle; why != "" {
			d.keep(change.Kind, change.Name, change.ID, why)
			continue
		}

		d.pending[secret.ID()] = kindSecret
		d.plan.add(step{
			Change: change,
			needs:  append(d.serverKeys(), serviceLoadBalancersDeleted),
			run:    func(ctx context.Context) error { return d.deleteSecret(ctx, secret) },
		})
	}
}

func (d *teardownPlanner) deleteSecret(ctx context.Context, secret openstack.Secret) error {
	cloud := d.provisioner.cloud
	listeners, err := retryRead(ctx, cloud.ProjectListeners)
	if err != nil {
		return err
	}
	if d.useOf(secret, owner.Project{Listeners: listeners}).Obstacle != "" {
		return errChanged
	}
	return retry(ctx, isTransient, func() error { return cloud.DeleteSecret(ctx, secret.ID()) })
}
