package lb

import (
	"cmp"
	"context"
	"fmt"

	"cleat/internal/diff"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// storeCertificate puts a certificate into Barbican, with its key and its whole chain.
type storeCertificate struct {
	name        owner.CertificateName
	certificate model.Certificate
	// othersServe tells that the load balancer has certificates, and so must not be changed while Barbican is down.
	othersServe bool
}

func (a storeCertificate) target() string { return a.name.String() }

func (a storeCertificate) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindCertificate, Name: a.certificate.Source, Detail: "in Barbican"}
}

func (a storeCertificate) apply(ctx context.Context, x *executor) error {
	bundle, err := a.certificate.Bundle()
	if err != nil {
		return fmt.Errorf("pack it as PKCS#12: %w", err)
	}

	secretRef, err := x.clients.api.CreateSecret(ctx, a.name.String(), bundle)
	if err != nil {
		return err
	}
	x.recordID(secretRef)
	return nil
}

// deleteCertificate takes a certificate out of Barbican.
type deleteCertificate struct {
	id string
}

func (a deleteCertificate) target() string { return a.id }

func (a deleteCertificate) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindCertificate, Name: a.id, Detail: "no listener has it"}
}

func (a deleteCertificate) apply(ctx context.Context, x *executor) error {
	return x.clients.api.DeleteSecret(ctx, a.id)
}

// setCertificates replaces all certificates of a listener in one write. The first is its default.
type setCertificates struct {
	listener openstack.Listener
	secrets  []ref
}

func (a setCertificates) target() string { return a.listener.ID }

func (a setCertificates) summary() Summary { return listenerUpdate(portOf(a.listener), "certificates") }

func (a setCertificates) diff() diff.Fields {
	var after []string
	for _, secret := range a.secrets {
		after = append(after, cmp.Or(secret.id, "a new secret"))
	}

	fields := diff.Of("default_tls_container_ref", a.listener.TLSRef, after[0])
	fields.Add("sni_container_refs", diff.Set(a.listener.SNIRefs), diff.Set(after))
	return fields
}

func (a setCertificates) apply(ctx context.Context, x *executor) error {
	refs := x.idsOf(a.secrets)
	return changeListener(ctx, x, a.listener.ID, openstack.ListenerChange{TLSRef: &refs[0], SNIRefs: &refs})
}
