package controller

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/retry"
)

const leaseTimeout = 3 * time.Second

// heldLease is the leader's lease. The library neither releases it nor tells under which identity it holds it.
type heldLease struct {
	leases       coordinationv1.LeaseInterface
	name, holder string
}

// noteLease reads the lease just after it was won, when its holder is this process. It returns nil if there is no
// election, or the lease cannot be read.
func (m *manager) noteLease(ctx context.Context) *heldLease {
	election := m.stock.ComponentConfig.Generic.LeaderElection
	if !election.LeaderElect {
		return nil
	}

	// An answer later than this could name the next leader.
	ctx, cancel := context.WithTimeout(ctx, min(leaseTimeout, election.RenewDeadline.Duration))
	defer cancel()

	leases := m.stock.Client.CoordinationV1().Leases(election.ResourceNamespace)
	lease, err := leases.Get(ctx, election.ResourceName, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity == nil {
		m.log.Warn("Cannot read the lease; at shutdown it will be left to expire", "err", err)
		return nil
	}
	return &heldLease{leases: leases, name: lease.Name, holder: *lease.Spec.HolderIdentity}
}

// release frees the lease if it is still ours. The process must end next, or the library would win it again.
func (l *heldLease) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()

	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := l.leases.Get(ctx, l.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		isOurs := lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity == l.holder
		if !isOurs {
			return nil
		}

		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
		_, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("release lease %s: %w", l.name, err)
	}
	return nil
}
