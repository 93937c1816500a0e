//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const shopHost = "shop.example.test"

// routedSite is a site with two Nodes, for Gateways and Ingresses on a real amphora.
type routedSite struct {
	*workloads
	issuer *issuer
	// clusterID is the UID of the namespace kube-system.
	clusterID string
	// agent is in the User-Agent of the program that serves them.
	agent string
}

// newRoutedSite runs the controller with these flags more, and as cluster-admin. The chart's tests check its rights.
func newRoutedSite(t *testing.T, prepare func(*cluster), flags ...string) *routedSite {
	t.Helper()
	s := newSiteWithoutCluster(t, amphora, 2, nodeRange)
	all := []string{rbacv1.ResourceAll}
	s.cluster = newCluster(t, rbacv1.PolicyRule{APIGroups: all, Resources: all, Verbs: all})
	prepare(s.cluster)
	system := must(s.cluster.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{}))(t)
	routed := &routedSite{
		workloads: s.startWorkloads(), issuer: newIssuer(t), clusterID: string(system.UID), agent: s.cleatAgent(),
	}
	t.Cleanup(routed.sweepSecrets) // after the controller has stopped

	s.moreFlags = flags
	s.start(managedGroups, s.nodes...)
	return routed
}

// sweepSecrets removes the load balancers first, since Octavia reads a certificate even to delete its listener.
func (s *routedSite) sweepSecrets() {
	s.sweepLoadBalancers()
	for _, ref := range s.storedSecrets() {
		s.remove("secret "+ref, func(ctx context.Context) error {
			return secrets.Delete(ctx, s.barbican(), path.Base(ref)).ExtractErr()
		})
	}
}

func (c *cluster) kubectl(input string, args ...string) string {
	c.t.Helper()
	return feed(c.t, input, labTool(c.t, "kubectl", append(args, "--kubeconfig="+c.admin.Kubeconfig)...))
}

// apply fills in a manifest as fmt does.
func (c *cluster) apply(manifest string, args ...any) {
	c.t.Helper()
	c.kubectl("---\n"+fmt.Sprintf(manifest, args...), "apply", "--server-side", "--validate=false", "-f", "-")
}

// awaitAddress waits for an IP address in a field of an object, such as "ingress/web".
func (c *cluster) awaitAddress(object, field string) (address netip.Addr) {
	c.t.Helper()
	awaitOctavia(c.t, "the address of "+object, func(context.Context) (err error) {
		time.Sleep(time.Second)
		address, err = netip.ParseAddr(c.kubectl("", "get", object, "-o=jsonpath={"+field+"}"))
		return err
	})
	return address
}

// visitor asks for a path of shopHost from outside the cloud, and verifies the certificate.
func (s *routedSite) visitor(scheme string, address netip.Addr, path string) client {
	port := map[string]uint16{"http": 80, "https": 443}[scheme]
	return client{
		from: s.outside, source: nearClient, scheme: scheme, to: netip.AddrPortFrom(address, port),
		host: shopHost, path: path, roots: s.issuer.roots,
	}
}

// awaitAnswers waits for a sample that is answered whole, and in which a field has exactly these values. Call it
// without load: a second client that takes turns with this one can hide every other member of a pool from it.
func (c client) awaitAnswers(t *testing.T, field func(answer) string, want ...string) {
	t.Helper()
	awaitOctavia(t, fmt.Sprintf("%s to be answered with %q", c, want), func(context.Context) error {
		if reply, err := c.ask(); err != nil || !slices.Contains(want, field(reply)) {
			return errors.Join(fmt.Errorf("the answer is %+v", reply), err) // quicker than a sample
		}
		result := c.sample()
		if result.lost > 0 {
			return fmt.Errorf("%s", result)
		}
		return difference(want, result.distinct(field))
	})
}

// settled returns a change that ends when cleat has nothing left to do.
func (s *routedSite) settled(change func()) func() {
	return func() {
		change()
		s.settle()
	}
}

// underLoad makes a change while the clients send, and logs what each has lost. It wants Octavia to refuse no write.
// The change must wait for its own end.
func (s *routedSite) underLoad(what string, change func(), clients ...client) []tally {
	s.t.Helper()
	octaviaWrites := func() []string { return slices.DeleteFunc(s.callsBy(s.agent, "octavia"), isRead) }
	earlier, began := len(octaviaWrites()), time.Now()
	tallies := during(change, clients...)

	writes := octaviaWrites()[earlier:]
	for i, result := range tallies {
		s.t.Logf("%s (%s, %d writes to Octavia): %s: %s",
			what, time.Since(began).Round(time.Second), len(writes), clients[i], result)
	}
	s.wantNoRefusedWrite(what, writes)
	return tallies
}

// withoutLoss is underLoad for a change that must cost no request.
func (s *routedSite) withoutLoss(what string, change func(), clients ...client) []tally {
	s.t.Helper()
	tallies := s.underLoad(what, change, clients...)
	for i, result := range tallies {
		if result.lost > 0 {
			s.t.Errorf("%s: %s: %s", what, clients[i], result)
		}
	}
	return tallies
}

// deleteAndWantNothingLeft does not wait for the cloud: an object must stay until nothing is left of it.
func (s *routedSite) deleteAndWantNothingLeft(object string, backends ...string) {
	t := s.t
	t.Helper()
	s.cluster.kubectl("", "delete", object, "--timeout="+octaviaTimeout.String())
	wantEqual(t, "the secrets in Barbican", []string{}, s.storedSecrets())
	if loadBalancers, ips := s.loadBalancers(), s.floatingIPs(); len(loadBalancers)+len(ips) > 0 {
		t.Errorf("left behind: %+v %+v", loadBalancers, ips)
	}
	_, name, _ := strings.Cut(object, "/")
	for _, group := range s.securityGroups() {
		if strings.Contains(group.Name+group.Description, name) {
			t.Errorf("left behind: %+v", group)
		}
	}

	eventually(t, "cleat's own Services to go", func(ctx context.Context) error {
		var names []string
		services := s.cluster.CoreV1().Services(metav1.NamespaceDefault)
		for _, service := range must(services.List(ctx, metav1.ListOptions{}))(t).Items {
			names = append(names, service.Name)
		}
		return difference(append(backends, "kubernetes"), names)
	})
}
