//go:build e2e

package boot

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"path"
	"testing"

	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/spec"
)

const (
	// mirrorHost has no address: guests reach it only through the proxy, and trust it only by the extra CA.
	mirrorHost = "mirror.test"
	// proxyPassword means something to a shell and to systemd.
	proxyPassword = "pa$s'%n word"
)

// mirror is all that a closed network offers: a proxy, and behind it an apt repository and an image registry.
type mirror struct {
	bootstrap spec.Bootstrap
	*registry
}

// startMirror has the proxy listen at that host.
func startMirror(t *testing.T, host netip.Addr, addons addonImages) *mirror {
	t.Helper()
	m := &mirror{registry: newRegistry(t, addons)}

	chain, key, err := cert.GenerateSelfSignedCertKey(mirrorHost, nil, nil)
	must(t, err)
	pair, err := tls.X509KeyPair(chain, key)
	must(t, err)
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServer(http.Dir(setting(t, "BOOT_DIR")+"/repositories")))
	mux.Handle("/v2/", m.registry)
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// apt asks for paths with /./ in them, and garbles the redirect with which the mux would answer.
		r.URL.Path, r.URL.RawPath = path.Clean(r.URL.Path), ""
		mux.ServeHTTP(w, r)
	}))

	site.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	site.StartTLS()
	t.Cleanup(site.Close)

	_, authority := pem.Decode(chain)
	m.bootstrap = spec.Bootstrap{
		PackageRepository: "https://" + mirrorHost + "/v{minor}", ImageRegistry: mirrorHost, ExtraCA: string(authority),
		Proxy: startProxy(t, host, netip.MustParseAddrPort(site.Listener.Addr().String())),
	}
	return m
}

func startProxy(t *testing.T, host netip.Addr, site netip.AddrPort) string {
	// The test's own context ends before its clean-ups, in which a held cluster still needs the proxy.
	ctx, closeTunnels := context.WithCancel(context.Background())
	t.Cleanup(closeTunnels)

	address := netip.AddrPortFrom(host, 3128)
	login := "Basic " + base64.StdEncoding.EncodeToString([]byte("guest:"+proxyPassword))
	serve(t, address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != mirrorHost+":443" || r.Header.Get("Proxy-Authorization") != login {
			t.Errorf("the proxy was asked for %s %s, with the login %q", r.Method, r.Host, r.Header.Get("Proxy-Authorization"))
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if client, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
			forward(ctx, client, []netip.AddrPort{site})
		}
	}))
	return (&url.URL{Scheme: "http", User: url.UserPassword("guest", proxyPassword), Host: address.String()}).String()
}

func serve(t *testing.T, address netip.AddrPort, handler http.Handler) string {
	server := &httptest.Server{Listener: listen(t, address), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}
