package frontend

import (
	"bytes"
	"crypto"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// The limits on a TLS Secret.
const (
	maxPEMBytes     = 64 << 10
	maxCertificates = 10
)

// ErrNoSecret tells that a Secret does not exist.
var ErrNoSecret = errors.New("does not exist")

// ReadCertificate reads a TLS Secret. With an error, the result still has its Source, by which a listener goes on
// presenting what it has. No error quotes the Secret's data.
func ReadCertificate(cluster Cluster, name types.NamespacedName) (model.Certificate, error) {
	certificate := model.Certificate{Source: "Secret " + name.String()}
	secret, err := cluster.Secret(name)
	if err != nil {
		return certificate, fmt.Errorf("read the Secret %s: %w", name, err)
	}
	if secret == nil {
		return certificate, fault.Errorf("the Secret %s %w", name, ErrNoSecret).WithFix("create it, or correct the name")
	}

	chain, key, err := parseKeyPair(secret)
	if err != nil {
		return certificate, fmt.Errorf("the Secret %s: %w", name, err)
	}

	read := model.Certificate{Source: certificate.Source, Chain: chain, Key: func() crypto.PrivateKey { return key }}
	if err := checkServable(read); err != nil {
		return certificate, fmt.Errorf("the Secret %s: %w", name, err)
	}
	return read, nil
}

func parseKeyPair(secret *corev1.Secret) ([]*x509.Certificate, crypto.Signer, error) {
	certificates, err := parseCertificates(secret.Data[corev1.TLSCertKey])
	if err != nil {
		return nil, nil, fmt.Errorf("%s %w", corev1.TLSCertKey, err)
	}
	key, err := parseKey(secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, nil, fmt.Errorf("%s %w", corev1.TLSPrivateKeyKey, err)
	}

	own := slices.IndexFunc(certificates, func(certificate *x509.Certificate) bool {
		public, ok := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(key.Public())
	})
	if own < 0 {
		return nil, nil, fault.Errorf("tls.key belongs to no certificate in tls.crt").
			WithFix("store the key with which the certificate was requested")
	}
	if leaf := certificates[own]; leaf.Subject.CommonName == "" && len(leaf.DNSNames) == 0 {
		return nil, nil, fault.Errorf("the certificate has neither a common name nor a DNS name, and Octavia needs one").
			WithFix("issue it for a host name")
	}
	return orderChain(certificates, own), key, nil
}

// orderChain starts with the server's own certificate, and lets each be followed by its issuer. Those that are left,
// such as cross-signed ones, go last.
func orderChain(certificates []*x509.Certificate, own int) []*x509.Certificate {
	var chain []*x509.Certificate
	for next := own; next >= 0; {
		last := certificates[next]
		chain = append(chain, last)
		certificates = slices.Delete(certificates, next, next+1)
		next = slices.IndexFunc(certificates, func(issuer *x509.Certificate) bool {
			return bytes.Equal(issuer.RawSubject, last.RawIssuer)
		})
	}
	return append(chain, certificates...)
}

// parseCertificates, like the functions below, returns an error that continues a sentence about the Secret's item.
func parseCertificates(data []byte) ([]*x509.Certificate, error) {
	blocks, err := decodePEM(data, "CERTIFICATE")
	if err != nil {
		return nil, err
	}

	var certificates []*x509.Certificate
	for i, block := range blocks {
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fault.Errorf("has a malformed certificate in place %d", i+1).WithFix("issue it again")
		}
		if !slices.ContainsFunc(certificates, certificate.Equal) {
			certificates = append(certificates, certificate)
		}
	}
	if len(certificates) > maxCertificates {
		return nil, fault.Errorf("has %d certificates, and the limit is %d", len(certificates), maxCertificates).
			WithFix("keep only the server's own and its issuers")
	}
	return certificates, nil
}

func parseKey(data []byte) (crypto.Signer, error) {
	blocks, err := decodePEM(data, "PRIVATE KEY")
	if err != nil {
		return nil, err
	}
	block := blocks[0]
	if strings.Contains(block.Type+block.Headers["Proc-Type"], "ENCRYPTED") {
		return nil, fault.Errorf("is encrypted").WithFix("store the key without a passphrase")
	}

	key, ok := decodeKey(block.Bytes).(crypto.Signer)
	if !ok {
		return nil, fault.Errorf("is malformed").WithFix("store an RSA or ECDSA key as PKCS #1, PKCS #8 or SEC 1")
	}
	if rsaKey, isRSA := key.(*rsa.PrivateKey); isRSA && rsaKey.N.BitLen() < minRSABits {
		return nil, fault.Errorf("is an RSA key of %d bits", rsaKey.N.BitLen()).WithFix("use at least %d", minRSABits)
	}
	return key, nil
}

// decodeKey tries all encodings, since the label of a block often names the wrong one. It returns nil if none fits.
func decodeKey(der []byte) crypto.PrivateKey {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key
	}
	return nil
}

// decodePEM returns the blocks whose label ends in kind, of which there is at least one.
func decodePEM(data []byte, kind string) ([]*pem.Block, error) {
	if len(data) > maxPEMBytes {
		return nil, fault.Errorf("has %d bytes, and the limit is %d", len(data), maxPEMBytes).
			WithFix("keep only the key, the server's own certificate and its issuers")
	}

	var blocks []*pem.Block
	for block, rest := pem.Decode(tidyPEM(data)); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			blocks = append(blocks, block)
		}
	}

	// The decoder skips a damaged block, which would silently shorten the chain.
	markers := bytes.Count(data, []byte(kind+"-----"))
	switch {
	case markers > 2*len(blocks):
		return nil, fault.Errorf("has a damaged PEM block").WithFix("store the whole file again")
	case len(blocks) == 0:
		return nil, fault.Errorf("holds no %s in PEM form", strings.ToLower(kind)).
			WithFix("create the Secret with kubectl create secret tls")
	}
	return blocks, nil
}

// tidyPEM undoes what editors and cat do: a byte order mark, indentation, and files joined without a line break.
func tidyPEM(data []byte) []byte {
	data = bytes.ReplaceAll(data, []byte("-----BEGIN "), []byte("\n-----BEGIN "))
	data = bytes.ReplaceAll(data, []byte("\uFEFF"), nil)

	var tidy []byte
	for line := range bytes.Lines(data) {
		tidy = append(tidy, bytes.TrimSpace(line)...)
		tidy = append(tidy, '\n')
	}
	return tidy
}
