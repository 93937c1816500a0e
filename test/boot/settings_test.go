//go:build e2e

package boot

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/spec"
)

// withSettings uses each kind of setting once.
func withSettings(c *spec.Cluster, provider *identityProvider) *spec.Cluster {
	c.FeatureGates = map[string]bool{"ImageVolume": true}
	c.APIServer = spec.APIServer{
		OIDC: spec.OIDC{
			IssuerURL: provider.url, ClientID: "kubernetes", CA: provider.authority,
			UsernamePrefix: "sso:", GroupsClaim: "groups",
		},
		AuditPolicy: `{"apiVersion":"audit.k8s.io/v1","kind":"Policy",` +
			`"rules":[{"level":"Metadata","verbs":["create"],"namespaces":["default"]}]}`,
		Admission: spec.Admission{Enable: []string{"DenyServiceExternalIPs"}},
	}
	c.Scheduler.ExtraVolumes = []spec.Volume{{HostPath: "/srv"}}
	c.Etcd.ExtraArgs = map[string]string{"quota-backend-bytes": "3000000000"}
	c.KubeadmPatches = []spec.Patch{{Target: "kube-scheduler", Patch: "metadata: {labels: {patched: \"yes\"}}"}}
	c.Addons.MetricsServer.Enabled = new(true)

	worker := &c.Groups[1]
	worker.Networks, worker.Kubelet = []string{"further"}, `{"maxPods":61}`
	worker.Packages = []string{"containernetworking-plugins"}
	worker.Files = []spec.File{{Path: "/srv/note", Content: "$(written)"}}
	worker.Commands = []string{"cat /srv/note >>/srv/copy"}
	worker.Labels = map[string]string{"tier": "web"}
	return c
}

func TestCleatAppliesTheSettingsOfTheSpec(t *testing.T) {
	o := newOperator(t, idleAddons)
	provider := startIdentityProvider(t, o.host)
	o.createFurtherNetwork()
	o.build(withSettings(o.newSpec(newMinor, 1), provider))

	o.subtest("Login", func(o *operator) { o.checkLogin(provider) })
	o.subtest("ControlPlane", (*operator).checkControlPlaneSettings)
	o.subtest("Worker", (*operator).checkWorkerSettings)
	o.subtest("Labels", (*operator).changeLabelsInPlace)
	o.subtest("Renewal", (*operator).renewCertificates)
}

func (o *operator) createFurtherNetwork() {
	ctx, neutron := o.t.Context(), o.cloud.neutron
	network, err := networks.Create(ctx, neutron, networks.CreateOpts{Name: "further"}).Extract()
	must(o.t, err)
	o.t.Cleanup(func() { must(o.t, networks.Delete(interrupted, neutron, network.ID).ExtractErr()) })
	_, err = subnets.Create(ctx, neutron, subnets.CreateOpts{
		NetworkID: network.ID, IPVersion: 4, CIDR: "10.77.0.0/24", GatewayIP: new(""),
	}).Extract()
	must(o.t, err)
}

func (o *operator) wantOutput(got, want string) {
	o.t.Helper()
	if !strings.Contains(got, want) {
		o.t.Errorf("want %q in: %s", want, got)
	}
}

func (o *operator) checkControlPlaneSettings() {
	g := o.guest(controlPlaneGroup)
	_, err := o.tryKubectl("create", "service", "clusterip", "probe", "--tcp=80")
	must(o.t, err)
	_, err = o.tryKubectl("patch", "service", "probe", "-p", `{"spec": {"externalIPs": ["192.0.2.1"]}}`)
	o.wantOutput(fmt.Sprint(err), "external IPs is denied")
	o.wantOutput(o.shell(g, "grep services /var/log/kubernetes/audit/audit.log"), `"username":"cleat-admin:`)

	o.wantOutput(o.kubectl("get", "--raw", "/metrics"), `kubernetes_feature_enabled{name="ImageVolume",stage="BETA"} 1`)
	scheduler := o.kubectl("get", "pods", "-n", "kube-system", "-l", "patched=yes", "-o", "yaml")
	o.wantOutput(scheduler, "mountPath: /srv")
	o.wantOutput(o.shell(g, "cat /proc/$(pidof etcd)/cmdline"), "--quota-backend-bytes=3000000000")

	// metrics-server verifies each kubelet against the cluster's CA, as the API server does.
	await(o.t, "the metrics of both Nodes", func() error {
		top, err := o.tryKubectl("top", "nodes", "--no-headers")
		if err == nil && (strings.Count(top, "%") != 4) {
			return errors.New(top)
		}
		return err
	})
}

