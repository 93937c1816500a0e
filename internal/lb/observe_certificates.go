package lb

import (
	"context"
	"errors"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// storedCertificates are an owner's secrets in Barbican.
type storedCertificates struct {
	secrets []openstack.Secret
	// inUse holds the IDs of those that some listener of the project names.
	inUse map[string]bool
	// err says why Barbican could not be read. No listener then gets or loses a certificate.
	err error
}

// presentsCertificates reports whether one of the owner's listeners depends on Barbican.
func (s *snapshot) presentsCertificates() bool {
	return slices.ContainsFunc(s.children.ownListeners, func(l openstack.Listener) bool { return l.TLSRef != "" })
}

// observeCertificates reads the owner's secrets. It leaves it to the plan what can be done while Barbican fails.
func (o *observer) observeCertificates(ctx context.Context, snap *snapshot) error {
	if snap.kind() == model.KindService { // its user stores the certificate
		return nil
	}

	err := o.readCertificates(ctx, snap, "")
	if ctx.Err() != nil {
		return err
	}
	if err != nil {
		snap.certificates.err = fault.Errorf("the certificates cannot be stored or renewed: %w", err).
			WithFix("check with cleat doctor that the cloud has Barbican, and that the credential may use it")
	}
	return nil
}

// observeCertificatesToRemove is for an owner that goes. It fails if a private key might stay behind in Barbican.
func (o *observer) observeCertificatesToRemove(ctx context.Context, s subject, snap *snapshot) error {
	if snap.kind() == model.KindService {
		return nil
	}

	err := o.readCertificates(ctx, snap, s.predecessorName)
	hasCertificates := slices.ContainsFunc(s.want.Listeners, func(l model.Listener) bool {
		return len(l.Certificates) > 0
	})
	neverNeededBarbican := !hasCertificates && !s.hadCertificates
	if errors.Is(err, openstack.ErrNoService) || openstack.Is(err, openstack.Denied) || neverNeededBarbican {
		return ctx.Err()
	}
	return err
}

// readCertificates includes the secrets that another controller has stored under predecessorName, if that is set.
func (o *observer) readCertificates(ctx context.Context, snap *snapshot, predecessorName string) error {
	all, err := o.clients.loadBalancers.Secrets(ctx, owner.CertificatePrefix)
	if err != nil {
		return err
	}
	if predecessorName != "" {
		inherited, err := o.clients.api.SecretsNamed(ctx, predecessorName)
		if err != nil {
			return err
		}
		all = slices.Concat(all, inherited)
	}

	var secrets []openstack.Secret
	for _, secret := range all {
		if snap.identity.OwnsCertificate(secret.Name) || owner.IsPredecessorsSecret(predecessorName, secret.Name) {
			secrets = append(secrets, secret)
		}
	}

	inUse, err := o.secretsInUse(ctx, snap, secrets)
	if err != nil {
		return err
	}
	snap.certificates = storedCertificates{secrets: secrets, inUse: inUse}
	return nil
}

// secretsInUse returns the IDs of the secrets that listeners name. Octavia closes a listener that has lost one of its
// secrets. So if the owner's load balancer does not use them all, the whole project is asked.
func (o *observer) secretsInUse(
	ctx context.Context, snap *snapshot, secrets []openstack.Secret,
) (map[string]bool, error) {
	inUse := map[string]bool{}
	note := func(listeners []openstack.Listener) {
		for _, l := range listeners {
			for _, id := range l.SecretIDs() {
				inUse[id] = true
			}
		}
	}
	if snap.exists() {
		note(snap.children.tree.Listeners)
	}
	if !slices.ContainsFunc(secrets, func(secret openstack.Secret) bool { return !inUse[secret.ID()] }) {
		return inUse, nil
	}

	listeners, err := o.clients.api.ProjectListeners(ctx)
	note(listeners)
	return inUse, err
}
