//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube/child"
)

const (
	// peerIngressVariable names the octavia-ingress-controller of cloud-provider-openstack.
	peerIngressVariable = "CLEAT_PEER_INGRESS_BINARY"
	peerIngress         = "octavia-ingress-controller"
)

// ingressPath is a path of shopHost, with the Service that it leads to.
type ingressPath struct{ prefix, service string }

// shopPaths are in the order of the Ingress. The peer keeps that order, so that its first path hides the second.
func shopPaths() []ingressPath {
	return []ingressPath{{"/cart", "green"}, {"/cart/old", "blue"}, {"/", "blue"}}
}

const ingressManifest = `
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations: {kubernetes.io/ingress.class: openstack, octavia.ingress.kubernetes.io/internal: "false"}
spec:
  tls: [{secretName: shop-tls}]
  rules: [{host: ` + shopHost + `, http: {paths: [%s]}}]
`

// ingressTakeover is a site whose Ingress changes hands, beside a cloud controller that serves no Ingresses.
type ingressTakeover struct {
	*routedSite
	configPath string
	visitors   []client
}

// Without CLEAT_PEER_INGRESS_BINARY, the peer's resources are built from the contract, and the way back is left out.
func TestTrafficOfAnIngressOutlastsTheTakeover(t *testing.T) {
	t.Parallel()
	k := &ingressTakeover{routedSite: newRoutedSite(t, func(*cluster) {})}
	k.agent = "ingress-of-" + k.name
	k.writeConfig()
	k.deploy("blue", "one", corev1.ServiceTypeNodePort)
	k.deploy("green", "one", corev1.ServiceTypeNodePort)
	certificate := k.issuer.issueInto(k.cluster, "shop-tls", shopHost)
	var paths []string
	for _, p := range shopPaths() {
		const format = "{path: %s, pathType: Prefix, backend: {service: {name: %s, port: {number: 80}}}}"
		paths = append(paths, fmt.Sprintf(format, p.prefix, p.service))
	}
	k.cluster.apply(ingressManifest, strings.Join(paths, ", "))

	withPeer := os.Getenv(peerIngressVariable) != ""
	if withPeer {
		k.runPeerOnce()
	} else {
		k.buildFromContract(certificate)
	}
	address := k.cluster.awaitAddress("ingress/shop", ".status.loadBalancer.ingress[0].ip")
	built := k.routedTree()
	wantEqual(t, "the peer's policies", contractPolicies(), built.policiesAsText())
	for _, path := range []string{"/", "/cart/1", "/cart/old", "/cartoon"} {
		k.visitors = append(k.visitors, k.visitor("https", address, path))
	}
	k.visitors[0].awaitServed(t)

	cleat := k.swapToCleat(built)
	if withPeer {
		k.swapToPeer(cleat, built)
		k.swapToCleat(built)
	}

	k.withoutLoss("the held changes are applied", k.settled(func() {
		k.cluster.kubectl("", "annotate", "ingress/shop", "loadbalancer.openstack.org/apply-held-changes=true")
	}), k.visitors...)
	k.visitors[0].awaitAnswers(t, certificateOf, certificate.SerialNumber.String())
	k.visitors[1].awaitAnswers(t, appOf, "green")
	k.visitors[2].awaitAnswers(t, appOf, "blue") // the longer prefix wins
	k.visitors[3].awaitAnswers(t, appOf, "blue") // a prefix ends at a slash

	k.deleteAndWantNothingLeft("ingress/shop", "blue", "green")
}

// writeConfig makes the one file that both programs read, and that `cleat plan` gets from now on.
func (k *ingressTakeover) writeConfig() {
	t := k.t
	const format = `cluster-name: %s
kubernetes: {kubeconfig: %q}
openstack: {auth-url: %q, username: %q, password: %q, domain-name: %q, project-id: %q, region: RegionOne}
octavia: {subnet-id: %s, floating-network-id: %s, provider: amphora, manage-security-groups: true}
`
	text := fmt.Appendf(nil, format, k.name, k.cluster.kubeconfig, labEnv(t, "OS_AUTH_URL"), labEnv(t, "OS_USERNAME"),
		labEnv(t, "OS_PASSWORD"), labEnv(t, "OS_USER_DOMAIN_NAME"), k.projectID, k.subnetIDs[0], k.publicNetworkID)
	k.config, k.moreFlags = string(text), []string{"--controllers=ingress"}
	k.configPath = filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(k.configPath, text, 0o600); err != nil {
		t.Fatal(err)
	}
}