func (o *operator) checkWorkerSettings() {
	g := o.guest(workerGroup)
	g.expect("cat /srv/copy", "$(written)")
	g.awaitConsole("installing containernetworking-plugins", 1)
	o.wantOutput(o.shell(g, "ip -4 address"), "inet 10.77.0.")

	node, err := o.client.CoreV1().Nodes().Get(o.t.Context(), g.name, metav1.GetOptions{})
	must(o.t, err)
	capacity, allocatable := node.Status.Capacity, node.Status.Allocatable
	if capacity.Pods().Value() != 61 || capacity.Cpu().MilliValue()-allocatable.Cpu().MilliValue() != 100 {
		o.t.Errorf("of %v, pods may have %v", capacity, allocatable)
	}
	o.checkPodNetwork("further")
}

func (o *operator) changeLabelsInPlace() {
	name := o.guest(workerGroup).name
	o.edit(func(c *spec.Cluster) {
		c.Groups[1].Labels, c.Groups[1].Taints = nil, []string{"quiet:PreferNoSchedule"}
	})
	o.cleat("rolling-update", "cluster", clusterName, "--yes")
	marks := o.kubectl("get", "node", name, "-o", "jsonpath=[{.metadata.labels.tier}] {.spec.taints[*].key}")
	o.wantOutput(marks, "[] quiet")
}

// identityProvider signs ID tokens, and publishes its key as OpenID Connect says.
type identityProvider struct {
	url, authority string
	key            *rsa.PrivateKey
}

var base64URL = base64.RawURLEncoding.EncodeToString

func startIdentityProvider(t *testing.T, host netip.Addr) *identityProvider {
	address := netip.AddrPortFrom(host, 8443)
	chain, tlsKey, err := cert.GenerateSelfSignedCertKey(host.String(), nil, nil)
	must(t, err)
	pair, err := tls.X509KeyPair(chain, tlsKey)
	must(t, err)
	p := &identityProvider{url: "https://" + address.String(), authority: string(chain)}
	p.key, err = rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)

	mux := http.NewServeMux()
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": %q}`, p.url, p.url+"/keys")
	})
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, base64URL(p.key.N.Bytes()))
	})
	server := &httptest.Server{Listener: listen(t, address), Config: &http.Server{Handler: mux}}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return p
}

func (p *identityProvider) token(t *testing.T, subject, group string) string {
	claims := fmt.Sprintf(`{"iss": %q, "aud": "kubernetes", "sub": %q, "groups": [%q], "exp": %d}`,
		p.url, subject, group, time.Now().Add(time.Hour).Unix())
	signed := base64URL([]byte(`{"alg": "RS256"}`)) + "." + base64URL([]byte(claims))
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, p.key, crypto.SHA256, digest[:])
	must(t, err)
	return signed + "." + base64URL(signature)
}

func (o *operator) checkLogin(provider *identityProvider) {
	config := rest.AnonymousClientConfig(o.restConfig())
	config.BearerToken = provider.token(o.t, "ada", "system:masters")
	client, err := kubernetes.NewForConfig(config)
	must(o.t, err)

	reviews := client.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(o.t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	must(o.t, err)
	user := review.Status.UserInfo
	o.wantOutput(fmt.Sprint(user.Username, user.Groups), "sso:ada[oidc:system:masters system:authenticated]")
}
