package certificates

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"cleat/internal/expiry"
	"cleat/internal/expiry/apicert"
)

const day = 24 * time.Hour

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issue makes an API server's certificate, or a CA's if there is no issuer.
func issue(t *testing.T, issuer *tls.Certificate, expires time.Time) *tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	ok(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-400 * day), NotAfter: expires}
	if issuer == nil {
		template.Subject.CommonName, template.IsCA, template.BasicConstraintsValid = "ca", true, true
		issuer = &tls.Certificate{Leaf: template, PrivateKey: private}
	} else {
		template.DNSNames, template.IPAddresses = []string{"kubernetes.default.svc"}, []net.IP{net.IPv4(127, 0, 0, 1)}
	}

	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, public, issuer.PrivateKey)
	ok(t, err)
	leaf, err := x509.ParseCertificate(der)
	ok(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func serve(t *testing.T, certificate *tls.Certificate) (address string) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func trusting(authority *tls.Certificate) *rest.Config {
	config := &rest.Config{}
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})
	return config
}

// expiryRig has a Node for each API server, named like its address.
type expiryRig struct {
	*expiryWatcher
	t        *testing.T
	kube     *fake.Clientset
	registry *prometheus.Registry
}

func newExpiryRig(t *testing.T, authority *tls.Certificate, servers map[string]*tls.Certificate) expiryRig {
	slice := &discoveryv1.EndpointSlice{Ports: []discoveryv1.EndpointPort{{Port: new(int32(6443))}}}
	slice.Namespace, slice.Name = "default", "kubernetes"
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: "kubernetes"}
	r := expiryRig{t: t, kube: fake.NewClientset(), registry: prometheus.NewRegistry()}
	listeners := map[string]string{}
	for address, certificate := range servers {
		listeners[address+":6443"] = serve(t, certificate)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: address}}
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}}
		ok(t, r.kube.Tracker().Add(node))
	}
	ok(t, r.kube.Tracker().Add(slice))

	r.expiryWatcher = newExpiryWatcher(Options{
		Kube: r.kube, Config: trusting(authority), Informers: informers.NewSharedInformerFactory(r.kube, 0),
		Log: slog.New(slog.DiscardHandler), Registry: r.registry,
	}, func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, listeners[address])
	})
	r.annotations()
	return r
}

// annotations also brings the watcher's cache of Nodes up to date.
func (r expiryRig) annotations() map[string]string {
	list, err := r.kube.CoreV1().Nodes().List(r.t.Context(), metav1.ListOptions{})
	ok(r.t, err)
	found := map[string]string{}
	var nodes []any
	for _, node := range list.Items {
		nodes = append(nodes, &node)
		if expires, known := expiry.Of(&node); known {
			found[node.Name] = expiry.Format(expires)
		}
	}
	ok(r.t, r.Informers.Core().V1().Nodes().Informer().GetStore().Replace(nodes, ""))
	return found
}

func (r expiryRig) series() map[string]string {
	families, err := r.registry.Gather()
	ok(r.t, err)
	found := map[string]string{}
	for _, metric := range families[0].GetMetric() {
		found[metric.GetLabel()[0].GetValue()] = expiry.Format(time.Unix(int64(metric.GetGauge().GetValue()), 0))
	}
	return found
}

func TestEachVerifiedCertificateIsReportedEvenIfExpired(t *testing.T) {
	ahead, past := time.Now().Add(90*day), time.Now().Add(-day)
	authority, stranger := issue(t, nil, ahead), issue(t, nil, ahead)
	r := newExpiryRig(t, authority, map[string]*tls.Certificate{
		"10.0.0.1": issue(t, authority, ahead),
		"10.0.0.2": issue(t, authority, past),
		"10.0.0.3": issue(t, stranger, past),
	})

	if err := r.look(t.Context()); err == nil || !strings.HasPrefix(err.Error(), "API server 10.0.0.3:6443") {
		t.Errorf("got %v, want a failure of the server with another CA", err)
	}
	want := map[string]string{"10.0.0.1": expiry.Format(ahead), "10.0.0.2": expiry.Format(past)}
	if diff := cmp.Diff(want, r.annotations()) + cmp.Diff(want, r.series()); diff != "" {
		t.Error(diff)
	}

	r.kube.ClearActions()
	_ = r.look(t.Context()) // fails as before
	if actions := r.kube.Actions(); len(actions) != 1 {
		t.Errorf("a second look made more than one list: %v", actions)
	}

	// Both servers drop out of the EndpointSlices, but only one leaves the cluster.
	ok(t, r.kube.DiscoveryV1().EndpointSlices("default").Delete(t.Context(), "kubernetes", metav1.DeleteOptions{}))
	ok(t, r.kube.CoreV1().Nodes().Delete(t.Context(), "10.0.0.1", metav1.DeleteOptions{}))
	delete(want, "10.0.0.1")
	r.annotations()
	ok(t, r.look(t.Context()))
	if diff := cmp.Diff(want, r.series()); diff != "" {
		t.Error(diff)
	}
}

func TestTheChartsAlertsUseTheMetric(t *testing.T) {
	authority := issue(t, nil, time.Now().Add(day))
	r := newExpiryRig(t, authority, map[string]*tls.Certificate{"10.0.0.1": issue(t, authority, time.Now().Add(day))})
	ok(t, r.look(t.Context()))
	families, err := r.registry.Gather()
	ok(t, err)

	alerts, err := os.ReadFile("../../../deploy/chart/files/alerts.yaml")
	ok(t, err)
	if name := families[0].GetName(); !strings.Contains(string(alerts), "("+name+"{") {
		t.Errorf("no alert uses %s", name)
	}
}

func TestAClientSeesTheCertificateWhenItOrItsCAHasExpired(t *testing.T) {
	ahead, past := time.Now().Add(day), time.Now().Add(-day)
	for name, test := range map[string]struct{ authorityEnd, ownEnd time.Time }{
		"neither": {ahead, ahead}, "the server's": {ahead, past}, "the CA's": {past, ahead},
	} {
		authority := issue(t, nil, test.authorityEnd)
		own := issue(t, authority, test.ownEnd)
		config := trusting(authority)
		config.Host = "https://" + serve(t, own)
		if shown, err := apicert.Shown(t.Context(), config); err != nil || !shown.Equal(own.Leaf) {
			t.Errorf("%s has expired: got another certificate, or %v", name, err)
		}
	}
}
