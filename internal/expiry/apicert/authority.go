package apicert

import (
	"crypto/x509"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Authorities returns the cluster's CA certificates as a client's settings have them. There are none if the client
// relies on those of the system.
func Authorities(config *rest.Config) ([]*x509.Certificate, error) {
	var authorities []*x509.Certificate
	var err error
	switch {
	case len(config.CAData) > 0:
		authorities, err = cert.ParseCertsPEM(config.CAData)
	case config.CAFile != "":
		authorities, err = cert.CertsFromFile(config.CAFile)
	}
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	return authorities, nil
}

func rootsOf(config *rest.Config) (*x509.CertPool, error) {
	authorities, err := Authorities(config)
	if err != nil {
		return nil, err
	}
	if len(authorities) == 0 {
		return x509.SystemCertPool()
	}

	roots := x509.NewCertPool()
	for _, authority := range authorities {
		roots.AddCert(authority)
	}
	return roots, nil
}
