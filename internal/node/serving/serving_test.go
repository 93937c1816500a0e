package serving

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/openstack"
)

// scene is an honest request of the worker "web", which a case changes.
type scene struct {
	Facts
	spec    certv1.CertificateSigningRequestSpec
	content x509.CertificateRequest
}

func newScene() *scene {
	s := &scene{}
	s.Server = openstack.Server{ID: "id-web", Name: "web", Addresses: map[string][]openstack.ServerAddress{
		"cluster": {{Address: ip("10.0.0.5")}, {Address: ip("203.0.113.5"), Type: "floating"}},
		"storage": {{Address: ip("fd00::5")}},
	}}
	s.APIServers = []netip.Addr{ip("10.0.0.2")}
	s.APICertificate = &x509.Certificate{
		DNSNames:    []string{"control", "api.example.com"},
		IPAddresses: []net.IP{net.ParseIP("10.0.0.2"), net.ParseIP("10.0.0.100"), net.ParseIP("10.96.0.1")},
	}
	s.spec = certv1.CertificateSigningRequestSpec{
		SignerName: certv1.KubeletServingSignerName,
		Groups:     []string{"system:nodes", "system:authenticated"},
		Usages:     []certv1.KeyUsage{certv1.UsageServerAuth, certv1.UsageDigitalSignature},
	}
	s.registerAs("web")
	s.ask("10.0.0.5")
	return s
}

func ip(text string) netip.Addr { return netip.MustParseAddr(text) }

func (s *scene) registerAs(name string) {
	s.NodeName, s.spec.Username = name, "system:node:"+name
	s.content.Subject = pkix.Name{CommonName: s.spec.Username, Organization: []string{"system:nodes"}}
	s.content.DNSNames = []string{name}
}

func (s *scene) ask(more ...string) {
	for _, text := range more {
		if address := net.ParseIP(text); address != nil {
			s.content.IPAddresses = append(s.content.IPAddresses, address)
		} else {
			s.content.DNSNames = append(s.content.DNSNames, text)
		}
	}
}

func (s *scene) addNode(name, serverID string) {
	s.Nodes = append(s.Nodes, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: "openstack:///" + serverID},
	})
}

func (s *scene) askAsProperty(hostname string) {
	s.Server.Metadata = map[string]string{"hostname": hostname}
	s.ask(hostname)
}

func (s *scene) runAPIServer() {
	s.APIServers = append(s.APIServers, ip("10.0.0.5"))
	s.APICertificate.DNSNames = append(s.APICertificate.DNSNames, "web")
	s.APICertificate.IPAddresses = append(s.APICertificate.IPAddresses, net.ParseIP("10.0.0.5"))
}

func (s *scene) decide(t *testing.T) error {
	t.Helper()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificateRequest(rand.Reader, &s.content, key)
	if err != nil {
		t.Fatal(err)
	}
	if s.spec.Request == nil {
		s.spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	}

	s.addNode(s.NodeName, s.Server.ID)
	claim, err := Parse(&certv1.CertificateSigningRequest{Spec: s.spec})
	if err != nil {
		return err
	}
	return Decide(claim, s.Facts)
}

