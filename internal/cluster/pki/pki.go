// Package pki makes the certificate authorities that kubeadm shares between control plane servers, and signs
// short-lived client certificates with them. kubeadm issues every other certificate on the servers.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	authorityLife = 10 * 365 * 24 * time.Hour
	// clockSkew is how far a server's clock may be behind this machine's.
	clockSkew = 10 * time.Minute
)

// Pair is a private key and its public half, both PEM. The public half is a certificate, except for the
// service account key.
type Pair struct {
	Public string `json:"public"`
	Key    string `json:"key"`
}

// Format keeps the key out of logs and errors.
func (Pair) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "(key pair)") }

// Bundle is the eight files that are the same on every control plane server.
type Bundle struct {
	CA             Pair `json:"ca"`
	FrontProxyCA   Pair `json:"frontProxyCA"`
	EtcdCA         Pair `json:"etcdCA"`
	ServiceAccount Pair `json:"serviceAccount"`
}

// New makes the keys of a new cluster.
func New() (*Bundle, error) {
	var b Bundle
	var errs [4]error
	b.CA, errs[0] = newAuthority("kubernetes")
	b.FrontProxyCA, errs[1] = newAuthority("front-proxy-ca")
	b.EtcdCA, errs[2] = newAuthority("etcd-ca")
	b.ServiceAccount, errs[3] = newSigningKey()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("generate the cluster's keys: %w", err)
	}
	return &b, nil
}

func newAuthority(name string) (Pair, error) {
	return sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotAfter:              time.Now().Add(authorityLife),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, nil, nil)
}

// newSigningKey makes the key that signs service account tokens. It is RSA because some verifiers know only RS256.
func newSigningKey() (Pair, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return Pair{}, err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return Pair{}, err
	}
	return newPair(keyutil.PublicKeyBlockType, public, key)
}

// sign makes a key and its certificate, which is self-signed if there is no issuer.
func sign(template, issuer *x509.Certificate, issuerKey crypto.PrivateKey) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if issuer == nil {
		issuer, issuerKey = template, key
	}
	template.NotBefore = time.Now().Add(-clockSkew)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return Pair{}, err
	}
	return newPair(cert.CertificateBlockType, der, key)
}

func newPair(blockType string, public []byte, key crypto.PrivateKey) (Pair, error) {
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Pair{Public: string(pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: public})), Key: string(private)}, err
}

func (p Pair) certificate() (*x509.Certificate, error) {
	certificates, err := cert.ParseCertsPEM([]byte(p.Public))
	if err != nil {
		return nil, fmt.Errorf("read the CA's certificate: %w", err)
	}
	return certificates[0], nil
}

// Client signs a client certificate with an authority.
func (p Pair) Client(user, group string, life time.Duration) (Pair, error) {
	issuer, err := p.certificate()
	if err != nil {
		return Pair{}, err
	}
	key, err := keyutil.ParsePrivateKeyPEM([]byte(p.Key))
	if err != nil {
		return Pair{}, fmt.Errorf("read the CA's key: %w", err)
	}
	return sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: []string{group}},
		NotAfter:    time.Now().Add(life),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, issuer, key)
}

// Expiry returns the end of an authority's certificate.
func (p Pair) Expiry() (time.Time, error) {
	certificate, err := p.certificate()
	if err != nil {
		return time.Time{}, err
	}
	return certificate.NotAfter, nil
}

// Pin is the hash by which kubeadm's discovery recognises an authority.
func (p Pair) Pin() (string, error) {
	certificate, err := p.certificate()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:]), nil
}
