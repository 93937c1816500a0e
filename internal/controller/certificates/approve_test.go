package certificates

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"cleat/internal/config"
	"cleat/internal/node/serving"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

// showing answers every request as an API server with that certificate.
type showing struct{ certificate *x509.Certificate }

func (s showing) RoundTrip(*http.Request) (*http.Response, error) {
	state := &tls.ConnectionState{PeerCertificates: []*x509.Certificate{s.certificate}}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, TLS: state}, nil
}

// start runs a Controller until the test ends.
func start(t *testing.T, cloud *sim.Cloud, kube *fake.Clientset) {
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))})
	ok(t, err)
	client, err := openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud})
	ok(t, err)
	t.Cleanup(func() { client.Close() })

	shared := informers.NewSharedInformerFactory(kube, 0)
	controller, err := New(t.Context(), Options{
		Kube: kube, Informers: shared, Cloud: client,
		Config: &rest.Config{Host: "https://api.invalid", Transport: showing{&x509.Certificate{}}},
		Log:    slog.New(slog.DiscardHandler), Registry: prometheus.NewRegistry(),
	})
	ok(t, err)
	shared.Start(t.Context().Done())
	go controller.Run(t.Context())
}

func newRequest(t *testing.T, nodeName, address string) *certv1.CertificateSigningRequest {
	user, groups := "system:node:"+nodeName, []string{"system:nodes"}
	content, err := cert.MakeCSR(issue(t, nil, time.Now()).PrivateKey,
		&pkix.Name{CommonName: user, Organization: groups}, []string{nodeName}, []net.IP{net.ParseIP(address)})
	ok(t, err)
	return &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Spec: certv1.CertificateSigningRequestSpec{
			Request: content, SignerName: certv1.KubeletServingSignerName, Username: user, Groups: groups,
			Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth},
		},
	}
}

func TestARequestIsRetriedWithOneEventUntilProvedAndThenAllIsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := sim.New(sim.Options{})
		server := cloud.AddServer(sim.ServerSpec{Name: "web"})
		floating := cloud.AddFloatingIP(sim.FloatingIPSpec{})
		floatingIP := floating.FloatingIPAddress
		kube := fake.NewClientset(newRequest(t, "web", floatingIP), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.NodeSpec{ProviderID: "openstack:///" + server.ID},
		})
		isPending := func() bool {
			request, err := kube.CertificatesV1().CertificateSigningRequests().Get(t.Context(), "web", metav1.GetOptions{})
			ok(t, err)
			return serving.IsPending(request)
		}

		start(t, cloud, kube)
		time.Sleep(10 * time.Minute)
		events, err := kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		ok(t, err)
		toldOnce := len(events.Items) == 1 && events.Items[0].Count == 1
		if !isPending() || !toldOnce || !strings.Contains(events.Items[0].Message, floatingIP) {
			t.Errorf("want a pending request and one Event with its address; the Events are %v", events.Items)
		}

		simtest.ByHand(t, cloud, sim.Neutron, http.MethodPut, "/v2.0/floatingips/"+floating.ID,
			`{"floatingip": {"port_id": "`+server.PortIDs[0]+`"}}`)
		time.Sleep(6 * time.Minute)
		if isPending() {
			t.Error("the request is pending although Nova now shows its address")
		}

		cloud.ResetRequests()
		time.Sleep(20 * time.Minute)
		if reads := cloud.Requests().Reads(); len(reads) > 0 {
			t.Errorf("a quiet cluster has cost requests:\n%s", reads)
		}
	})
}
