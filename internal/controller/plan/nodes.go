package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cloudprovider "k8s.io/cloud-provider"
	cloudapi "k8s.io/cloud-provider/api"
	nodehelpers "k8s.io/cloud-provider/node/helpers"

	"cleat/internal/diff"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/openstack"
)

// planNodes changes the Nodes as the node controllers would, and returns those that would remain.
func (p *planner) planNodes(ctx context.Context, nodes []*v1.Node) []*v1.Node {
	events := &eventLog{byObject: map[runtime.Object][]Event{}}
	instances := node.NewInstances(ctx, node.Options{
		Cloud:    p.options.Cloud,
		Config:   p.options.Config,
		Regional: p.options.Regional,
		Events:   events,
	})
	for _, object := range nodes {
		instances.Expect(object)
	}

	p.report.Nodes = inventory.Each(nodes, func(object *v1.Node) Node {
		n := nodePlanner{
			result:    Node{Name: object.Name, Verdict: Verdict{Action: Keep}},
			instances: instances,
			object:    object,
		}
		n.plan(ctx, p.options)
		n.result.Events = events.of(object)
		return n.result
	})

	var remaining []*v1.Node
	for i, object := range nodes {
		if p.report.Nodes[i].Action != Delete {
			remaining = append(remaining, object)
		}
	}
	return remaining
}

// nodePlanner does with the answers of node.Instances what the controllers of k8s.io/cloud-provider do,
// which have no way to run without writing.
type nodePlanner struct {
	result    Node
	instances *node.Instances
	// object is changed as the controllers would change it, so that routes and Services are planned for the outcome.
	object *v1.Node
}

func (n *nodePlanner) plan(ctx context.Context, options Options) {
	if why := node.LeftAlone(n.object, options.Config.Global.Region); why != "" {
		n.result.Action, n.result.Reason = Ignore, why
		return
	}

	if options.LifecycleController {
		if err := n.planLifecycle(ctx); err != nil {
			n.noteFailure(err)
		}
	}
	if options.NodeController && n.result.Action != Delete && n.result.Action != Unknown {
		if err := n.planMetadata(ctx); err != nil {
			n.noteFailure(err)
		}
	}

	id, _ := node.ParseProviderID(n.object.Spec.ProviderID) // a bad one has been reported
	n.result.ServerID = id.ServerID
}

// nodeIPError says that the cloud does not give a Node the address that its kubelet has named.
type nodeIPError struct{ error }

func (e nodeIPError) Unwrap() error { return e.error }

// noteFailure tells a Node that the controller would fail on from one whose server could not be read.
func (n *nodePlanner) noteFailure(err error) {
	_, isUnmatched := errors.AsType[*node.MatchError](err)
	_, hasWrongIP := errors.AsType[nodeIPError](err)
	switch {
	case openstack.Is(err, openstack.NotFound):
		n.result.fail(Blocked, fault.Errorf("%w; the Node stays for now", err).
			WithFix("check the project and region, or delete the Node if its machine is gone"))
	case isUnmatched, hasWrongIP:
		n.result.fail(Blocked, err)
	default:
		n.result.fail(Unknown, err)
	}
}

