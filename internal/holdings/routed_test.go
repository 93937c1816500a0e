package holdings

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	kubetesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/owner"
	"cleat/internal/orphan"
	"cleat/internal/routed"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func allRouted() routed.Options {
	return routed.Options{ClusterName: clusterName, Gateways: true, Ingresses: true, ReadSecrets: true}
}

func newDynamic() *dynamicfake.FakeDynamicClient {
	lists := map[schema.GroupVersionResource]string{}
	for _, resource := range allRouted().Resources() {
		lists[resource.WithVersion("v1")] = resource.Kind + "List"
	}
	return dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), lists)
}

func (s *scene) objectsOf(kind, namespace string) dynamic.ResourceInterface {
	for _, resource := range allRouted().Resources() {
		if resource.Kind == kind {
			return s.dynamic.Resource(resource.WithVersion("v1")).Namespace(namespace)
		}
	}
	s.Fatalf("no resource has the kind %s", kind)
	return nil
}

// apply creates the objects of a manifest.
func (s *scene) apply(manifest string) {
	s.Helper()
	for text := range strings.SplitSeq(manifest, "---") {
		object := &unstructured.Unstructured{}
		check(s.T, yaml.Unmarshal([]byte("apiVersion: v1\n"+text), object))
		object.SetUID(types.UID(uuid.NewString()))
		must(s.objectsOf(object.GetKind(), object.GetNamespace()).Create(s.Context(), object, metav1.CreateOptions{}))(s.T)
	}
}

const (
	gatewayManifest = `
kind: GatewayClass
metadata: {name: cleat}
spec: {controllerName: ` + frontend.GatewayController + `}
---
kind: Gateway
metadata: {namespace: shop, name: site}
spec:
  gatewayClassName: cleat
  listeners: [{name: main, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}]
---
kind: HTTPRoute
metadata: {namespace: shop, name: site}
spec:
  parentRefs: [{name: site}]
  rules: [{backendRefs: [{name: pages, port: 80}]}]`

	ingressManifest = `
kind: Ingress
metadata: {namespace: shop, name: site, annotations: {octavia.ingress.kubernetes.io/internal: "false"}}
spec:
  ingressClassName: cleat
  tls: [{hosts: [www.example.com], secretName: tls}]
  rules:
  - host: www.example.com
    http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: pages, port: {number: 80}}}}]}
---
kind: IngressClass
metadata: {name: cleat}
spec:
  controller: ` + frontend.IngressController

	sharedManifest = ingressManifest + `
  parameters: {apiGroup: ` + frontend.Group + `, kind: LoadBalancerParameters, namespace: shop, name: shared}
---
kind: LoadBalancerParameters
metadata: {namespace: shop, name: shared}
spec: {shared: true, internal: false}`
)

// site is the one owner of a manifest, with the IDs of what it has.
type site struct {
	routed.Owner
	loadBalancer, address, group, secret string
}

// serve applies a manifest and makes its load balancer. The cloud must have no other yet.
func (s *scene) serve(manifest string) site {
	s.Helper()
	backend := frontendtest.Service("shop", "pages", 80)
	backend.Spec.Type, backend.Spec.Ports[0].NodePort = corev1.ServiceTypeNodePort, 31000
	s.addService(backend)
	tls := frontendtest.TLSSecret(s.T, "shop", "tls", "www.example.com")
	must(s.kube.CoreV1().Secrets("shop").Create(s.Context(), tls, metav1.CreateOptions{}))(s.T)
	s.apply(manifest)

	options := allRouted()
	options.Config = s.options.Config
	snapshot := must(routed.List(s.Context(), s.kube, s.dynamic, options))(s.T)
	made := site{Owner: snapshot.Owners()[0]}
	made.loadBalancer = must(s.manager.Ensure(s.Context(), snapshot.Build(made.Owner).Model))(s.T).LoadBalancerID
	if len(s.FloatingIPs()) != 1 || len(s.Secrets()) != 1 {
		s.Fatalf("there are %d floating IPs and %d secrets, want one of each", len(s.FloatingIPs()), len(s.Secrets()))
	}
	made.address, made.secret = s.FloatingIPs()[0].ID, s.Secrets()[0].ID
	for _, group := range s.SecurityGroups() {
		if strings.Contains(group.Name, made.UID) {
			made.group = group.ID
		}
	}
	return made
}

