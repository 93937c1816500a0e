package cluster

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// nodeOf returns a machine's Node, or nil. A Node of that name that runs on another server is not the machine's.
func nodeOf(nodes map[string]*corev1.Node, record *state.Record, name string) *corev1.Node {
	node := nodes[name]
	if node == nil {
		return nil
	}

	serverID := infra.ServerID(record, name)
	canCompare := serverID != "" && node.Spec.ProviderID != ""
	if canCompare && !kube.RunsOn(node, serverID) {
		return nil
	}
	return node
}

// readNodes returns the Nodes as they are now, by name.
func (r *Run) readNodes(ctx context.Context) (nodes map[string]*corev1.Node, err error) {
	err = kube.Retry(ctx, func() (err error) {
		nodes, err = r.kube.Nodes(ctx)
		return err
	})
	return nodes, err
}

// readNode returns a machine's Node as it is now, or nil.
func (r *Run) readNode(ctx context.Context, name string) (*corev1.Node, error) {
	nodes, err := r.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	return nodeOf(nodes, r.cluster.Record(), name), nil
}

// liveNodes reads the Nodes once, with a new client for the address in a record. It serves while a plan is made or
// run, when the run's own client may be missing or have an old address.
func (r *Run) liveNodes(ctx context.Context, record *state.Record) (*kube.Client, map[string]*corev1.Node, error) {
	if r.InfrastructureOnly {
		return nil, nil, fault.Errorf("--wait-for infrastructure keeps cleat from the Kubernetes API").
			WithFix("run this without it")
	}
	address := r.URL(record.Layout)
	if address == "" {
		return nil, nil, errors.New("the Kubernetes API has no address")
	}

	client, err := r.newClient(address, r.secrets.PKI)
	if err != nil {
		return nil, nil, err
	}
	if err := client.Ping(ctx); err != nil {
		return nil, nil, errUnreachable(address, err)
	}
	nodes, err := client.Nodes(ctx)
	return client, nodes, err
}

// checkNodeWorks fails unless a machine's Node is Ready and initialised, and on the control plane its static pods are
// ready too.
func checkNodeWorks(ctx context.Context, client *kube.Client, m state.Machine, node *corev1.Node) error {
	if err := kube.CheckUsable(node); err != nil {
		return err
	}
	if !m.IsControlPlane() {
		return nil
	}
	return client.CheckControlPlane(ctx, m.Name)
}
