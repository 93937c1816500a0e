package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// leaseWatchTime is more than two of the intervals at which a kubelet renews its Lease.
const leaseWatchTime = 25 * time.Second

// KubeletReports reports whether a Node's kubelet is alive. A Node stays Ready for most of a minute after its server
// has ended, so this watches for a renewal of its Lease, which also needs no agreement of clocks.
func (c *Client) KubeletReports(ctx context.Context, node *corev1.Node) (bool, error) {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionUnknown {
			return false, nil // Kubernetes has missed the renewals itself
		}
	}

	leases := c.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	before, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if err == nil {
		errSilent := errors.New("the Lease is not renewed")
		err = RetryFor(ctx, leaseWatchTime, func() error {
			now, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
			if err == nil && now.Spec.RenewTime.Equal(before.Spec.RenewTime) {
				return errSilent
			}
			return err
		})
		if err == nil || errors.Is(err, errSilent) {
			return err == nil, nil
		}
	}
	if ignoreNotFound(err) != nil {
		return false, fmt.Errorf("read the Lease of Node %s: %w", node.Name, err)
	}
	return false, nil
}
