package lb

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// unmanagedGroupAge is how old a list of security groups may be while manage-security-groups is off. The list is then
// only searched for groups that are left from when it was on.
const unmanagedGroupAge = time.Hour

// observer reads the cloud into snapshots. A failed read is an error, never "nothing there".
type observer struct {
	clients   clients
	memory    *memory
	reader    *reader
	config    *config.Config
	directory model.Directory
	podRanges []netip.Prefix
	drainTime time.Duration
}

// newSnapshot returns one that holds what is wanted, and nothing of the cloud yet.
func (o *observer) newSnapshot(s subject) *snapshot {
	snap := &snapshot{
		want:      s.want,
		wanted:    newWantedChildren(s.want.Listeners, s.want.Pools, s.identity.Names),
		identity:  s.identity,
		directory: o.directory,
		settings:  o.config.LoadBalancer,
		podRanges: o.podRanges,
		drainTime: o.drainTime,
	}
	snap.setRelation(s.identity.Unrelated())
	snap.setNodes(s.want.Nodes.All)
	return snap
}

// observe reads all that planEnsure depends on, beside what was found already.
func (o *observer) observe(ctx context.Context, s subject, found search) (*snapshot, error) {
	snap := o.newSnapshot(s)
	snap.floating = found.floating
	snap.lost = found.Lost
	snap.sameNameID = found.SameNameID
	snap.refusedWithChildren = o.memory.creates.wasRefusedWithChildren(s.uid())
	if found.Relation != nil {
		snap.setRelation(found.Relation)
	}

	if err := o.observeFeatures(ctx, snap); err != nil {
		return nil, err
	}
	if err := o.preferMemberSubnet(ctx, snap); err != nil {
		return nil, err
	}

	reads, readCtx := errgroup.WithContext(ctx)
	if found.Relation != nil {
		reads.Go(func() error { return o.observeChildren(readCtx, snap) })
	}
	reads.Go(func() error { return o.observeGroups(readCtx, s, snap) })
	if err := reads.Wait(); err != nil {
		return nil, err
	}

	// Each of these builds on what the ones before it have found.
	steps := []func(context.Context, *snapshot) error{
		o.observeSubnets,
		o.observeNodeSubnets,
		o.observeFloatingSource,
		o.checkCertificates,
		o.observeCertificates,
		o.observeNodeGroups,
	}
	for _, step := range steps {
		if err := step(ctx, snap); err != nil {
			return nil, err
		}
	}

	snap.now = time.Now()
	return snap, nil
}

// observeForLeaving reads what planLeave depends on.
func (o *observer) observeForLeaving(ctx context.Context, s subject, b openstack.LoadBalancer) (*snapshot, error) {
	floating, err := o.reader.floatingIPs(ctx, s, b)
	if err != nil {
		return nil, err
	}

	snap := o.newSnapshot(s)
	snap.floating = floating
	snap.setRelation(s.identity.RelationTo(b, floating))
	if err := o.observeChildren(ctx, snap); err != nil {
		return nil, err
	}
	return snap, nil
}

// observeRemains reads what planRemains depends on: what an owner has besides load balancers.
func (o *observer) observeRemains(ctx context.Context, s subject) (*snapshot, error) {
	floating, err := o.reader.floatingIPs(ctx, s)
	if err != nil {
		return nil, err
	}
	groups, err := o.reader.groups(ctx, s)
	if err != nil && !o.reader.mayLackGroups(err) {
		return nil, err
	}

	snap := o.newSnapshot(s)
	snap.floating, snap.groups = floating, groups
	if err := o.observeCertificatesToRemove(ctx, s, snap); err != nil {
		return nil, err
	}
	if s.predecessorName != "" {
		inherited, err := o.clients.network.SecurityGroupsNamed(ctx, s.predecessorName, 0)
		if err != nil && !o.reader.mayLackGroups(err) {
			return nil, err
		}
		snap.groups = slices.Concat(groups, inherited)
	}
	if !snap.settings.ManageSecurityGroups || len(groups) > 0 {
		return snap, nil
	}

	// The owner should have a group, and none is listed. It would stay on the Nodes for good if that list were wrong.
	if err := o.observeNodePorts(ctx, snap); err != nil {
		return nil, err
	}
	name := s.identity.Names.Group()
	if err := o.reader.confirmGroupAbsent(ctx, s.uid(), name, snap.nodes.groupIDsOnPorts()); err != nil {
		return nil, fmt.Errorf("confirm that security group %s is gone, as manage-security-groups demands: %w", name, err)
	}
	return snap, nil
}

// observeChildren reads the load balancer's children and, before a takeover, the ports behind its members.
func (o *observer) observeChildren(ctx context.Context, snap *snapshot) error {
	tree, err := o.reader.tree(ctx, snap.loadBalancer)
	if err != nil {
		return err
	}
	snap.setTree(tree)
	if snap.relation.Claimed {
		return nil
	}

	snap.memberPorts, err = o.clients.network.PortsWithAddresses(ctx, addressesOf(snap.children.ownMembers))
	return err
}

func addressesOf(members []openstack.Member) []netip.Addr {
	var addresses []netip.Addr
	for _, m := range members {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// observeGroups reads the owner's security groups and, if they are managed, the ports of the Nodes.
func (o *observer) observeGroups(ctx context.Context, s subject, snap *snapshot) (err error) {
	if snap.settings.ManageSecurityGroups {
		snap.groups, err = o.reader.groups(ctx, s)
		if err != nil {
			return err
		}
		return o.observeNodePorts(ctx, snap)
	}

	leftOver, err := o.clients.network.SecurityGroupsNamed(ctx, s.identity.Names.Group(), unmanagedGroupAge)
	if o.reader.mayLackGroups(err) {
		return nil
	}
	if len(leftOver) == 0 {
		return err
	}
	snap.groups, err = o.reader.groups(ctx, s) // they are about to be deleted, which takes a fresh read
	return err
}

// checkCertificates checks each new certificate before a listener is replaced or changed to use it.
func (o *observer) checkCertificates(ctx context.Context, snap *snapshot) error {
	if snap.settings.ContainerStore != "barbican" {
		return nil
	}

	var checked []string
	for _, want := range snap.wanted.listeners {
		have := snap.children.byPort[want.Port()]
		inUse := have != nil && have.TLSRef == want.TLSRef
		if want.TLSRef == "" || inUse || slices.Contains(checked, want.TLSRef) {
			continue
		}
		checked = append(checked, want.TLSRef)

		err := o.clients.api.CheckCertificate(ctx, want.TLSRef)
		if errors.Is(err, context.Canceled) {
			return err
		}
		if err != nil {
			snap.addProblem(fault.Errorf("default-tls-container-ref cannot be used: %w", err).
				WithFix("name a Barbican container or secret of this project"))
		}
	}
	return nil
}
