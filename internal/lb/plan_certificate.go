package lb

import (
	"slices"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// certificatePlanner keeps the owner's certificates in Barbican, and on its listeners. A renewed certificate is stored
// beside the old one, which is removed once a read shows that no listener has it.
type certificatePlanner struct {
	snap  *snapshot
	plan  *Plan
	holds *holds

	// chosen holds, by source, the secrets that the plan gives to listeners.
	chosen map[string]ref
}

// secretsFor returns the secrets that a listener should have, and plans to store those that are missing.
// It returns none if no certificate is to be had.
func (p *certificatePlanner) secretsFor(want *wantedListener) []ref {
	if err := p.snap.certificates.err; err != nil && len(want.Certificates) > 0 {
		p.plan.failOnce(err)
		return nil
	}

	var secrets []ref
	for _, certificate := range want.Certificates {
		secret, isChosen := p.chosen[certificate.Source]
		if !isChosen {
			secret = p.choose(certificate)
			p.chosen[certificate.Source] = secret
		}
		if secret != (ref{}) && !slices.Contains(secrets, secret) {
			secrets = append(secrets, secret)
		}
	}
	return secrets
}

// choose returns the zero value for a certificate whose source cannot be read, and that is not being served either.
func (p *certificatePlanner) choose(certificate model.Certificate) ref {
	stored, name := p.snap.certificates, p.snap.identity.CertificateName(certificate)

	var found ref
	for _, secret := range stored.secrets {
		have, _ := owner.ParseCertificateName(secret.Name)
		if have.SourceHash != name.SourceHash {
			continue
		}
		isCurrent := have.Fingerprint == name.Fingerprint
		if stored.inUse[secret.ID()] && (isCurrent || !certificate.IsReadable()) {
			return existing(secret.Ref)
		}
		if isCurrent {
			found = existing(secret.Ref)
		}
	}

	if found != (ref{}) || !certificate.IsReadable() {
		return found
	}
	store := storeCertificate{name: name, certificate: certificate, othersServe: p.snap.presentsCertificates()}
	op := p.plan.add(sequenceOf(certificate.Source), store)
	op.urgency = urgent
	return createdBy(op)
}

// converge gives a listener that stays its certificates.
func (p *certificatePlanner) converge(want *wantedListener, have openstack.Listener) {
	if len(want.Certificates) == 0 {
		return
	}
	inheritedStay := p.leavesInherited(want, have)
	if inheritedStay {
		return
	}
	secrets := p.secretsFor(want)
	if len(secrets) == 0 || presentsExactly(have, secrets) {
		return
	}

	op := p.plan.add(sequenceOf("the certificates of "+have.ID), setCertificates{listener: have, secrets: secrets})
	op.needCreators(secrets...)
	op.urgency = urgent
}

// renewAll is converge for each of the owner's listeners that terminates TLS and takes writes.
func (p *certificatePlanner) renewAll() {
	for _, want := range p.snap.wanted.listeners {
		have := p.snap.children.ownByPort[want.Port()]
		if have != nil && have.Protocol == want.Protocol && !have.Status.Pending() {
			p.converge(want, *have)
		}
	}
}

// leavesInherited reports whether a listener keeps the certificates that it had at the takeover. It does so until one
// of their sources changes, and for as long as one cannot be read.
func (p *certificatePlanner) leavesInherited(want *wantedListener, have openstack.Listener) bool {
	presentsOwn := slices.ContainsFunc(p.snap.certificates.secrets, func(secret openstack.Secret) bool {
		return slices.Contains(have.SecretIDs(), secret.ID())
	})
	if presentsOwn || !p.snap.relation.Role.Adopted {
		return false
	}

	var fingerprints []string
	for _, certificate := range want.Certificates {
		if !certificate.IsReadable() {
			return true
		}
		fingerprints = append(fingerprints, certificate.Fingerprint())
	}
	return p.holds.hold("certificates", strings.Join(fingerprints, " "),
		"present the certificates that the Secrets hold now, without waiting for their next renewal")
}

func presentsExactly(l openstack.Listener, secrets []ref) bool {
	var ids []string
	for _, secret := range secrets {
		ids = append(ids, openstack.SecretID(secret.id))
	}
	return openstack.SecretID(l.TLSRef) == ids[0] && sameSet(ids, l.SecretIDs())
}

// removeUnused deletes the secrets that no listener has or is to get. It must be planned after the listeners.
func (p *certificatePlanner) removeUnused() {
	// Octavia may go on serving with the former certificates of a listener whose change has failed.
	isUnsettled := func(l openstack.Listener) bool { return l.Status != openstack.ProvisioningActive }
	if slices.ContainsFunc(p.snap.children.ownListeners, isUnsettled) {
		return
	}

	chosen := map[ref]bool{}
	for _, secret := range p.chosen {
		chosen[secret] = true
	}
	for _, secret := range p.snap.certificates.secrets {
		if !p.snap.certificates.inUse[secret.ID()] && !chosen[existing(secret.Ref)] {
			p.plan.add(sequenceOf(secret.ID()), deleteCertificate{id: secret.ID()})
		}
	}
}
