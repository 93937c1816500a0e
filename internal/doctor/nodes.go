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
	if err != nil {
		readFailed(r, err)
		return
	}

	matches := c.matchNodes(ctx, nodes)
	for _, m := range matches {
		if m.server.ID != "" {
			c.servers = append(c.servers, m.server)
		}
	}
	r.Passf("%d of %s have a server", len(c.servers), checkup.Count(len(nodes), "Node"))

	unused := sync.OnceValue(func() []string { return c.unusedServers(ctx) })
	var firstFailure error
	for _, m := range matches {
		object := "Node " + m.node.Name
		mismatch, isMismatch := errors.AsType[*node.MatchError](m.err)
		switch {
		case errors.Is(m.err, node.ErrLeftAlone):
			c.reportLeftAlone(r, m.node)
		case isMismatch:
			f := checkup.FromError(mismatch.Unwrap()).About(object) // its own message is worded for an Event
			if mismatch.Reason == node.ReasonNoServer {
				f.Choices = unused()
			}
			r.Fail(f)
		case openstack.Is(m.err, openstack.NotFound) && m.server.ID == "":
			r.Fail(c.explainMissingServer(m.err, len(nodes)).About(object))
		case m.err != nil:
			firstFailure = cmp.Or(firstFailure, m.err)
		default:
			r.Detailf("%s is server %s in zone %q", object, checkup.Choice(m.server.ID, m.server.Name), m.server.Zone)
			c.checkMatch(r, m)
		}
	}
	r.ReadFailed(firstFailure)
}

// matchNodes finds each Node's server with the controller's own code.
func (c *cluster) matchNodes(ctx context.Context, nodes []*corev1.Node) []match {
	settings := *c.cloud.Config
	settings.Global.Region = c.cloud.Region
	options := node.Options{Cloud: c.cloud.Client, Config: &settings, Events: &record.FakeRecorder{}}
	instances := node.NewInstances(ctx, options)
	for _, n := range nodes {
		instances.Expect(n)
	}
	return inventory.Each(nodes, func(n *corev1.Node) match { return matchNode(ctx, instances, n) })
}

func matchNode(ctx context.Context, instances *node.Instances, n *corev1.Node) match {
	server, err := instances.Find(ctx, n)
	if err != nil {
		return match{node: n, server: server, err: err}
	}

	withID := n.DeepCopy() // with a provider ID, the Node is not matched a second time
	withID.Spec.ProviderID = node.ProviderID{ServerID: server.ID}.String()
	metadata, err := instances.InstanceMetadata(ctx, withID)
	if err != nil {
		return match{node: n, server: server, err: err}
	}
	return match{node: n, server: server, addresses: metadata.NodeAddresses}
}

// explainMissingServer blames the credential, and not the Node, if none of several Nodes has a server.
func (c *cluster) explainMissingServer(err error, nodeCount int) checkup.Finding {
	f := checkup.Finding{
		Problem: "its provider ID names a server that Nova does not have: " + checkup.FromError(err).Problem,
		Fix:     "check the project and [Global] region, or delete the Node if its machine is gone",
	}
	if len(c.servers) == 0 && nodeCount > 1 {
		f.Fix = "use the credential and [Global] region of the cluster's own project: " +
			"no Node's server was found in project " + c.cloud.Client.ProjectID()
	}
	return f
}

// reportLeftAlone warns only of a Node in another region, since that may stem from a wrong setting.
func (c *cluster) reportLeftAlone(r *checkup.Result, n *corev1.Node) {
	why := node.LeftAlone(n, c.cloud.Region)
	if !node.InOtherRegion(n, c.cloud.Region) {
		r.Detailf("Node %s is left alone, because %s", n.Name, why)
		return
	}
	r.Warn(checkup.Finding{
		Object:  "Node " + n.Name,
		Problem: "it is left alone, because " + why,
		Setting: checkup.SettingOf(c.cloud.Config, "[Global] region"),
		Fix:     "correct [Global] region, unless another controller serves that region",
	})
}

