// Package apicert reads the certificate that a Kubernetes API server shows. It returns one that has expired too, but
// never one that fails the client's verification for any other reason.
package apicert

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// serviceName is in the certificate of every API server, and in that of no kubelet.
	serviceName = "kubernetes.default.svc"
	timeout     = 10 * time.Second
)

// DialFunc opens a connection, as net.Dialer.DialContext does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Shown returns the certificate that a client with these settings is shown, through its proxy if it has one.
func Shown(ctx context.Context, config *rest.Config) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	client, clientErr := rest.HTTPClientFor(config)
	server, _, urlErr := rest.DefaultServerUrlFor(config)
	if err := errors.Join(clientErr, urlErr); err != nil {
		return nil, fmt.Errorf("set up a client for %s: %w", config.Host, err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("version").String(), nil)
	if err != nil {
		return nil, fmt.Errorf("set up a request to %s: %w", config.Host, err)
	}

	answer, err := client.Do(request)
	if err != nil {
		name := config.ServerName
		if name == "" {
			name = server.Hostname()
		}
		return expiredIn(err, config, name)
	}
	defer answer.Body.Close()
	if answer.TLS == nil {
		return nil, fmt.Errorf("%s does not use TLS", config.Host)
	}
	return answer.TLS.PeerCertificates[0], nil
}

// At returns the certificate of the API server at an address, verified against the CA in config. It only shakes hands,
// and sends no credential.
func At(ctx context.Context, config *rest.Config, dial DialFunc, server netip.AddrPort) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	roots, err := rootsOf(config)
	if err != nil {
		return nil, err
	}
	plain, err := dial(ctx, "tcp", server.String())
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	connection := tls.Client(plain, &tls.Config{RootCAs: roots, ServerName: serviceName, MinVersion: tls.VersionTLS12})
	defer connection.Close()

	if err := connection.HandshakeContext(ctx); err != nil {
		return expiredIn(err, config, serviceName)
	}
	return connection.ConnectionState().PeerCertificates[0], nil
}

// expiredIn returns the certificate over which a handshake has failed, if it passes at the last moment of its life or
// of its CA's. Otherwise it returns the failure.
func expiredIn(failure error, config *rest.Config, serverName string) (*x509.Certificate, error) {
	refusal, isRefusal := errors.AsType[*tls.CertificateVerificationError](failure)
	if !isRefusal {
		return nil, failure
	}
	roots, rootsErr := rootsOf(config)
	authorities, authoritiesErr := Authorities(config)
	if err := errors.Join(rootsErr, authoritiesErr); err != nil {
		return nil, err
	}

	leaf := refusal.UnverifiedCertificates[0]
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), DNSName: serverName}
	for _, intermediate := range refusal.UnverifiedCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	for _, ended := range append(authorities, refusal.UnverifiedCertificates...) {
		options.CurrentTime = ended.NotAfter
		if _, err := leaf.Verify(options); err == nil && ended.NotAfter.Before(time.Now()) {
			return leaf, nil
		}
	}
	return nil, failure
}
