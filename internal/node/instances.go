package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const (
	// A failed match is remembered for as long as matching has been failing, within these limits.
	minMismatchMemory, maxMismatchMemory = 2 * time.Second, time.Minute
	// matchMemory is how long the server of a Node without a provider ID is taken to stay the same.
	matchMemory = time.Minute
	// eventRepeat is the time after which an unchanged warning is given again, before its Event expires.
	eventRepeat = 10 * time.Minute
)

// Options are what Instances needs.
type Options struct {
	Cloud  *openstack.Client
	Config *config.Config
	// Regional puts the region into new provider IDs.
	Regional bool
	Events   record.EventRecorder
	Log      *slog.Logger
}

// Instances answers the node and node lifecycle controllers of k8s.io/cloud-provider.
type Instances struct {
	*Finder
	options    Options
	flavors    *inventory.Flavors
	interfaces *inventory.Batch[string, map[string]inventory.Interfaces]

	matches  memory[lastMatch]
	absences memory[absence]
	warnings memory[warning]
	// hadPorts is set once Neutron has listed a port of the Node's server. It shows none that another project owns.
	hadPorts memory[bool]
}

// lastMatch is the result of matching a Node without a provider ID: a serverID or a mismatch.
type lastMatch struct {
	evidence     evidence
	serverID     string
	mismatch     *MatchError
	failingSince time.Time
	validUntil   time.Time
}

// warning is the last Event on a Node.
type warning struct {
	message string
	given   time.Time
}

// NewInstances returns an Instances whose shared reads run under ctx.
func NewInstances(ctx context.Context, options Options) *Instances {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	return &Instances{
		Finder:     NewFinder(ctx, options.Cloud, options.Config.Global.Region),
		options:    options,
		flavors:    inventory.NewFlavors(ctx, options.Cloud),
		interfaces: inventory.NewInterfaces(ctx, options.Cloud),
	}
}

// Forget drops what is remembered of a deleted Node.
func (i *Instances) Forget(node *v1.Node) {
	i.forget(node)
	i.matches.drop(node)
	i.absences.drop(node)
	i.warnings.drop(node)
	i.hadPorts.drop(node)
}

// InstanceMetadata gives a Node's provider ID, labels and addresses.
func (i *Instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	// The library asks for an initialised Node only in its periodic pass over all of them.
	server, err := i.server(ctx, node, inventory.Freshness{MaxAge: maxAge, Pass: !uninitialized(node)})
	switch {
	case errors.Is(err, ErrLeftAlone) && uninitialized(node):
		return nil, nil //nolint:nilnil // the library's way to skip a Node, which keeps its taint
	case errors.Is(err, ErrLeftAlone):
		return &cloudprovider.InstanceMetadata{}, nil // nil would panic the library's address pass
	case err != nil:
		return nil, err
	}

	var instanceType string
	if uninitialized(node) { // labels are set only once
		instanceType = i.instanceType(ctx, server.Flavor.ID)
	}
	interfaces, err := i.readInterfaces(ctx, node, server)
	if err != nil {
		return nil, err
	}

	id := ProviderID{ServerID: server.ID}
	if i.options.Regional {
		id.Region = i.region
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    cmp.Or(node.Spec.ProviderID, id.String()),
		InstanceType:  instanceType,
		NodeAddresses: addresses(server, interfaces, i.options.Config.Networking, node.Status.Addresses),
		Zone:          LabelValue(server.Zone),
		Region:        LabelValue(i.region),
	}, nil
}

// readInterfaces reads the ports of a Node's server. It fails if Neutron lists none where it once did, since such a
// list may be wrongly empty, and the Node would lose the addresses that only Neutron knows.
func (i *Instances) readInterfaces(
	ctx context.Context, node *v1.Node, server openstack.Server,
) (inventory.Interfaces, error) {
	byServer, err := i.interfaces.Get(ctx, server.ID)
	if err != nil && !errors.Is(err, openstack.ErrNoService) {
		return inventory.Interfaces{}, fmt.Errorf("read the addresses of Node %s: %w", node.Name, err)
	}

	interfaces := byServer[server.ID]
	if len(interfaces.Ports) > 0 {
		i.hadPorts.set(node, true)
		return interfaces, nil
	}
	if len(server.Addresses) > 0 && i.hadPorts.get(node) {
		return interfaces, fault.Errorf(
			"Node %s keeps its addresses: Neutron no longer lists a port of server %s, though Nova shows its addresses",
			node.Name, server.ID).
			WithFix("if that lasts, tell the cloud's operator")
	}
	return interfaces, nil
}

// uninitialized reports whether a Node still has the taint with which its kubelet registered it.
func uninitialized(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		return t.Key == cloudapi.TaintExternalCloudProvider
	})
}

func (i *Instances) instanceType(ctx context.Context, flavorID string) string {
	if flavorID == "" {
		return ""
	}
	flavor, err := i.flavors.Get(ctx, flavorID)
	if err != nil {
		i.options.Log.Debug("Using the ID of an unreadable flavor as instance type", "flavor", flavorID, "err", err)
	}
	return instanceType(flavor.Name, flavorID)
}

// server is Find with a memory of recent matches, and an Event for a Node that has none.
func (i *Instances) server(ctx context.Context, node *v1.Node, fresh inventory.Freshness) (openstack.Server, error) {
	find := i.find
	if node.Spec.ProviderID == "" && LeftAlone(node, i.region) == "" {
		find = i.recallOrMatch
	}
	server, err := find(ctx, node, fresh)
	if mismatch, ok := errors.AsType[*MatchError](err); ok {
		i.warn(node, mismatch.Reason, mismatch.Error())
	}
	return server, err
}

// recallOrMatch is Finder.match, unless the last result for the same evidence is still valid.
func (i *Instances) recallOrMatch(
	ctx context.Context, node *v1.Node, fresh inventory.Freshness,
) (openstack.Server, error) {
	// A Node that is answered from memory still counts towards the choice between one list and single reads.
	i.Expect(node)

	e := evidenceOf(node)
	last := i.matches.get(node)
	if !e.equal(last.evidence) {
		last = lastMatch{}
	}

	valid := time.Now().Before(last.validUntil)
	if valid && last.mismatch != nil {
		return openstack.Server{}, last.mismatch
	}
	// The answer for an uninitialized Node becomes its provider ID, so it never comes from memory.
	if valid && !uninitialized(node) {
		return i.servers.Get(ctx, last.serverID, fresh)
	}

	server, err := i.match(ctx, node, fresh.Pass)
	now := time.Now()
	if err == nil {
		i.matches.set(node, lastMatch{evidence: e, serverID: server.ID, validUntil: now.Add(matchMemory)})
	}
	if mismatch, ok := errors.AsType[*MatchError](err); ok {
		since := cmp.Or(last.failingSince, now)
		validUntil := now.Add(min(max(now.Sub(since), minMismatchMemory), maxMismatchMemory))
		i.matches.set(node, lastMatch{evidence: e, mismatch: mismatch, failingSince: since, validUntil: validUntil})
	}
	return server, err
}

// warn records an Event on a Node, unless the same one was recorded within eventRepeat.
func (i *Instances) warn(node *v1.Node, reason, message string) {
	due := false
	i.warnings.update(node, func(last *warning) {
		due = last.message != message || time.Since(last.given) >= eventRepeat
		if due {
			*last = warning{message: message, given: time.Now()}
		}
	})
	if due {
		i.options.Log.Warn("A Node needs attention", "node", node.Name, "reason", reason, "message", message)
		i.options.Events.Event(node, v1.EventTypeWarning, reason, message)
	}
}
