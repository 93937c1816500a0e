package controller_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"regexp"
	"testing"

	certv1 "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"cleat/internal/controller/certificates"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/node/serving"
	"cleat/internal/sim"
)

// ownChartRules returns the rules that cleat's chart gives the controller with every value turned on.
func ownChartRules(t *testing.T) []rbacv1.PolicyRule {
	t.Helper()
	template, err := os.ReadFile("../../deploy/chart/templates/controller-rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var rules []rbacv1.PolicyRule
	for _, line := range regexp.MustCompile(`(?m)^  - \{apiGroups: .*$`).FindAll(template, -1) {
		var parsed []rbacv1.PolicyRule
		if err := yaml.Unmarshal(line, &parsed); err != nil {
			t.Fatal(err)
		}
		rules = append(rules, parsed...)
	}
	return rules
}

// requestCertificate asks for a serving certificate as a Node's kubelet does, and returns the request's name.
func (s site) requestCertificate(t *testing.T, nodeName string, addresses ...string) string {
	t.Helper()
	user := "system:node:" + nodeName
	settings := rest.CopyConfig(s.Config)
	// No Node authorizer runs here, so the right to ask comes from the second group.
	settings.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:nodes", "system:masters"}}

	var ips []net.IP
	for _, address := range addresses {
		ips = append(ips, net.ParseIP(address))
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	subject := &pkix.Name{CommonName: user, Organization: []string{"system:nodes"}}
	content, err := cert.MakeCSR(key, subject, []string{nodeName}, ips)
	if err != nil {
		t.Fatal(err)
	}

	client := kubernetes.NewForConfigOrDie(settings).CertificatesV1().CertificateSigningRequests()
	request, err := client.Create(t.Context(), &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "csr-"},
		Spec: certv1.CertificateSigningRequestSpec{
			Request:    content,
			SignerName: certv1.KubeletServingSignerName,
			Usages:     []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return request.Name
}

func (s site) isPending(t *testing.T, name string) bool {
	t.Helper()
	request, err := s.Client.CertificatesV1().CertificateSigningRequests().Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return serving.IsPending(request)
}

func (s site) awaitApproval(t *testing.T, name string) {
	t.Helper()
	kubetest.Eventually(t, "the approval of "+name, func(context.Context) error {
		if s.isPending(t, name) {
			return errors.New("it is pending")
		}
		return nil
	})
}

func (s site) testServingCertificates(t *testing.T) {
	s.account = kubetest.AddUser(t, s.Cluster, "with-own-chart", ownChartRules(t))
	cloud, conf := serve(t, sim.Options{})
	add := func(name string, server sim.Server) {
		s.register(t, name, func(n *v1.Node) { n.Spec = v1.NodeSpec{ProviderID: "openstack:///" + server.ID} })
	}
	honest := cloud.AddServer(sim.ServerSpec{Name: "honest", Ports: []sim.PortSpec{{}, {}}})
	floating := cloud.AddFloatingIP(sim.FloatingIPSpec{PortID: honest.PortIDs[0]})
	greedy := cloud.AddServer(sim.ServerSpec{Name: "greedy"})
	// The API server of this test has the loopback address in its certificate.
	posing := cloud.AddServer(sim.ServerSpec{Name: "posing", AccessIPv4: "127.0.0.1"})
	add("greedy", greedy)
	add("posing", posing)
	add("impostor", honest)

	beforeItsNode := s.requestCertificate(t, "honest", honest.FixedIPs[0])
	s.start(t, conf, nil, "--manage-certificates", "--controllers=cloud-node")
	refused := []string{
		s.requestCertificate(t, "greedy", greedy.FixedIPs[0], honest.FixedIPs[0]),
		s.requestCertificate(t, "posing", "127.0.0.1"),
		s.requestCertificate(t, "impostor", honest.FixedIPs[0]),
		s.requestCertificate(t, "absent", honest.FixedIPs[0]),
	}
	s.awaitEvent(t, "greedy", certificates.ReasonPending, "the address "+honest.FixedIPs[0]+" is not one that Nova")
	s.awaitEvent(t, "posing", certificates.ReasonPending, "pose as the Kubernetes API")
	s.awaitEvent(t, "impostor", certificates.ReasonPending, `is named "honest"`)

	add("honest", honest)
	s.awaitApproval(t, beforeItsNode)
	s.awaitApproval(t, s.requestCertificate(t, "honest", append(honest.FixedIPs, floating.FloatingIPAddress)...))
	for _, name := range refused {
		if !s.isPending(t, name) {
			t.Errorf("the request %s is no longer pending", name)
		}
	}
}
