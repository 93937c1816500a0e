package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// leaseWatchTime is more than two of the intervals at which a kubelet renews its Lease.
const leaseWatchTime = 25 * time.Second

var errLeaseNotRenewed = errors.New("the Lease is not renewed")

// KubeletIsAlive reports whether a Node's kubelet still runs. A Node stays Ready for most of a minute after its server
// has ended, so this watches for a renewal of its Lease, which also needs no agreement of clocks.
func (c *Client) KubeletIsAlive(ctx context.Context, node *corev1.Node) (bool, error) {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown {
			return false, nil // Kubernetes has missed the renewals itself
		}
	}

	err := c.awaitLeaseRenewal(ctx, node.Name)
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, errLeaseNotRenewed), apierrors.IsNotFound(err):
		return false, nil
	}
	return false, fmt.Errorf("read the Lease of Node %s: %w", node.Name, err)
}

func (c *Client) awaitLeaseRenewal(ctx context.Context, node string) error {
	leases := c.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	before, err := leases.Get(ctx, node, metav1.GetOptions{})
	if err != nil {
		return err
	}

	return RetryFor(ctx, leaseWatchTime, func() error {
		now, err := leases.Get(ctx, node, metav1.GetOptions{})
		if err == nil && now.Spec.RenewTime.Equal(before.Spec.RenewTime) {
			return errLeaseNotRenewed
		}
		return err
	})
}