// abandonSite deletes an owner, and any Ingress that would keep a shared load balancer, behind the controller's back.
func (s *scene) abandonSite(made site) {
	check(s.T, s.objectsOf(made.Kind, made.Namespace).Delete(s.Context(), made.Name, metav1.DeleteOptions{}))
	_ = s.objectsOf("Ingress", "shop").Delete(s.Context(), "site", metav1.DeleteOptions{}) // there may be none
	s.age()
}

func (s *scene) deleteBackend() {
	check(s.T, s.kube.CoreV1().Services("shop").Delete(s.Context(), "pages", metav1.DeleteOptions{}))
}

func TestGatewaysAndIngressesAreListedAndTheirOrphansPruned(t *testing.T) {
	for name, manifest := range map[string]string{
		"Gateway shop/site": gatewayManifest, "Ingress shop/site": ingressManifest, "IngressClass cleat": sharedManifest,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *scene) {
				made := s.serve(manifest)
				all := []string{made.loadBalancer, made.address, made.group, made.secret}
				s.age()
				h := s.take()
				for _, id := range all {
					s.wantServes(h, id, name)
				}
				s.pruneNothing(all...)

				s.abandonSite(made)
				h = s.take()
				s.wantOrphan(h, made.loadBalancer, "if-named", "node port 31000, which Service shop/pages has")
				s.wantOrphan(h, made.group, "if-named", name+" does not exist")
				s.wantOrphan(h, made.secret, "if-named", "only together with load balancer")
				s.pruneNothing(made.secret)

				s.deleteBackend()
				s.prune()
				s.wantGone(all...)
			})
		})
	}
}

func TestNothingIsAnOrphanWhileGatewaysCannotBeListed(t *testing.T) {
	simulate(t, func(s *scene) {
		made := s.serve(gatewayManifest)
		s.deleteBackend()
		s.age()
		s.dynamic.PrependReactor("list", "gateways", func(a kubetesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(a.GetResource().GroupResource(), "", errors.New("no rule allows it"))
		})

		if h := s.take(); h.Report.IsComplete() || len(h.Report.Orphans) > 0 || !h.Report.lacks(orphan.Secret) {
			s.Errorf("want a gap and no orphan:\n%s", tableOf(h))
		}
		s.pruneNothing(made.loadBalancer, made.address, made.group, made.secret)
	})
}

func TestAnIngressThatTheListLacksKeepsAllItHas(t *testing.T) {
	simulate(t, func(s *scene) {
		made := s.serve(ingressManifest)
		s.deleteBackend()
		s.age()
		s.dynamic.PrependReactor("list", "ingresses", func(kubetesting.Action) (bool, runtime.Object, error) {
			return true, &unstructured.UnstructuredList{}, nil
		})

		h := s.take()
		if err := h.Prune(s.Context(), func(Orphan) {}); err == nil {
			s.Error("the prune has succeeded")
		}
		s.wantOrphan(h, made.address, "skipped", "Ingress shop/site exists")
		s.wantKept(made.loadBalancer, made.address, made.group, made.secret)
	})
}

func TestAGatewayWhoseClassIsGoneKeepsAllItHas(t *testing.T) {
	simulate(t, func(s *scene) {
		made := s.serve(gatewayManifest)
		s.deleteBackend()
		check(s.T, s.objectsOf("GatewayClass", "").Delete(s.Context(), "cleat", metav1.DeleteOptions{}))
		s.age()
		s.pruneNothing(made.loadBalancer, made.address, made.group, made.secret)
	})
}

