package sim

import (
	"crypto/x509"
	"net/http"
	"path"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// CertificateRefs returns the references of a listener's default certificate and of those for SNI.
func (l *Listener) CertificateRefs() []string {
	refs := append([]string{l.DefaultTLSContainerRef}, l.SNIContainerRefs...)
	return where(refs, func(ref string) bool { return ref != "" })
}

func (c *Cloud) checkTLS(r *call, l *Listener, attrs attributes) error {
	refs := l.CertificateRefs()
	switch {
	case refs != nil && transportOf(l.Protocol) != protocolTCP:
		return validationFailure("%s protocol listener does not support TLS.", l.Protocol)
	case refs != nil && l.Protocol != protocolTerminated:
		return validationFailure("Certificate container references are not allowed on %s protocol listeners.", l.Protocol)
	case refs == nil && l.Protocol == protocolTerminated:
		return validationFailure(
			"An SNI or default certificate container reference must be provided for %s protocol listeners.", l.Protocol)
	case c.opts.ExternalCertificates:
		return nil
	}

	// Only the references in the request are looked at.
	var named []string
	if attrs.has("sni_container_refs") {
		named = slices.Clone(l.SNIContainerRefs)
	}
	if attrs.given("default_tls_container_ref") {
		named = append(named, l.DefaultTLSContainerRef)
	}
	for _, ref := range named {
		if err := c.checkCertificate(r, ref); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) checkCertificate(r *call, ref string) error {
	secret := c.secrets.get(path.Base(ref))
	if secret == nil || !r.owns(secret.ProjectID) {
		return refuse(http.StatusBadRequest, "Could not retrieve certificate: ['%s']", ref)
	}
	if secret.Payload != nil && secret.Chain() == nil {
		return refuse(http.StatusBadRequest, "The PKCS12 bundle is unreadable. Please check the PKCS12 bundle validity. "+
			"In addition, make sure it does not require a pass phrase. Error: Could not deserialize PKCS12 data")
	}
	return nil
}

// rereadCertificates is what the worker does at every change of a load balancer. It leaves a listener whose secret
// has gone out of the configuration, which closes its port, and carries on with the others.
func (c *Cloud) rereadCertificates(lb *LoadBalancer) {
	isGone := func(ref string) bool { return c.secrets.get(path.Base(ref)) == nil }
	for _, listener := range lb.Listeners {
		listener.LostCertificate = !c.opts.ExternalCertificates && slices.ContainsFunc(listener.CertificateRefs(), isGone)
		if listener.LostCertificate {
			c.setPartStatus(listener, statusError)
			listener.OperatingStatus = statusError
		}
	}
}

// Chain returns the certificate in a secret, followed by its issuers. It is nil unless the payload is a PKCS#12
// bundle with a key and no password.
func (s Secret) Chain() []*x509.Certificate {
	_, leaf, issuers, err := pkcs12.DecodeChain(s.Payload, "")
	if err != nil {
		return nil
	}
	return append([]*x509.Certificate{leaf}, issuers...)
}

// ServedChain returns the certificates that a client gets who asks a port for a server name: the first that has the
// name, or else the default. It is nil if the port is closed or has no TLS.
func (c *Cloud) ServedChain(loadBalancerID string, port int, serverName string) []*x509.Certificate {
	defer c.lockToRead()()
	listener := c.octavia.loadBalancers.mustGet(loadBalancerID).servingListener(port)
	if listener == nil {
		return nil
	}

	var chains [][]*x509.Certificate
	for _, ref := range listener.CertificateRefs() {
		if secret := c.secrets.get(path.Base(ref)); secret != nil && secret.Payload != nil {
			chains = append(chains, secret.Chain())
		}
	}
	exact := where(chains, func(chain []*x509.Certificate) bool { return slices.Contains(chain[0].DNSNames, serverName) })
	wild := where(chains, func(chain []*x509.Certificate) bool { return chain[0].VerifyHostname(serverName) == nil })
	if candidates := slices.Concat(exact, wild, chains); len(candidates) > 0 {
		return candidates[0]
	}
	return nil
}