// unusedServers lists some of the project's servers that belong to no Node, as choices.
func (c *cluster) unusedServers(ctx context.Context) []string {
	const enough = 100
	var unused []string
	visit := func(page []openstack.Server) bool {
		for _, s := range page {
			if !slices.ContainsFunc(c.servers, func(taken openstack.Server) bool { return taken.ID == s.ID }) {
				unused = append(unused, checkup.Choice(node.ProviderID{ServerID: s.ID}.String(), s.Name))
			}
		}
		return len(unused) < enough
	}
	_ = c.cloud.Client.ServerPages(ctx, enough+len(c.servers), visit) // they only add to a finding
	return unused
}

// checkMatch looks at the name, the status and the addresses of a Node's server.
func (c *cluster) checkMatch(r *checkup.Result, m match) {
	object, server := "Node "+m.node.Name, checkup.Choice(m.server.ID, m.server.Name)
	if m.node.Spec.ProviderID == "" && m.server.Name != m.node.Name {
		r.Warn(checkup.Finding{
			Object: object,
			Problem: "it has no provider ID and is named unlike its server " + server +
				", so cloud-provider-openstack cannot find that",
			Fix: "run cleat controller, which finds it; or start the kubelet with --provider-id=" +
				node.ProviderID{ServerID: m.server.ID}.String(),
		})
	}

	notRunning := []string{"SHUTOFF", "ERROR", "PAUSED", "SUSPENDED", "SHELVED", "SHELVED_OFFLOADED"}
	if slices.Contains(notRunning, m.server.Status) {
		r.Warn(checkup.Finding{
			Object:  object,
			Problem: fmt.Sprintf("its server %s is %s", server, m.server.Status),
			Fix:     "bring the server back, or delete it and the Node",
		})
	}

	if provided, ok := m.node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]; ok {
		if _, err := nodehelpers.GetNodeAddressesFromNodeIP(provided, m.addresses); err != nil {
			r.Fail(checkup.Finding{
				Object:  object,
				Problem: err.Error(),
				Fix:     "correct the kubelet's --node-ip or the [Networking] settings",
				Choices: addressChoices(m.addresses),
			})
			return
		}
	}
	if !slices.ContainsFunc(m.addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }) {
		const internal, public = "[Networking] internal-network-name", "[Networking] public-network-name"
		r.Warn(checkup.Finding{
			Object:  object,
			Problem: "it gets no InternalIP from its server " + server,
			Setting: checkup.SettingOf(c.cloud.Config, internal, public),
			Fix:     "list one of the server's networks in " + internal + ", and not in public-network-name",
			Choices: slices.Sorted(maps.Keys(m.server.Addresses)),
		})
	}
}

func addressChoices(addresses []corev1.NodeAddress) []string {
	var choices []string
	for _, address := range addresses {
		choices = append(choices, fmt.Sprintf("%s (%s)", address.Address, address.Type))
	}
	return choices
}

func (c *cluster) checkInitialisation(_ context.Context, r *checkup.Result) {
	nodes, err := c.nodes()
	if err != nil {
		readFailed(r, err)
		return
	}

	r.Passf("no Node waits for the cloud controller")
	isUninitialised := func(t corev1.Taint) bool { return t.Key == cloudapi.TaintExternalCloudProvider }
	for _, n := range nodes {
		object := "Node " + n.Name
		tainted := slices.ContainsFunc(n.Spec.Taints, isUninitialised)
		whyLeftAlone := node.NotOpenStack(n) // cluster.nodes reports a Node of another region
		switch {
		case tainted && whyLeftAlone != "":
			r.Warn(checkup.Finding{
				Object:  object,
				Problem: "it is uninitialised, and stays so because " + whyLeftAlone,
				Fix:     "remove the taint " + cloudapi.TaintExternalCloudProvider + ", unless another controller will",
			})
		case tainted:
			severity, f := c.explainWait(n, "it is uninitialised")
			r.Add(severity, f.About(object))
		case whyLeftAlone == "" && n.Spec.ProviderID == "":
			r.Warn(checkup.Finding{
				Object:  object,
				Problem: "it has no provider ID, and did not ask to be initialised",
				Fix: "start its kubelet with --cloud-provider=external, and delete the Node so that it registers again; " +
					"or label it " + node.UnmanagedLabel + "=true if it is not a server of this project",
			})
		}
	}
}
