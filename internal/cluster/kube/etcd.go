package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/quorum"
	"cleat/internal/fault"
	"cleat/internal/inventory"
)

// Etcd makes the calls of etcd's API that cleat needs, each to the member on one control plane Node.
type Etcd interface {
	// Members returns the membership as that member sees it, without anyone's health. It fails unless that member is
	// in touch with a majority.
	Members(ctx context.Context, node string) (quorum.Members, error)
	// MoveLeader has the leader hand over to another member.
	MoveLeader(ctx context.Context, node string, to uint64) error
	RemoveMember(ctx context.Context, node string, id uint64) error
}

// etcdAnswer is what the member on one Node has said.
type etcdAnswer struct {
	members quorum.Members
	err     error
}

// EtcdMembers returns etcd's membership, and the health of each member by whether it answers itself. It fails only if
// no member has a quorum.
func (c *Client) EtcdMembers(ctx context.Context) (quorum.Members, error) {
	nodes, err := c.etcdNodes(ctx)
	if err != nil {
		return nil, err
	}
	answers := inventory.Each(nodes, func(node string) etcdAnswer {
		members, err := c.Etcd.Members(ctx, node)
		return etcdAnswer{members: members, err: err}
	})

	answered := slices.IndexFunc(answers, func(answer etcdAnswer) bool { return answer.err == nil })
	if answered < 0 {
		errs := []error{
			fault.Errorf("no member of etcd answers with a quorum").WithFix("look at the pods etcd-* in kube-system"),
		}
		for _, answer := range answers {
			errs = append(errs, answer.err)
		}
		return nil, errors.Join(errs...)
	}

	members := answers[answered].members
	for i, member := range members {
		members[i].Err = errors.New("it has no pod")
		if own := slices.Index(nodes, member.Name); own >= 0 {
			members[i].Err = answers[own].err
		}
	}
	return members, nil
}

// etcdNodes lists the Nodes that have an etcd pod of kubeadm's.
func (c *Client) etcdNodes(ctx context.Context) (nodes []string, err error) {
	selector := metav1.ListOptions{LabelSelector: "component=etcd,tier=control-plane"}
	pods, err := c.CoreV1().Pods(system).List(ctx, selector)
	if err != nil {
		return nil, fmt.Errorf("list etcd's pods: %w", err)
	}

	for _, pod := range pods.Items {
		if pod.Name == etcdPod(pod.Spec.NodeName) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes, nil
}

func etcdPod(node string) string { return "etcd-" + node }

// RemoveEtcdMember hands the leadership on if need be, and has another member remove this one. It refuses a removal
// that would lose quorum.
func (c *Client) RemoveEtcdMember(ctx context.Context, members quorum.Members, leaving quorum.Member) error {
	removal, err := members.PlanRemoval(leaving)
	if err != nil {
		return Permanent(err)
	}

	if err := c.HandOverEtcdLeadership(ctx, removal); err != nil {
		return err
	}
	if err := c.Etcd.RemoveMember(ctx, removal.Staying.Name, leaving.ID); err != nil {
		return fmt.Errorf("remove etcd member %s: %w", leaving, err)
	}
	return nil
}

// HandOverEtcdLeadership has a member that is to be removed give up the leadership, if it has that.
func (c *Client) HandOverEtcdLeadership(ctx context.Context, removal quorum.Removal) error {
	if !removal.MoveLeader {
		return nil
	}
	if err := c.Etcd.MoveLeader(ctx, removal.Leaving.Name, removal.Staying.ID); err != nil {
		return fmt.Errorf("move etcd's leadership to %s: %w", removal.Staying, err)
	}
	return nil
}