func TestHonestRequestsPass(t *testing.T) {
	for name, change := range map[string]func(*scene){
		"before initialisation":          func(*scene) {},
		"further networks, floating IP":  func(s *scene) { s.ask("203.0.113.5", "fd00::5") },
		"an RSA key":                     func(s *scene) { s.spec.Usages = append(s.spec.Usages, "key encipherment") },
		"Nova's form of the name":        func(s *scene) { s.Server.Name = "Web 1"; s.registerAs("web-1.novalocal") },
		"the property hostname":          func(s *scene) { s.askAsProperty("Web.example.com") },
		"a hostname that is an address":  func(s *scene) { s.askAsProperty("192.0.2.7") },
		"an access address":              func(s *scene) { s.Server.AccessIPv4 = ip("192.0.2.7"); s.ask("192.0.2.7") },
		"a control plane server":         (*scene).runAPIServer,
		"others claim the same server":   func(s *scene) { s.addNode("web.novalocal", "id-web") },
		"a misnamed Node has the server": func(s *scene) { s.registerAs("web.novalocal"); s.addNode("db", "id-web") },
		"the API's floating IP, with no load balancer": func(s *scene) {
			s.runAPIServer()
			s.APICertificate.IPAddresses = append(s.APICertificate.IPAddresses, net.ParseIP("203.0.113.5"))
			s.ask("203.0.113.5")
		},
		"a trunk's subport": func(s *scene) {
			port := openstack.Port{FixedIPs: []openstack.FixedIP{{Address: ip("10.1.0.5")}}}
			s.Interfaces.Subports = map[string][]openstack.Port{"vlan": {port}}
			s.ask("10.1.0.5")
		},
	} {
		s := newScene()
		change(s)
		if err := s.decide(t); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatIsNotProvedIsRefusedWithItsCause(t *testing.T) {
	const posing = "pose as the Kubernetes API"
	basicConstraints := []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Value: []byte{0x30, 0}}}
	for name, test := range map[string]struct {
		change func(*scene)
		want   string
	}{
		"another signer":   {func(s *scene) { s.spec.SignerName = "example.com/x" }, "its signer"},
		"a person":         {func(s *scene) { s.spec.Username = "alice" }, "its requester"},
		"not in the group": {func(s *scene) { s.spec.Groups = nil }, "its requester"},
		"client usage":     {func(s *scene) { s.spec.Usages = append(s.spec.Usages, "client auth") }, "its usages"},
		"no PEM":           {func(s *scene) { s.spec.Request = []byte("x") }, "PEM"},
		"another subject":  {func(s *scene) { s.content.Subject.CommonName = "system:node:db" }, "its subject"},
		"another group":    {func(s *scene) { s.content.Subject.Organization[0] = "system:masters" }, "its subject"},
		"a longer subject": {func(s *scene) { s.content.Subject.Country = []string{"SE"} }, "its subject"},
		"an extension":     {func(s *scene) { s.content.ExtraExtensions = basicConstraints }, "extension 2.5.29.19"},
		"an email address": {func(s *scene) { s.content.EmailAddresses = []string{"a@example.com"} }, "email"},
		"nothing":          {func(s *scene) { s.content.DNSNames, s.content.IPAddresses = nil, nil }, "no name"},

		"another address":      {func(s *scene) { s.ask("10.0.0.6") }, "--node-ip"},
		"another name":         {func(s *scene) { s.ask("db") }, "--hostname-override"},
		"another domain":       {func(s *scene) { s.ask("web.example.com") }, "--hostname-override"},
		"another's server":     {func(s *scene) { s.registerAs("db") }, "--provider-id"},
		"its name as a prefix": {func(s *scene) { s.registerAs("web.db") }, "--provider-id"},
		"a second Node": {
			func(s *scene) { s.registerAs("web.novalocal"); s.addNode("web", "id-web") }, "also that of Node web",
		},
		"another Node's name": {func(s *scene) { s.askAsProperty("db"); s.addNode("db", "id-db") }, "another Node"},

		"a server named kubernetes": {func(s *scene) { s.Server.Name = "kubernetes"; s.registerAs("kubernetes") }, posing},
		"the API's Service":         {func(s *scene) { s.askAsProperty("Kubernetes.default.svc.corp") }, posing},
		"a wildcard":                {func(s *scene) { s.askAsProperty("*.default.svc") }, posing},
		"the API's public name":     {func(s *scene) { s.runAPIServer(); s.askAsProperty("api.example.com") }, posing},
		"the load balancer's address, declared": {
			func(s *scene) { s.runAPIServer(); s.Server.AccessIPv4 = ip("10.0.0.100"); s.ask("10.0.0.100") }, posing,
		},
		"the load balancer's address, on another network": {
			func(s *scene) { s.Server.Addresses["storage"][0].Address = ip("10.0.0.100"); s.ask("10.0.0.100") }, posing,
		},
	} {
		s := newScene()
		test.change(s)
		if err := s.decide(t); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want a refusal with %q", name, err, test.want)
		}
	}
}

func TestARequestWaitsUntilItOrALaterOneIsAnswered(t *testing.T) {
	request := func(requester string, second int64, answer certv1.RequestConditionType) *certv1.CertificateSigningRequest {
		made := &certv1.CertificateSigningRequest{}
		made.Spec.Username, made.CreationTimestamp = requester, metav1.NewTime(time.Unix(second, 0))
		if answer != "" {
			made.Status.Conditions = []certv1.CertificateSigningRequestCondition{{Type: answer}}
		}
		return made
	}
	newer, older := request("a", 3, ""), request("b", 1, "")
	got := Waiting([]*certv1.CertificateSigningRequest{
		request("a", 1, ""), request("a", 2, certv1.CertificateApproved), newer,
		older, request("b", 2, certv1.CertificateDenied),
	})
	if !slices.Equal(got, []*certv1.CertificateSigningRequest{older, newer}) {
		t.Errorf("got %v", got)
	}
}
