package openstack_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cleat/internal/sim"
)

// keyPair is a certificate for loopback and the name openstack.invalid, good for any use.
type keyPair struct {
	pem, keyPEM string
	tls         tls.Certificate
}

func newAuthority(t *testing.T) keyPair { return issueCertificate(t, nil) }

func issueCertificate(t *testing.T, authority *keyPair) keyPair {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, DNSNames: []string{"openstack.invalid"},
		IsCA: authority == nil, BasicConstraintsValid: true,
	}
	parent, signer := template, any(private)
	if authority != nil {
		parent, signer = authority.tls.Leaf, authority.tls.PrivateKey
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		t.Fatal(err)
	}
	return keyPair{string(certPEM), string(keyPEM), pair}
}

// tlsRig reaches the cloud over HTTPS on loopback. It runs on the real clock, so its tests expire
// the token to make the client look at its files at once.
type tlsRig struct {
	*rig
	server   *httptest.Server
	settings atomic.Pointer[tls.Config]
}

func newTLSRig(t *testing.T, authority keyPair, clientAuthorities ...keyPair) *tlsRig {
	t.Helper()
	r := &tlsRig{rig: newRig(t, sim.Options{})}
	r.options.Transport = nil
	r.server = httptest.NewUnstartedServer(r.cloud)
	r.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	r.server.Config.SetKeepAlivesEnabled(false) // every call shakes hands anew
	r.server.TLS = &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return r.settings.Load(), nil },
	}
	r.serveAs(authority, clientAuthorities...)
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
	return r
}

func (r *tlsRig) serveAs(authority keyPair, clientAuthorities ...keyPair) {
	settings := &tls.Config{
		Certificates: []tls.Certificate{issueCertificate(r.t, &authority).tls}, ClientCAs: x509.NewCertPool(),
	}
	for _, ca := range clientAuthorities {
		settings.ClientAuth = tls.RequireAndVerifyClientCert
		settings.ClientCAs.AddCert(ca.tls.Leaf)
	}
	r.settings.Store(settings)
}

func (r *tlsRig) conf(lines ...string) string {
	return r.passwordConf(append([]string{"auth-url=" + sim.AuthURL(r.server.URL)}, lines...)...)
}

func TestServerCertificateIsVerified(t *testing.T) {
	authority, stranger := newAuthority(t), newAuthority(t)
	r := newTLSRig(t, authority)
	wantErrorText(t, r.connect(r.conf()), "certificate", "[Global] ca-file holds the CA")
	wantErrorText(t, r.connect(r.conf("ca-file="+r.write("ca.pem", stranger.pem))), "[Global] ca-file holds the CA")
	wantErrorText(t, r.connect(r.conf("ca-file="+r.write("ca.pem", "text"))),
		"ca.pem", "no PEM certificate", "saved as UTF-8")
	if requests := r.cloud.Requests(); len(requests) > 0 {
		t.Errorf("an unverified server got:\n%s", requests)
	}

	r.start(r.conf("ca-file=" + r.write("ca.pem", stranger.pem+authority.pem)))
	r.call()
	r.start(r.conf("tls-insecure=true"))
	r.call()
}

func TestCABundleRotates(t *testing.T) {
	old, next := newAuthority(t), newAuthority(t)
	r := newTLSRig(t, old)
	r.start(r.conf("ca-file=" + r.write("ca.pem", old.pem)))

	r.write("ca.pem", next.pem) // too early
	r.cloud.ExpireTokens()
	r.call()
	r.wantMetric("cleat_config_reload_successful", "", 0)

	r.write("ca.pem", old.pem+next.pem)
	r.cloud.ExpireTokens()
	r.call()
	r.serveAs(next)
	r.call()
	r.wantMetric("cleat_credential_rotations_total", "", 1)
}

func TestClientCertificateRotates(t *testing.T) {
	server, oldAuthority, nextAuthority := newAuthority(t), newAuthority(t), newAuthority(t)
	old, next := issueCertificate(t, &oldAuthority), issueCertificate(t, &nextAuthority)
	r := newTLSRig(t, server, oldAuthority, nextAuthority)
	caFile := "ca-file=" + r.write("ca.pem", server.pem)
	if err := r.connect(r.conf(caFile)); err == nil {
		t.Fatal("the server let in a client without a certificate")
	}
	r.start(r.conf(caFile, "cert-file="+r.write("cert.pem", old.pem), "key-file="+r.write("key.pem", old.keyPEM)))

	r.write("cert.pem", next.pem) // but not yet its key
	r.cloud.ExpireTokens()
	r.call()
	r.wantMetric("cleat_config_reload_successful", "", 0)
	wantText(t, strings.Join(r.log.lines("ERROR"), ""), "cert-file and key-file")

	r.write("key.pem", next.keyPEM)
	r.cloud.ExpireTokens()
	r.call()
	r.serveAs(server, nextAuthority)
	r.call()
	r.wantMetric("cleat_config_reload_successful", "", 1)
}

// The cloud's name does not resolve, so every call that works went through the proxy.
func TestProxyIsUsedBeforeAndAfterRotation(t *testing.T) {
	authority := newAuthority(t)
	r := newTLSRig(t, authority)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Proxy-Authorization") == "" {
			t.Error("the proxy got no credentials")
		}
		if request.Method == http.MethodConnect {
			tunnel(t, w, r.server.Listener.Addr().String())
		} else {
			r.cloud.ServeHTTP(w, request)
		}
	}))
	t.Cleanup(proxy.Close)
	r.options.Proxy = http.ProxyURL(&url.URL{Scheme: "http", User: url.UserPassword("user", "word"),
		Host: proxy.Listener.Addr().String()})

	r.start(r.passwordConf())
	r.call()

	r.write("cloud.conf", r.passwordConf("auth-url=https://openstack.invalid/identity",
		"ca-file="+r.write("ca.pem", authority.pem)))
	r.cloud.ExpireTokens()
	r.call()
	r.wantEndpoint("network", "https://openstack.invalid/network/v2.0")
}

func tunnel(t *testing.T, w http.ResponseWriter, address string) {
	upstream, err := net.Dial("tcp", address)
	if err != nil {
		t.Error(err)
		return
	}
	defer upstream.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		t.Error(err)
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(upstream, client) }()
	_, _ = io.Copy(client, upstream)
}
