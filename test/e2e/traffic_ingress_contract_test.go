//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/keymanager/v1/secrets"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/l7policies"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"software.sslmate.com/src/go-pkcs12"
)

const peerPolicyDescription = "Created by kubernetes ingress"

func peerPoolName(service string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(service+"+&ServiceBackendPort{Name:,Number:80,}")))
}

func peerRules(prefix string) []routedRule {
	return []routedRule{
		{Type: "HOST_NAME", Comparison: "REGEX", Value: "^" + regexp.QuoteMeta(shopHost) + "(:443)?$"},
		{Type: "PATH", Comparison: "STARTS_WITH", Value: prefix},
	}
}

// contractPolicies is what policiesAsText gives for the peer's load balancer, whether it or the test has built that.
func contractPolicies() []string {
	var lines []string
	for i, path := range shopPaths() {
		policy := routedPolicy{
			Position: i + 1, Action: "REDIRECT_TO_POOL", Description: peerPolicyDescription, Rules: peerRules(path.prefix),
		}
		lines = append(lines, policy.asText(peerPoolName(path.service))...)
	}
	return lines
}

func (tree routedTree) policiesAsText() []string {
	var lines []string
	for _, listener := range tree.Listeners {
		for _, policy := range listener.Policies {
			target := slices.IndexFunc(tree.Pools, func(pool poolTree) bool { return pool.ID == policy.TargetID })
			lines = append(lines, policy.asText(tree.Pools[target].Name)...)
		}
	}
	return lines
}

func (p routedPolicy) asText(poolName string) []string {
	lines := []string{fmt.Sprintln(p.Position, p.Action, poolName, p.Description)}
	for _, rule := range p.Rules {
		lines = append(lines, fmt.Sprintln(p.Position, rule.Type, rule.Comparison, rule.Value))
	}
	return lines
}

// buildFromContract makes what the peer would, by plain API calls.
func (k *ingressTakeover) buildFromContract(certificate keyPair) {
	t, ctx := k.t, k.t.Context()
	name := "kube_ingress_" + k.name + "_default_shop"
	subject := "shop in namespace default from cluster " + k.name

	chain := []*x509.Certificate{k.issuer.intermediate.Certificate}
	bundle := must(pkcs12.LegacyRC2.Encode(certificate.key, certificate.Certificate, chain, ""))(t)
	ref := must(secrets.Create(ctx, k.barbican(), secrets.CreateOpts{
		Name: name + "_shop-tls", SecretType: secrets.OpaqueSecret, Algorithm: "aes", Mode: "cbc", BitLength: 256,
		Payload: base64.StdEncoding.EncodeToString(bundle), PayloadContentType: "application/octet-stream",
		PayloadContentEncoding: "base64",
	}).Extract())(t).SecretRef

	made := must(loadbalancers.Create(ctx, k.octavia, loadbalancers.CreateOpts{
		Name: name, Description: "Kubernetes Ingress " + subject + ", version: 1", Provider: amphora,
		VipSubnetID: k.subnetIDs[0],
		Listeners: []listeners.CreateOpts{{
			Name: name, Protocol: listeners.ProtocolTerminatedHTTPS, ProtocolPort: 443,
			DefaultTlsContainerRef: ref, SniContainerRefs: []string{ref}, AllowedCIDRs: []string{"0.0.0.0/0"},
		}},
	}).Extract())(t)
	poolIDs := map[string]string{"blue": k.createPeerPool(made.ID, "blue"), "green": k.createPeerPool(made.ID, "green")}
	for _, path := range shopPaths() {
		k.createPeerPolicy(made.Listeners[0].ID, poolIDs[path.service], path.prefix)
	}
	k.createPeerGroup(name, "blue", "green")

	ip := must(floatingips.Create(ctx, k.neutron, floatingips.CreateOpts{
		FloatingNetworkID: k.publicNetworkID, PortID: made.VipPortID,
		Description: "Floating IP for Kubernetes ingress " + subject,
	}).Extract())(t)
	ingress := k.ingress()
	ingress.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: ip.FloatingIP}}
	must(k.cluster.NetworkingV1().Ingresses(ingress.Namespace).UpdateStatus(ctx, ingress, metav1.UpdateOptions{}))(t)
	k.loadBalancerTrees() // waits for the last rule
}

func (k *ingressTakeover) nodePort(service string) int {
	return int(k.cluster.service(service).Spec.Ports[0].NodePort)
}

func (k *ingressTakeover) createPeerPool(loadBalancerID, service string) (id string) {
	k.changeByHand("make a pool", func(ctx context.Context) error {
		pool, err := pools.Create(ctx, k.octavia, pools.CreateOpts{
			Name: peerPoolName(service), LoadbalancerID: loadBalancerID,
			Protocol: pools.ProtocolHTTP, LBMethod: pools.LBMethodRoundRobin,
		}).Extract()
		if err == nil {
			id = pool.ID
		}
		return err
	})

	var members []pools.BatchUpdateMemberOpts
	for _, node := range k.nodes {
		members = append(members, pools.BatchUpdateMemberOpts{
			Name: &node.name, Address: node.address, ProtocolPort: k.nodePort(service),
		})
	}
	k.changeByHand("fill a pool", func(ctx context.Context) error {
		return pools.BatchUpdateMembers(ctx, k.octavia, id, members).ExtractErr()
	})
	return id
}

func (k *ingressTakeover) createPeerPolicy(listenerID, poolID, prefix string) {
	options := l7policies.CreateOpts{
		ListenerID: listenerID, Action: l7policies.ActionRedirectToPool, RedirectPoolID: poolID,
		Description: peerPolicyDescription,
	}
	var id string
	k.changeByHand("make a policy", func(ctx context.Context) error {
		policy, err := l7policies.Create(ctx, k.octavia, options).Extract()
		if err == nil {
			id = policy.ID
		}
		return err
	})

	for _, rule := range peerRules(prefix) {
		options := l7policies.CreateRuleOpts{
			RuleType: l7policies.RuleType(rule.Type), CompareType: l7policies.CompareType(rule.Comparison), Value: rule.Value,
		}
		k.changeByHand("make a rule", func(ctx context.Context) error {
			return l7policies.CreateRule(ctx, k.octavia, id, options).Err
		})
	}
}

func (k *ingressTakeover) createPeerGroup(name string, services ...string) {
	t, ctx := k.t, k.t.Context()
	id := must(groups.Create(ctx, k.neutron, groups.CreateOpts{
		Name: name, Description: "Security group created for Ingress default/shop from cluster " + k.name,
	}).Extract())(t).ID
	tags := attributestags.ReplaceAllOpts{Tags: []string{"octavia.ingress.kubernetes.io", "default_shop"}}
	must(attributestags.ReplaceAll(ctx, k.neutron, "security-groups", id, tags).Extract())(t)

	for _, service := range services {
		must(rules.Create(ctx, k.neutron, rules.CreateOpts{
			SecGroupID: id, Direction: rules.DirIngress, EtherType: rules.EtherType4, Protocol: rules.ProtocolTCP,
			PortRangeMin: k.nodePort(service), PortRangeMax: k.nodePort(service), RemoteIPPrefix: nodeRange,
		}).Extract())(t)
	}
	for _, node := range k.nodes {
		held := must(ports.Get(ctx, k.neutron, node.portID).Extract())(t).SecurityGroups
		must(ports.Update(ctx, k.neutron, node.portID, ports.UpdateOpts{SecurityGroups: new(append(held, id))}).Extract())(t)
	}
}
