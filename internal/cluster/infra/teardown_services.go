package infra

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cleat/internal/diff"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// planServices deletes what the cluster's controller made, once the servers are gone and it cannot make that again.
func (d *teardownPlanner) planServices() {
	for _, f := range d.services.FloatingIPs {
		d.planServiceFloatingIP(f)
	}
	for _, kept := range d.services.Kept {
		d.keepFloatingIP(kept.FloatingIP, kept.Reason)
		if kept.Mark != "" {
			d.planKeepMark(kept)
		}
	}

	for _, loadBalancer := range d.services.LoadBalancers {
		d.pending[loadBalancer.ID] = kindLoadBalancer
		names, _ := owner.ParseName(loadBalancer.Name)
		kind := "load balancer" + ofOwner(names.Owner)
		d.plan.add(step{
			Change:   Change{Action: Delete, Kind: kind, Name: loadBalancer.Name, ID: loadBalancer.ID},
			provides: serviceLoadBalancersDeleted,
			needs:    append(d.serverKeys(), keptFloatingIPsMarked, serviceFloatingIPsReleased),
			waits:    true,
			run:      func(ctx context.Context) error { return d.deleteServiceLoadBalancer(ctx, loadBalancer) },
		})
	}
	for _, shared := range d.services.Shared {
		d.keep(displayKind(kindLoadBalancer), shared.Name, shared.ID, shared.Reason)
	}

	for _, group := range d.services.Groups {
		d.pending[group.ID] = kindSecurityGroup
		user, _ := owner.GroupOwner(group)
		d.addUnlessBlocked(step{
			Change: Change{Action: Delete, Kind: "security group" + ofOwner(user), Name: group.Name, ID: group.ID},
			needs:  []string{blockersRechecked},
			run: func(ctx context.Context) error {
				err := d.provisioner.deleteByID(ctx, openstack.AllSecurityGroups(), group.ID)
				return ignoreVanished(err)
			},
		})
	}
}

// ofOwner completes the kind of a resource in a plan. An unknown owner is taken for a Service.
func ofOwner(user model.Owner) string {
	user.Kind = cmp.Or(user.Kind, model.KindService)
	return " of " + user.KindWithArticle()
}

// planServiceFloatingIP releases a floating IP that has no mark to keep it. Its Service may ask to keep it all the
// same, if the controller is too old to write that mark. So unless the Kubernetes API has answered, it goes only if
// no such controller can have run. A released address cannot be had back.
func (d *teardownPlanner) planServiceFloatingIP(f openstack.FloatingIP) {
	apiHasAnswered := d.teardown.answer != nil
	decidedByEarlierPlan := d.record.Deletion.Pending[f.ID] != ""
	// A state that is lost or old is not initialised either. Only the servers can show that none has joined.
	noServerHasJoined := !d.record.Initialised && d.record.Has(kindServer)
	marksSuffice := d.record.MarksKeptAddresses || noServerHasJoined

	switch {
	case apiHasAnswered || decidedByEarlierPlan:
	case marksSuffice:
		d.warnOfUnansweredAPI("only the marks on the addresses of Services say which to keep")
	default:
		d.keepFloatingIP(f, "the Kubernetes API has not said whether its Service keeps it; release it if not")
		d.warnOfUnansweredAPI("the addresses of Services stay")
		return
	}

	d.pending[f.ID] = kindFloatingIP
	user, _ := model.ParseKey(owner.AllocationOf(f).Key)
	d.plan.add(step{
		Change:   Change{Action: Delete, Kind: "floating IP" + ofOwner(user), Name: f.Address.String(), ID: f.ID},
		provides: serviceFloatingIPsReleased,
		needs:    d.serverKeys(),
		run:      func(ctx context.Context) error { return d.releaseServiceFloatingIP(ctx, f) },
	})
}