// startProgram runs a program under the peer's name and with its flags, and then the given ones.
func (k *ingressTakeover) startProgram(binary string, flags ...string) *controller {
	t := k.t
	t.Helper()
	cmd := exec.Command(binary, append([]string{"--config=" + k.configPath}, flags...)...)
	cmd.Args[0], cmd.Env = "/bin/"+peerIngress, []string{}
	program := &controller{t: t, Process: must(child.Start(cmd, filepath.Join(t.TempDir(), "ingress.log")))(t)}
	program.stop = sync.OnceFunc(func() {
		if err := program.Err(); err != nil {
			t.Errorf("%s ended early: %v", binary, err)
		}
		_ = program.Stop(30 * time.Second) // the peer's exit status is not under test
	})
	t.Cleanup(func() {
		program.stop()
		if t.Failed() {
			program.showLog()
		}
	})
	return program
}

func (k *ingressTakeover) ingress() *networkingv1.Ingress {
	k.t.Helper()
	ingresses := k.cluster.NetworkingV1().Ingresses(metav1.NamespaceDefault)
	return must(ingresses.Get(k.t.Context(), "shop", metav1.GetOptions{}))(k.t)
}

// swapToCleat wants no write to Octavia but to the load balancer and its listener, which get tags.
func (k *ingressTakeover) swapToCleat(built routedTree) (cleat *controller) {
	t := k.t
	t.Helper()
	earlier := len(k.callsBy(k.agent, "octavia"))
	k.cluster.forgetEvents()
	k.wantNoChange("cleat takes over", built, func() {
		cleat = k.startProgram(labEnv(t, "CLEAT_BINARY"), "--user-agent="+k.agent)
		eventually(t, "cleat to hold back a change", func(context.Context) error {
			if err := cleat.Err(); err != nil {
				t.Fatal(err)
			}
			if events := strings.Join(k.cluster.eventsOn("shop"), "\n"); !strings.Contains(events, "LoadBalancerChangeHeld") {
				return fmt.Errorf("the Events are:\n%s", events)
			}
			return nil
		})
		k.settle()
	})

	marking := regexp.MustCompile(`^GET |^PUT /v2(\.0)?/lbaas/(loadbalancers|listeners)/[0-9a-f-]+ 200$`)
	others := slices.DeleteFunc(k.callsBy(k.agent, "octavia")[earlier:], marking.MatchString)
	wantEqual(t, "cleat's other writes to Octavia", []string{}, others)
	wantEqual(t, "cleat's writes to Barbican", []string{}, slices.DeleteFunc(k.callsBy(k.agent, "barbican"), isRead))
	return cleat
}

func (k *ingressTakeover) swapToPeer(cleat *controller, built routedTree) {
	t := k.t
	t.Helper()
	services := []string{"octavia", "neutron", "barbican"}
	earlier := map[string]int{}
	for _, service := range services {
		earlier[service] = len(k.callsBy(peerIngress, service))
	}
	k.wantNoChange("the peer takes it back", built, func() {
		cleat.stop()
		const dropFinalizer = `{"metadata": {"$deleteFromPrimitiveList/finalizers": ["cleat.internal/load-balancer"]}}`
		k.cluster.kubectl("", "patch", "ingress/shop", "-p", dropFinalizer)
		k.runPeerOnce()
	})

	if len(k.callsBy(peerIngress, "octavia")) == earlier["octavia"] {
		t.Error("the access log shows no request of the peer")
	}
	for _, service := range services {
		for _, call := range k.callsBy(peerIngress, service)[earlier[service]:] {
			if strings.HasPrefix(call, "POST ") || strings.HasPrefix(call, "DELETE ") {
				t.Errorf("the peer sent %s to %s", call, service)
			}
		}
	}
}

// wantNoChange wants a swap to leave the load balancer as it is, and each request with the app that the peer chose.
func (k *ingressTakeover) wantNoChange(what string, built routedTree, swap func()) {
	t := k.t
	t.Helper()
	status := k.ingress().Status
	tallies := k.withoutLoss(what, swap, k.visitors...)
	for i, app := range []string{"blue", "green", "green", "green"} {
		wantEqual(t, what+": the apps that answer "+k.visitors[i].path, []string{app}, tallies[i].distinct(appOf))
	}
	wantEqual(t, what+": the load balancer", built, k.routedTree())
	wantEqual(t, what+": the status", status, k.ingress().Status)
}

// runPeerOnce lets the peer make a full pass, which it ends by noting the Ingress's version on the load balancer.
func (k *ingressTakeover) runPeerOnce() {
	k.t.Helper()
	peer := k.startProgram(os.Getenv(peerIngressVariable))
	awaitOctavia(k.t, "the peer to finish", func(context.Context) error {
		if err := peer.Err(); err != nil || peer.Logged("ERRO") {
			k.t.Fatalf("the peer has failed: %v", err)
		}
		for _, b := range k.loadBalancers() {
			isCurrent := strings.HasSuffix(b.Description, "version: "+k.ingress().ResourceVersion)
			if isCurrent && b.ProvisioningStatus == "ACTIVE" {
				return nil
			}
		}
		return fmt.Errorf("its log is:\n%s", peer.Log())
	})
	peer.stop()
}
