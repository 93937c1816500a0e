//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"
)

// keyPair is a certificate with its key.
type keyPair struct {
	*x509.Certificate
	key *rsa.PrivateKey
}

// issuer signs with an intermediate CA. Clients know only the root, so they accept only a whole chain.
type issuer struct {
	t            *testing.T
	roots        *x509.CertPool
	intermediate keyPair
}

func newIssuer(t *testing.T) *issuer {
	t.Helper()
	i := &issuer{t: t, roots: x509.NewCertPool()}
	authority := func(name string) *x509.Certificate {
		return &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
	}
	root := i.sign(authority("root"), keyPair{})
	i.roots.AddCert(root.Certificate)
	i.intermediate = i.sign(authority("intermediate"), root)
	return i
}

// sign makes a key for a template. Without a parent, the certificate signs itself.
func (i *issuer) sign(template *x509.Certificate, parent keyPair) keyPair {
	key := must(rsa.GenerateKey(rand.Reader, 2048))(i.t)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 3, 0)
	if parent.key == nil {
		parent = keyPair{template, key}
	}
	signed := must(x509.CreateCertificate(rand.Reader, template, parent.Certificate, key.Public(), parent.key))(i.t)
	return keyPair{must(x509.ParseCertificate(signed))(i.t), key}
}

// issueInto creates or renews a TLS Secret, as cert-manager does.
func (i *issuer) issueInto(c *cluster, secret, host string) keyPair {
	i.t.Helper()
	leaf := i.sign(&x509.Certificate{Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}}, i.intermediate)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	c.apply(`{apiVersion: v1, kind: Secret, type: kubernetes.io/tls, metadata: {name: %s},
  stringData: {tls.crt: %q, tls.key: %q}}`, secret,
		encode("CERTIFICATE", leaf.Raw)+encode("CERTIFICATE", i.intermediate.Raw),
		encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(leaf.key)))
	return leaf
}

func (l *lab) barbican() *gophercloud.ServiceClient {
	l.t.Helper()
	return must(openstack.NewKeyManagerV1(l.provider, gophercloud.EndpointOpts{}))(l.t)
}

// storedSecrets returns the references of the cluster's secrets in Barbican. The peer names them for the cluster's
// name, and cleat for its ID.
func (s *routedSite) storedSecrets() []string {
	s.t.Helper()
	var refs []string
	for _, secret := range listAll(s.t, secrets.List(s.barbican(), secrets.ListOpts{Limit: 100}), secrets.ExtractSecrets) {
		if strings.Contains(secret.Name, s.name) || strings.Contains(secret.Name, s.clusterID) {
			refs = append(refs, secret.SecretRef)
		}
	}
	slices.Sort(refs)
	return refs
}
