package service

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
)

// NewNodes returns the models of Nodes, ordered by name.
func NewNodes(nodes []*corev1.Node) []model.Node {
	models := make([]model.Node, len(nodes))
	for i, node := range nodes {
		models[i] = NewNode(node)
	}
	slices.SortFunc(models, func(a, b model.Node) int { return strings.Compare(a.Name, b.Name) })
	return models
}

// NewNode returns what load balancers need to know of a Node.
func NewNode(node *corev1.Node) model.Node {
	providerID := node.Spec.ProviderID
	return model.Node{
		Name:      node.Name,
		ServerID:  providerID[strings.LastIndex(providerID, "/")+1:],
		Labels:    node.Labels,
		Addresses: slices.Concat(addressesOf(node, corev1.NodeInternalIP), addressesOf(node, corev1.NodeExternalIP)),
		PodRanges: podRangesOf(node),
		Leaving:   isLeaving(node),
		ShutOff:   hasTaint(node, cloudapi.TaintNodeShutdown),
		NotReady:  slices.ContainsFunc(node.Status.Conditions, isUnready),
	}
}

// isLeaving reports whether a Node should be drained from load balancers. One that is only cordoned or NotReady
// should not: kube-proxy goes on passing traffic there.
func isLeaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || hasTaint(node, "ToBeDeletedByClusterAutoscaler") || isExcluded(node)
}

// isExcluded takes any value of the label for true, except one that says false.
func isExcluded(node *corev1.Node) bool {
	value, present := node.Labels[corev1.LabelNodeExcludeBalancers]
	if !present {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}

func addressesOf(node *corev1.Node, kind corev1.NodeAddressType) []netip.Addr {
	var addresses []netip.Addr
	for _, entry := range node.Status.Addresses {
		if parsed, err := netip.ParseAddr(entry.Address); err == nil && entry.Type == kind {
			addresses = append(addresses, parsed)
		}
	}
	return addresses
}

func podRangesOf(node *corev1.Node) []netip.Prefix {
	var ranges []netip.Prefix
	for _, cidr := range node.Spec.PodCIDRs {
		if parsed, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, parsed)
		}
	}
	return ranges
}

func isUnready(condition corev1.NodeCondition) bool {
	switch condition.Type {
	case corev1.NodeReady:
		return condition.Status != corev1.ConditionTrue
	case corev1.NodeNetworkUnavailable:
		return condition.Status == corev1.ConditionTrue
	default:
		return false
	}
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// readNodeChoice reads what decides which Nodes are members.
func (r *reader) readNodeChoice() {
	nodes := &r.want.Nodes
	nodes.Local = IsLocal(r.service)
	nodes.HealthCheckPort = int(r.service.Spec.HealthCheckNodePort)
	if nodes.Selector.Broken {
		return
	}

	labels, err := parseSelector(r.values.selector)
	if err != nil {
		r.refuse(fmt.Errorf("node-selector %q: %w", clip.Quote(r.values.selector), err))
		nodes.Selector.Broken = true
		return
	}
	nodes.Selector = model.Selector{Labels: labels, Text: clip.Quote(r.values.selector)}
}

func parseSelector(selector string) ([]model.Label, error) {
	if err := model.CheckLength(selector, maxSelectorBytes); err != nil {
		return nil, err
	}

	values := map[string]string{} // the last value of a key counts
	for item := range strings.SplitSeq(selector, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		key, value, _ := strings.Cut(item, "=")
		if len(validation.IsQualifiedName(key)) > 0 || len(validation.IsValidLabelValue(value)) > 0 {
			return nil, fmt.Errorf("%q is neither KEY nor KEY=VALUE of a label", clip.Quote(item))
		}
		values[key] = value
	}

	var labels []model.Label
	for key, value := range values {
		labels = append(labels, model.Label{Key: key, Value: value})
	}
	return labels, nil
}