// planLifecycle removes a Node whose server is gone, and keeps the taint of a server that is shut off.
func (n *nodePlanner) planLifecycle(ctx context.Context) error {
	isReady := slices.ContainsFunc(n.object.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
	if isReady {
		if n.hasTaint(cloudapi.TaintNodeShutdown) {
			n.result.add(verbRemove, "taint", cloudapi.TaintNodeShutdown, "")
			n.object.Spec.Taints = slices.DeleteFunc(n.object.Spec.Taints, func(t v1.Taint) bool {
				return t.Key == cloudapi.TaintNodeShutdown
			})
		}
		return nil
	}

	exists, err := n.instances.InstanceExists(ctx, n.object)
	if err != nil {
		return err
	}
	if !exists {
		n.result.Action, n.result.Reason = Delete, "it is not Ready, and its server is gone"
		n.result.add(verbRemove, "Node", n.object.Name, "")
		return nil
	}

	isShutOff, err := n.instances.InstanceShutdown(ctx, n.object)
	if isShutOff && !n.hasTaint(cloudapi.TaintNodeShutdown) {
		n.result.add(verbSet, "taint", cloudapi.TaintNodeShutdown, "")
		taint := v1.Taint{Key: cloudapi.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}
		n.object.Spec.Taints = append(n.object.Spec.Taints, taint)
	}
	return err
}

func (n *nodePlanner) hasTaint(key string) bool {
	return slices.ContainsFunc(n.object.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

// planMetadata initialises a new Node, and keeps the labels and addresses of any other.
func (n *nodePlanner) planMetadata(ctx context.Context) error {
	metadata, err := n.instances.InstanceMetadata(ctx, n.object)
	if err != nil {
		return err
	}
	addresses, err := n.addressesFrom(metadata.NodeAddresses)
	if err != nil {
		return err
	}

	if n.hasTaint(cloudapi.TaintExternalCloudProvider) {
		n.initialize(metadata)
	} else {
		// The library copies the deprecated form of each label to the current one.
		labels := n.object.Labels
		zone, region := labels[v1.LabelFailureDomainBetaZone], labels[v1.LabelFailureDomainBetaRegion]
		n.setLabels(labels[v1.LabelInstanceType], zone, region)
	}

	before, after := describeAddresses(n.object.Status.Addresses), describeAddresses(addresses)
	if before != after {
		n.result.add(verbSet, "addresses", after, was(before), diff.Of("addresses", before, after)...)
		n.object.Status.Addresses = addresses
	}
	return nil
}

func (n *nodePlanner) initialize(metadata *cloudprovider.InstanceMetadata) {
	if n.object.Spec.ProviderID == "" {
		n.result.add(verbSet, "provider ID", metadata.ProviderID, "", diff.Of("provider ID", "", metadata.ProviderID)...)
		n.object.Spec.ProviderID = metadata.ProviderID
	}
	n.setLabels(metadata.InstanceType, metadata.Zone, metadata.Region)
	n.result.add(verbRemove, "taint", cloudapi.TaintExternalCloudProvider, "")
}

func (n *nodePlanner) setLabels(instanceType, zone, region string) {
	if n.object.Labels == nil {
		n.object.Labels = map[string]string{}
	}
	for _, label := range []struct{ key, olderKey, value string }{
		{key: v1.LabelInstanceTypeStable, olderKey: v1.LabelInstanceType, value: instanceType},
		{key: v1.LabelTopologyZone, olderKey: v1.LabelFailureDomainBetaZone, value: zone},
		{key: v1.LabelTopologyRegion, olderKey: v1.LabelFailureDomainBetaRegion, value: region},
	} {
		if label.value == "" {
			continue
		}
		if old := n.object.Labels[label.key]; old != label.value {
			fields := diff.Of("label "+label.key, old, label.value)
			n.result.add(verbSet, "label", label.key+"="+label.value, was(old), fields...)
		}
		n.object.Labels[label.key], n.object.Labels[label.olderKey] = label.value, label.value
	}
}

// addressesFrom returns the addresses that the Node would have, given the cloud's.
func (n *nodePlanner) addressesFrom(fromCloud []v1.NodeAddress) ([]v1.NodeAddress, error) {
	addresses := slices.Clone(fromCloud)
	if !slices.ContainsFunc(addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeHostName }) {
		for _, address := range n.object.Status.Addresses {
			if address.Type == v1.NodeHostName {
				addresses = append(addresses, address)
			}
		}
	}
	if provided, ok := n.object.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr]; ok {
		var err error
		addresses, err = nodehelpers.GetNodeAddressesFromNodeIP(provided, addresses)
		if err != nil {
			return nil, fault.Wrap(nodeIPError{err}).
				WithFix("correct the kubelet's --node-ip or the [Networking] settings")
		}
	}
	if len(fromCloud) == 0 {
		return n.object.Status.Addresses, nil
	}
	return addresses, nil
}

// describeAddresses keeps the order within each type, which alone has a meaning.
func describeAddresses(addresses []v1.NodeAddress) string {
	byType := slices.Clone(addresses)
	slices.SortStableFunc(byType, func(a, b v1.NodeAddress) int { return cmp.Compare(b.Type, a.Type) })

	var words []string
	for _, a := range byType {
		words = append(words, string(a.Type)+"="+a.Address)
	}
	return strings.Join(words, ", ")
}

// eventLog is a record.EventRecorder that keeps the Events to itself.
type eventLog struct {
	mu       sync.Mutex
	byObject map[runtime.Object][]Event
}

func (l *eventLog) Event(object runtime.Object, _, reason, message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byObject[object] = append(l.byObject[object], Event{Reason: reason, Message: message})
}

func (l *eventLog) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	l.Event(object, kind, reason, fmt.Sprintf(format, args...))
}

func (l *eventLog) AnnotatedEventf(
	object runtime.Object, _ map[string]string, kind, reason, format string, args ...any,
) {
	l.Eventf(object, kind, reason, format, args...)
}

func (l *eventLog) of(object runtime.Object) []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byObject[object]
}