// releaseServiceFloatingIP accepts that the controller has released it first only if the load balancer is going too.
// If Neutron merely hides the floating IP, deleting its load balancer would detach it, and it would never be released.
func (d *teardownPlanner) releaseServiceFloatingIP(ctx context.Context, f openstack.FloatingIP) error {
	err := d.provisioner.releaseFloatingIP(ctx, f)
	planned, found := find(d.services.LoadBalancers, func(b openstack.LoadBalancer) bool {
		return b.FloatingPortID() == f.PortID
	})
	if !errors.Is(err, errVanished) || !found {
		return err
	}

	loadBalancer, readErr := d.provisioner.cloud.LoadBalancer(ctx, planned.ID)
	isGoing := loadBalancer == nil || loadBalancer.Status.Pending()
	if readErr == nil && isGoing {
		return nil
	}
	return err
}

// planKeepMark writes on a floating IP that its Service keeps it, while the API that says so still exists.
func (d *teardownPlanner) planKeepMark(kept owner.KeptAddress) {
	d.plan.add(step{
		Change: Change{
			Action: Update, Kind: displayKind(kindFloatingIP), Name: kept.Address.String(), ID: kept.ID,
			Detail: "mark it as kept", Diff: diff.Of("description", kept.Description, kept.Mark),
		},
		provides: keptFloatingIPsMarked,
		run: func(ctx context.Context) error {
			err := retry(ctx, isTransient, func() error {
				return d.provisioner.cloud.DescribeFloatingIP(ctx, kept.FloatingIP, kept.Mark)
			})
			if openstack.Is(err, openstack.Conflict) {
				return errChanged
			}
			return err
		},
	})
}

func (d *teardownPlanner) deleteServiceLoadBalancer(ctx context.Context, planned openstack.LoadBalancer) error {
	isOnlyOurs := func(loadBalancer openstack.LoadBalancer, listeners []openstack.Listener) bool {
		project := owner.Project{LoadBalancers: []openstack.LoadBalancer{loadBalancer}, Listeners: listeners}
		return len(d.footprint(project).LoadBalancers) == 1
	}
	if err := d.recheckLoadBalancer(ctx, d.octavia(), planned.ID, isOnlyOurs); err != nil {
		return err
	}
	return d.provisioner.deleteLoadBalancer(ctx, d.octavia(), planned.ID, planned.PortID)
}

func (d *teardownPlanner) deleteAPILoadBalancer(ctx context.Context, id string) error {
	isOnlyOurs := func(_ openstack.LoadBalancer, listeners []openstack.Listener) bool {
		return !slices.ContainsFunc(listeners, isForeignListener)
	}
	if err := d.recheckLoadBalancer(ctx, d.provisioner.lbaas(d.record.Layout), id, isOnlyOurs); err != nil {
		return err
	}
	return d.provisioner.deleteFromCloud(ctx, kindLoadBalancer, id)
}

// recheckLoadBalancer is the last look before a load balancer is deleted. It fails if the plan no longer fits it.
func (d *teardownPlanner) recheckLoadBalancer(
	ctx context.Context, api openstack.LBaaS, id string,
	isOnlyOurs func(openstack.LoadBalancer, []openstack.Listener) bool,
) error {
	loadBalancer, err := retryRead(ctx, func(ctx context.Context) (*openstack.LoadBalancer, error) {
		return api.LoadBalancer(ctx, id)
	})
	if loadBalancer == nil {
		return err // The deletion proves that it is gone, or fails.
	}
	listeners, err := readListeners(ctx, api, *loadBalancer)
	if err != nil {
		return err
	}
	floatingIPs, err := retryRead(ctx, d.provisioner.cloud.FloatingIPs)
	if err != nil {
		return err
	}

	// Another user's listeners would be deleted with it.
	hasGainedUser := !isOnlyOurs(*loadBalancer, listeners)
	// A floating IP that the plan does not know would lose its port, and then be neither released nor listed.
	hasGainedFloatingIP := slices.ContainsFunc(floatingIPs, func(f openstack.FloatingIP) bool {
		return f.PortID != "" && f.PortID == loadBalancer.FloatingPortID() && !d.hasLineFor(f.ID)
	})
	if hasGainedUser || hasGainedFloatingIP {
		return errChanged
	}
	return nil
}
