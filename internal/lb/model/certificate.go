package model

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"

	"software.sslmate.com/src/go-pkcs12"
)

// Certificate is one that a listener presents. The package lb keeps a copy in Barbican for as long as it is in use.
type Certificate struct {
	// Source names where it comes from, as in "Secret shop/web-tls". It stays the same when the certificate is renewed.
	Source string
	// Chain starts with the server's own certificate. It is empty if the source cannot be read at present: a listener
	// then goes on presenting what it has from that source, if anything.
	Chain []*x509.Certificate
	// Key returns the private key. As a function, it cannot be printed by accident.
	Key func() crypto.PrivateKey
}

// IsReadable reports whether the source has given a certificate.
func (c Certificate) IsReadable() bool { return len(c.Chain) > 0 }

// Fingerprint changes whenever a certificate of the chain does.
func (c Certificate) Fingerprint() string {
	hash := sha256.New()
	for _, certificate := range c.Chain {
		hash.Write(certificate.Raw)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Bundle packs a readable certificate as Octavia reads it. That is without a password, so no cipher would protect it.
func (c Certificate) Bundle() ([]byte, error) {
	return pkcs12.Passwordless.Encode(c.Key(), c.Chain[0], c.Chain[1:], "")
}
