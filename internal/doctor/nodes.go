package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	cloudapi "k8s.io/cloud-provider/api"
	nodehelpers "k8s.io/cloud-provider/node/helpers"

	"cleat/internal/checkup"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/openstack"
)

// match is what the controller would make of a Node.
type match struct {
	node      *corev1.Node
	server    openstack.Server
	addresses []corev1.NodeAddress
	err       error
}

func (c *cluster) checkNodes(ctx context.Context, r *checkup.Result) {
	nodes, err := c.nodes()
	if unread(r, err) {
		return
	}
	settings := *c.cloud.Config
	settings.Global.Region = c.cloud.Region
	instances := node.NewInstances(ctx, node.Options{Cloud: c.cloud.Client, Config: &settings, Events: &record.FakeRecorder{}})
	for _, n := range nodes {
		instances.Expect(n)
	}
	matches := inventory.Each(nodes, func(n *corev1.Node) match { return matchNode(ctx, instances, n) })
	for _, m := range matches {
		if m.server.ID != "" {
			c.servers = append(c.servers, m.server)
		}
	}
	r.Passf("%d of %s have a server", len(c.servers), checkup.Count(len(nodes), "Node"))
	spare := sync.OnceValue(func() []string { return c.spareServers(ctx) })
	lost := "check the project and [Global] region, or delete the Node if its machine is gone"
	if len(c.servers) == 0 && len(nodes) > 1 {
		lost = "use the credential and [Global] region of the cluster's own project: no Node's server was found in project " + c.cloud.Client.ProjectID()
	}
	var unknown error
	for _, m := range matches {
		object := "Node " + m.node.Name
		miss, isMiss := errors.AsType[*node.MatchError](m.err)
		switch {
		case errors.Is(m.err, node.ErrLeftAlone):
			c.noteLeftAlone(r, m)
		case isMiss:
			f := checkup.FromError(miss.Unwrap()).About(object)
			if miss.Reason == node.ReasonNoServer {
				f.Choices = spare()
			}
			r.Fail(f)
		case openstack.Is(m.err, openstack.NotFound) && m.server.ID == "":
			r.Fail(checkup.Finding{
				Object: object, Problem: "its provider ID names a server that Nova does not have: " + checkup.FromError(m.err).Problem, Fix: lost,
			})
		case m.err != nil:
			unknown = cmp.Or(unknown, m.err)
		default:
			r.Detailf("%s is server %s in zone %q", object, checkup.Choice(m.server.ID, m.server.Name), m.server.Zone)
			c.judgeMatch(r, m)
		}
	}
	r.Unread(unknown)
}

func matchNode(ctx context.Context, instances *node.Instances, n *corev1.Node) match {
	m := match{node: n}
	if m.server, m.err = instances.Find(ctx, n); m.err != nil {
		return m
	}
	tied := n.DeepCopy() // so that it is not matched a second time
	tied.Spec.ProviderID = node.ProviderID{ServerID: m.server.ID}.String()
	metadata, err := instances.InstanceMetadata(ctx, tied)
	if m.err = err; err == nil {
		m.addresses = metadata.NodeAddresses
	}
	return m
}

func (c *cluster) noteLeftAlone(r *checkup.Result, m match) {
	why := node.LeftAlone(m.node, c.cloud.Region)
	if !node.InOtherRegion(m.node, c.cloud.Region) {
		r.Detailf("Node %s is left alone, because %s", m.node.Name, why)
		return
	}
	r.Warn(checkup.Finding{
		Object: "Node " + m.node.Name, Problem: "it is left alone, because " + why, Setting: checkup.SettingOf(c.cloud.Config, "[Global] region"),
		Fix: "correct [Global] region, unless another controller serves that region",
	})
}

// spareServers offers some of the project's servers that are no Node's.
func (c *cluster) spareServers(ctx context.Context) []string {
	const most = 100
	var spare []string
	_ = c.cloud.Client.ServerPages(ctx, most+len(c.servers), func(page []openstack.Server) bool { // they only add to a finding
		for _, s := range page {
			if !slices.ContainsFunc(c.servers, func(taken openstack.Server) bool { return taken.ID == s.ID }) {
				spare = append(spare, checkup.Choice(node.ProviderID{ServerID: s.ID}.String(), s.Name))
			}
		}
		return len(spare) < most
	})
	return spare
}

func (c *cluster) judgeMatch(r *checkup.Result, m match) {
	object, server := "Node "+m.node.Name, checkup.Choice(m.server.ID, m.server.Name)
	if m.node.Spec.ProviderID == "" && m.server.Name != m.node.Name {
		r.Warn(checkup.Finding{
			Object: object, Problem: "it has no provider ID and is named unlike its server " + server + ", so cloud-provider-openstack cannot find that",
			Fix: fmt.Sprintf("run cleat controller, which finds it; or start the kubelet with --provider-id=%s", node.ProviderID{ServerID: m.server.ID}),
		})
	}
	if slices.Contains([]string{"SHUTOFF", "ERROR", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED"}, m.server.Status) {
		r.Warn(checkup.Finding{Object: object, Problem: fmt.Sprintf("its server %s is %s", server, m.server.Status), Fix: "bring the server back, or delete it and the Node"})
	}
	var choices []string
	for _, address := range m.addresses {
		choices = append(choices, fmt.Sprintf("%s (%s)", address.Address, address.Type))
	}
	if provided, ok := m.node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]; ok {
		if _, err := nodehelpers.GetNodeAddressesFromNodeIP(provided, m.addresses); err != nil {
			r.Fail(checkup.Finding{Object: object, Problem: err.Error(), Fix: "correct the kubelet's --node-ip or the [Networking] settings", Choices: choices})
			return
		}
	}
	if !slices.ContainsFunc(m.addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }) {
		r.Warn(checkup.Finding{
			Object: object, Problem: "it gets no InternalIP from its server " + server,
			Setting: checkup.SettingOf(c.cloud.Config, "[Networking] internal-network-name", "[Networking] public-network-name"),
			Fix:     "list one of the server's networks in [Networking] internal-network-name, and not in public-network-name",
			Choices: slices.Sorted(maps.Keys(m.server.Addresses)),
		})
	}
}

func (c *cluster) checkInitialisation(_ context.Context, r *checkup.Result) {
	nodes, err := c.nodes()
	if unread(r, err) {
		return
	}
	r.Passf("no Node waits for the cloud controller")
	for _, n := range nodes {
		object := "Node " + n.Name
		tainted := slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider })
		id, _ := node.ParseProviderID(n.Spec.ProviderID)
		switch why := node.LeftAlone(n, id.Region); { // the region is judged with the Node's server
		case tainted && why != "":
			r.Warn(checkup.Finding{
				Object: object, Problem: "it is uninitialised, and stays so because " + why,
				Fix: "remove the taint " + cloudapi.TaintExternalCloudProvider + ", unless another controller will",
			})
		case tainted:
			weight, f := c.waiting(n, "it is uninitialised")
			r.Add(weight, f.About(object))
		case why == "" && n.Spec.ProviderID == "":
			r.Warn(checkup.Finding{
				Object: object, Problem: "it has no provider ID, and did not ask to be initialised",
				Fix: "start its kubelet with --cloud-provider=external, and delete the Node so that it registers again; " +
					"or label it " + node.UnmanagedLabel + "=true if it is not a server of this project",
			})
		}
	}
}