func TestASecretStaysWhileAnyListenerMayHaveIt(t *testing.T) {
	simulate(t, func(s *scene) {
		name := func(clusterID string) string {
			return owner.CertificateName{ClusterID: clusterID, OwnerHash: "a", SourceHash: "b", Fingerprint: "c"}.String()
		}
		unused, borrowed := s.AddSecret(sim.Secret{Name: name(s.id)}), s.AddSecret(sim.Secret{Name: name(s.id)})
		foreign := s.AddSecret(sim.Secret{Name: name("cluster-b")})
		id := s.byHand(sim.Octavia, "POST", "/v2/lbaas/loadbalancers", `{"loadbalancer": {"vip_subnet_id": %q,
			"listeners": [{"protocol": "TERMINATED_HTTPS", "protocol_port": 443, "sni_container_refs": [%q]}]}}`,
			s.Seed().SubnetID, borrowed.Ref("https://barbican.example.com"))
		s.wantOrphan(s.take(), unused.ID, "keep", "less than 15m0s ago")
		s.age()

		listener := s.LoadBalancer(id).Listeners[0].ID
		s.SetHook(simtest.Always(simtest.Match(sim.Octavia, "GET", "/listeners"), sim.Fault{EmptyList: true}))
		s.wantOrphan(s.take(), borrowed.ID, "keep", "did not list listener "+listener)
		s.pruneNothing(unused.ID, borrowed.ID)

		s.SetHook(nil)
		s.wantOrphan(s.take(), borrowed.ID, "keep", "listener "+listener+" has it")
		s.prune()
		s.wantGone(unused.ID)
		s.pruneNothing(borrowed.ID, foreign.ID)
	})
}

func TestADeniedBarbicanIsAGapOnlyForAClusterWithCertificates(t *testing.T) {
	simulate(t, func(s *scene) {
		denied := simtest.Always(simtest.Match(sim.Barbican, "GET", "/secrets"), sim.Fault{Status: http.StatusForbidden})
		s.SetHook(denied)
		if h := s.take(); h.Report.lacks(orphan.Secret) {
			s.Errorf("want no gap:\n%s", tableOf(h))
		}

		s.SetHook(nil)
		made := s.serve(ingressManifest)
		s.SetHook(denied)
		h := s.take()
		s.wantServes(h, made.loadBalancer, "Ingress shop/site")
		if h.Report.IsComplete() {
			s.Errorf("want a gap:\n%s", tableOf(h))
		}
	})
}

func TestWhatThePeerMadeForAnIngressIsNeverPruned(t *testing.T) {
	simulate(t, func(s *scene) {
		const name = "kube_ingress_kubernetes_shop_old"
		secret := s.AddSecret(sim.Secret{Name: name + "_tls"})
		id := s.byHand(sim.Octavia, "POST", "/v2/lbaas/loadbalancers",
			`{"loadbalancer": {"name": %q, "vip_subnet_id": %q}}`, name, s.Seed().SubnetID)
		address := s.AddFloatingIP(sim.FloatingIPSpec{
			PortID:      s.LoadBalancer(id).VIPPortID,
			Description: "Floating IP for Kubernetes ingress old in namespace shop from cluster kubernetes",
		})
		s.age()
		if h := s.take(); len(h.Report.Orphans) > 0 {
			s.Errorf("want no orphan:\n%s", tableOf(h))
		}

		s.byHand(sim.Octavia, "PUT", "/v2/lbaas/loadbalancers/"+id,
			`{"loadbalancer": {"tags": ["cleat.v1.adopted=%s/Ingress/shop/old/0a1b2c3d"]}}`, s.id)
		s.wantOrphan(s.take(), id, "keep", "Ingress shop/old does not exist")
		s.pruneNothing(id, address.ID, secret.ID)
	})
}
