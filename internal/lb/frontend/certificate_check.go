package frontend

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"

	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

const (
	// minRSABits is what OpenSSL demands in an amphora.
	minRSABits = 2048
	// maxStoredBytes is Barbican's default limit on a secret. It counts the payload in base64.
	maxStoredBytes = 20000
)

// checkServable refuses what Barbican, Octavia or HAProxy would. A listener gets all its certificates in one write, so
// their refusal would hold up the certificates of all other Secrets.
func checkServable(certificate model.Certificate) error {
	switch certificate.Key().(type) {
	case *rsa.PrivateKey, *ecdsa.PrivateKey:
	default:
		return fault.Errorf("tls.key is of a type that Octavia cannot read").WithFix("use an RSA or ECDSA key")
	}

	for _, link := range certificate.Chain {
		if err := checkStrength(link); err != nil {
			return err
		}
	}

	bundle, err := certificate.Bundle()
	if err != nil {
		return fmt.Errorf("pack it as PKCS#12: %w", err)
	}
	if size := base64.StdEncoding.EncodedLen(len(bundle)); size > maxStoredBytes {
		return fault.Errorf("the key and the chain take %d bytes in Barbican, whose default limit is %d", size,
			maxStoredBytes).WithFix("leave out the root certificate, or issue the certificate for fewer names")
	}
	return nil
}

// checkStrength follows OpenSSL, which does not look at the signature of a certificate that is its own issuer.
func checkStrength(link *x509.Certificate) error {
	const fix = "issue it again, or remove it if clients do not need it"
	if key, isRSA := link.PublicKey.(*rsa.PublicKey); isRSA && key.N.BitLen() < minRSABits {
		return fault.Errorf("tls.crt has a certificate with an RSA key of %d bits, and HAProxy needs %d",
			key.N.BitLen(), minRSABits).WithFix(fix)
	}
	if bytes.Equal(link.RawIssuer, link.RawSubject) {
		return nil
	}

	switch link.SignatureAlgorithm {
	case x509.UnknownSignatureAlgorithm, x509.MD5WithRSA, x509.SHA1WithRSA, x509.DSAWithSHA1, x509.ECDSAWithSHA1:
		return fault.Errorf("tls.crt has a certificate whose signature uses MD5, SHA-1 or an unknown algorithm").WithFix(fix)
	default:
		return nil
	}
}
