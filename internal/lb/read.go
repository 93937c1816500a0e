package lb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// reader makes the reads that a single list cannot be trusted with. When a list lacks something that an owner is known
// to have, it asks again, and fails unless the absence is proved.
type reader struct {
	clients       clients
	memory        *memory
	managesGroups bool
}

// search is the outcome of looking for an owner's load balancer, with the floating IPs that were read for it.
type search struct {
	owner.Finding
	floating []openstack.FloatingIP
}

var errOtherProject = errors.New("belongs to another project")

// find looks for an owner's load balancer. If an earlier round has found it as knownID, only that one is read, and
// not even that if it is given as latest.
func (r *reader) find(ctx context.Context, s subject, knownID string, latest *openstack.LoadBalancer) (search, error) {
	var all []openstack.LoadBalancer
	var floating []openstack.FloatingIP
	var otherProject error

	reads, readCtx := errgroup.WithContext(ctx)
	reads.Go(func() (err error) {
		floating, err = r.listFloatingIPs(readCtx)
		return err
	})
	reads.Go(func() (err error) {
		if latest != nil {
			all = []openstack.LoadBalancer{*latest}
			return nil
		}
		all, err = r.loadBalancers(readCtx, s, knownID)
		if errors.Is(err, errOtherProject) {
			otherProject = err
			return nil
		}
		return err
	})
	if err := reads.Wait(); err != nil {
		return search{}, err
	}

	floating, err := r.completeFloatingIPs(ctx, s, all, floating)
	if err != nil {
		return search{}, err
	}
	finding := s.identity.Find(all, floating)

	if until := r.memory.unknownCreateUntil(s.uid()); finding.Relation == nil && !until.IsZero() {
		unlisted, err := r.unlistedLoadBalancers(ctx, s.uid(), all, until)
		if err != nil {
			return search{}, err
		}
		finding = s.identity.Find(slices.Concat(all, unlisted), floating)
	}

	if otherProject != nil {
		finding.Refusal = otherProject
	}
	return search{Finding: finding, floating: floating}, nil
}

// loadBalancers returns those among which to look. They include the ones that the owner names or was seen to have,
// unless these are proved to be gone. With errOtherProject, the list is of use too.
func (r *reader) loadBalancers(ctx context.Context, s subject, knownID string) ([]openstack.LoadBalancer, error) {
	if knownID != "" {
		b, err := r.clients.loadBalancers.Get(ctx, knownID)
		if err != nil {
			return nil, err
		}
		if b != nil {
			return []openstack.LoadBalancer{*b}, nil
		}
	}

	all, err := r.clients.loadBalancers.List(ctx)
	if err != nil {
		return nil, err
	}

	seen := r.memory.sightings.of(s.uid())
	for _, id := range slices.Compact([]string{seen.loadBalancerID, s.want.Record.LoadBalancerID}) {
		isListed := slices.ContainsFunc(all, func(b openstack.LoadBalancer) bool { return b.ID == id })
		if id == "" || isListed {
			continue
		}

		b, err := r.expectedLoadBalancer(ctx, s, id, seen)
		if err != nil {
			return all, err
		}
		if b != nil {
			all = append(slices.Clone(all), *b)
		}
	}
	return all, nil
}

// expectedLoadBalancer asks for one that the list lacks. It returns nil only if that is proved to be gone.
func (r *reader) expectedLoadBalancer(
	ctx context.Context, s subject, id string, seen sighting,
) (*openstack.LoadBalancer, error) {
	// This does not go through the shared reads, where one owner's bad ID would fail the others.
	b, err := r.clients.api.LoadBalancer(ctx, id)

	shownAsOthers := b != nil && b.ProjectID != r.clients.api.ProjectID()
	inOtherProject := shownAsOthers || openstack.Is(err, openstack.Denied)
	switch {
	case inOtherProject && id != seen.loadBalancerID:
		return nil, fault.Errorf("load balancer %s %w", id, errOtherProject).
			WithFix("correct or remove the annotation %s", s.want.SettingNames.LoadBalancerID)
	case err != nil || b != nil:
		return b, err
	default:
		return nil, r.confirmLoadBalancerGone(ctx, s.uid(), id, seen.vipPortID)
	}
}

// confirmLoadBalancerGone is for a load balancer that Octavia says it does not have. It fails unless that is proved.
func (r *reader) confirmLoadBalancerGone(ctx context.Context, uid, id, vipPortID string) error {
	if newID, isNew := r.memory.newLoadBalancers.Get(uid); isNew && newID == id {
		return waitError{fmt.Errorf("load balancer %s was just created, and Octavia does not show it yet", id)}
	}

	api := r.clients.api
	verdict, err := inventory.LoadBalancerAbsence(ctx, api, api.LBaaS(openstack.Octavia), id, vipPortID)
	switch {
	case err != nil:
		return fmt.Errorf("confirm that load balancer %s is gone: %w", id, err)
	case verdict.Doubt != "":
		return fault.Errorf("load balancer %s is denied by Octavia, but %s, so nothing is changed", id, verdict.Doubt).
			WithFix("if the load balancer is really gone, delete that port")
	case !verdict.Gone:
		return waitError{fmt.Errorf("load balancer %s was denied by Octavia, and then shown again", id)}
	}

	r.memory.sightings.dropLoadBalancer(uid, id)
	return nil
}

