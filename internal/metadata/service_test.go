package metadata

import (
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cleat/internal/config"
)

// nova answers as the metadata service does.
func nova(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/"+latest {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, text)
	}
}

// serve returns the URL of a server on loopback, and the count of its requests.
func serve(t *testing.T, handler http.Handler) (string, *atomic.Int32) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, &calls
}

func silent(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func unavailable(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusServiceUnavailable)
}

func ask(t *testing.T, settings config.Metadata) (Identity, error) {
	settings.SearchOrder = SourceService
	return read(t.Context(), settings, t.TempDir())
}

func TestServiceURLMayHaveAnyPartOfTheDocumentsPath(t *testing.T) {
	plain, _ := serve(t, nova(document(ownID)))
	prefixed, _ := serve(t, http.StripPrefix("/metadata", nova(document(ownID))))
	bases := []string{plain, plain + "/", plain + "/openstack/", plain + "/" + latest, prefixed + "/metadata"}
	for _, base := range bases {
		got, err := ask(t, config.Metadata{ServiceURL: base})
		wantIdentity(t, SourceService, got, err)
	}
	for _, base := range []string{"", strings.TrimPrefix(plain, "http://"), "file:///x", "http://"} {
		got, err := ask(t, config.Metadata{ServiceURL: base})
		wantError(t, got, err, "[Metadata] service-url is not a URL")
	}
}

func TestServiceIsReachedOverHTTPSWithItsOwnCA(t *testing.T) {
	// A machine without IPv6 can still be called by the IPv6 spelling of its IPv4 loopback address.
	server := httptest.NewUnstartedServer(nova(document(ownID)))
	if listener, err := net.Listen("tcp", "[::1]:0"); err == nil {
		check(t, server.Listener.Close())
		server.Listener = listener
	}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	base, top := strings.Replace(server.URL, "127.0.0.1", "[::ffff:127.0.0.1]", 1), t.TempDir()
	t.Log("serving at", base)

	ca := save(t, top, "ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	got, err := ask(t, config.Metadata{ServiceURL: base, CAFile: ca})
	wantIdentity(t, SourceService, got, err)
	for caFile, want := range map[string]string{
		"":                                 "ca-file holds the CA that signed",
		top + "/missing":                   "[Metadata] ca-file: read",
		save(t, top, "text", []byte("hi")): "holds no PEM certificate",
	} {
		got, err := ask(t, config.Metadata{ServiceURL: base, CAFile: caFile})
		wantError(t, got, err, want)
	}
}

func TestABadAnswerOfTheServiceIsNamedWithItsSetting(t *testing.T) {
	t.Parallel()
	for want, handler := range map[string]http.HandlerFunc{
		"it answered 404 Not Found":   http.NotFound,
		"503 Service Unavailable":     unavailable,
		"stops being JSON at byte 1 ": nova("<html>Sign in</html>"),
		"it is longer than":           nova(strings.Repeat(" ", maxDocument) + document(ownID)),
	} {
		base, _ := serve(t, handler)
		got, err := ask(t, config.Metadata{ServiceURL: strings.Replace(base, "//", "//user:hunter2@", 1)})
		wantError(t, got, err, want, "[Metadata] service-url")
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error shows the URL's password: %v", err)
		}
	}
}

func TestAServiceThatStaysBusyIsAskedThreeTimes(t *testing.T) {
	t.Parallel()
	base, calls := serve(t, http.HandlerFunc(unavailable))
	got, err := ask(t, config.Metadata{ServiceURL: base})
	wantError(t, got, err, "503")
	if calls.Load() != 3 {
		t.Errorf("the service was asked %d times", calls.Load())
	}
}

func TestBusyServiceIsAskedAgain(t *testing.T) {
	t.Parallel()
	var refused atomic.Bool
	base, _ := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !refused.Swap(true) {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		nova(document(ownID))(w, r)
	}))
	got, err := ask(t, config.Metadata{ServiceURL: base})
	wantIdentity(t, SourceService, got, err)
}

func TestNoProxyOrRedirectGivesAnotherServersIdentity(t *testing.T) {
	proxy, proxied := serve(t, nova(document(otherID)))
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"} {
		t.Setenv(name, proxy)
	}
	own, _ := serve(t, nova(document(ownID)))
	got, err := ask(t, config.Metadata{ServiceURL: own})
	wantIdentity(t, SourceService, got, err)

	// Go never sends loopback requests to a proxy, so the call above would pass with one configured too.
	client, err := serviceClient("")
	check(t, err)
	if transport, ok := client.Transport.(*http.Transport); !ok || transport.Proxy != nil {
		t.Error("the client may use a proxy")
	}

	redirecting, _ := serve(t, http.RedirectHandler(proxy+"/"+latest, http.StatusFound))
	got, err = ask(t, config.Metadata{ServiceURL: redirecting})
	wantError(t, got, err, "302")
	if proxied.Load() != 0 {
		t.Error("the other server was asked")
	}

	ec2, _ := serve(t, nova(document("i-0000002a")))
	got, err = ask(t, config.Metadata{ServiceURL: ec2})
	wantError(t, got, err, `"i-0000002a", which is not the UUID of a server`)
}

func TestSourcesAreAskedInOrderUntilOneAnswers(t *testing.T) {
	base, calls := serve(t, http.HandlerFunc(silent))
	dev := devices(t, map[string][]byte{"sr0": novaISO(t, "config-2", usual())}, nil)
	settings := config.Metadata{ServiceURL: base, ServiceTimeout: 50 * time.Millisecond}

	got, err := read(t.Context(), settings, dev)
	wantIdentity(t, SourceConfigDrive, got, err)
	settings.SearchOrder = SourceConfigDrive
	got, err = read(t.Context(), settings, t.TempDir())
	wantError(t, got, err, "configDrive: none of the 0 disks")
	if calls.Load() != 0 {
		t.Error("the service was asked, although the drive answered or was the only source")
	}

	settings.SearchOrder = "metadataService, configDrive"
	got, err = read(t.Context(), settings, dev)
	wantIdentity(t, SourceConfigDrive, got, err)

	settings.SearchOrder = "configDrive,cloudInit,metadataService"
	got, err = read(t.Context(), settings, t.TempDir())
	wantError(t, got, err, "configDrive: none of the 0 disks", `"cloudInit" is neither`,
		"metadataService: get "+base, "no answer within 50ms", "[Metadata] service-timeout")
}

func TestServiceStandsInForDamagedDrive(t *testing.T) {
	base, _ := serve(t, nova(document(ownID)))
	settings := config.Metadata{ServiceURL: base, ConfigDrive: folderOf(t, files{latest: "{"})}
	got, err := read(t.Context(), settings, t.TempDir())
	wantIdentity(t, SourceService, got, err)
}