// unlistedLoadBalancers finds those that Octavia's list lacks, by their VIP ports in Neutron. It is for an owner that
// may have one whose ID was never learnt, and passes over the ports that were made after such a create can have been.
// On the way it notes the ports that are left from the owner's refused creates.
func (r *reader) unlistedLoadBalancers(
	ctx context.Context, uid string, listed []openstack.LoadBalancer, createdUntil time.Time,
) ([]openstack.LoadBalancer, error) {
	ports, err := r.clients.api.VIPPorts(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask Neutron for load balancers that Octavia did not list: %w", err)
	}
	for _, b := range listed {
		delete(ports, b.ID)
	}

	var unlisted []openstack.LoadBalancer
	for id, port := range ports {
		r.memory.recallRefusal(uid, port)
		if port.CreatedAt.After(createdUntil) {
			continue
		}

		b, err := r.loadBalancerOfPort(ctx, id, port)
		if err != nil {
			return nil, err
		}
		if b != nil && b.ProjectID == r.clients.api.ProjectID() {
			unlisted = append(unlisted, *b)
		}
	}
	return unlisted, nil
}

// loadBalancerOfPort returns the load balancer that a VIP port was made for, or nil if the project has none such.
// While the port is new, it waits for Octavia's reads to catch up.
func (r *reader) loadBalancerOfPort(
	ctx context.Context, id string, port openstack.Port,
) (*openstack.LoadBalancer, error) {
	var b *openstack.LoadBalancer
	err := inventory.AwaitCreated(ctx, "load balancer "+id, func(ctx context.Context) (done bool, err error) {
		b, err = r.clients.api.LoadBalancer(ctx, id)
		return b != nil || time.Since(port.CreatedAt.Time) > inventory.MaxLag, err
	})
	if errors.Is(err, inventory.ErrNotShown) || openstack.Is(err, openstack.Denied) {
		return nil, nil
	}
	return b, err
}

// tree reads a load balancer's children. It fails if a list lacks one that its parent names, since the parent would
// then look unused, or the child missing.
func (r *reader) tree(ctx context.Context, b openstack.LoadBalancer) (*inventory.Tree, error) {
	tree, err := r.clients.loadBalancers.Tree(ctx, b)
	if err != nil {
		return nil, err
	}

	incomplete := func(kind string, has, listed int) error {
		return waitError{fmt.Errorf("load balancer %s has %d of the kind %s, but Octavia listed %d, "+
			"so nothing is changed until it lists all", b.ID, has, kind, listed)}
	}
	if len(tree.Listeners) < len(b.Listeners) {
		return nil, incomplete(kindListener, len(b.Listeners), len(tree.Listeners))
	}
	if len(tree.Pools) < len(b.Pools) {
		return nil, incomplete(kindPool, len(b.Pools), len(tree.Pools))
	}
	for _, pool := range tree.Pools {
		if len(pool.Members) < len(pool.Pool.Members) {
			return nil, incomplete(kindMember, len(pool.Pool.Members), len(pool.Members))
		}
		if pool.MonitorID != "" && pool.Monitor == nil {
			return nil, incomplete(kindMonitor, 1, 0)
		}
	}
	if kind, has, listed := missingPolicies(tree); listed < has {
		return nil, incomplete(kind, has, listed)
	}
	return tree, nil
}

// missingPolicies describes the first list of policies or rules that is shorter than its parent says, if there is one.
func missingPolicies(tree *inventory.Tree) (kind string, has, listed int) {
	for _, l := range tree.Listeners {
		policies := tree.Policies[l.ID]
		if len(policies) < len(l.Policies) {
			return kindPolicy, len(l.Policies), len(policies)
		}
		for _, policy := range policies {
			if len(policy.Rules) < len(policy.Policy.Rules) {
				return kindPolicyRule, len(policy.Policy.Rules), len(policy.Rules)
			}
		}
	}
	return "", 0, 0
}

// confirmDeleted takes the result of a delete in Neutron. A NotFound counts as success only if reads agree with it.
func (r *reader) confirmDeleted(ctx context.Context, kind openstack.Collection, id string, deleteErr error) error {
	if !openstack.Is(deleteErr, openstack.NotFound) {
		return deleteErr
	}

	verdict, err := inventory.Absence(ctx, inventory.ByID(r.clients.api, kind, id), nil)
	if err != nil || verdict.Gone {
		return err
	}
	return waitError{fmt.Errorf("%w; yet Neutron still shows it", deleteErr)}
}
