package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

const (
	providerOVN = "ovn"
	// balancerTime is how long a load balancer may stay pending.
	balancerTime = 15 * time.Minute

	balancerActive = kindBalancer + " active"
	balancerGone   = kindBalancer + " gone"
)

// chooseExposure decides, once, what stands in front of the API.
func (b *builder) chooseExposure() {
	defer func() { b.layout.API = b.spec.API }()
	if b.record.Has(kindBalancer, kindFloatingIP, kindServer) {
		if count := b.spec.ControlPlane().Count; b.layout.Exposure == spec.None && count > 1 {
			b.Problems.Addf("the cluster was built without a load balancer, so it can have one control plane server, not %d: put the count back", count)
		}
		return
	}
	service, asked, count := b.offer.balancerService(), b.spec.API.LoadBalancer, b.spec.ControlPlane().Count
	b.layout.Exposure, b.layout.Balancers = asked, string(service)
	if asked == spec.Auto {
		b.layout.Exposure = spec.Public
	}
	if service == "" || asked == spec.None {
		b.layout.Exposure, b.layout.Balancers = spec.None, ""
	}
	const lack = "the cloud has no load balancer service (neither Octavia nor Neutron LBaaS v2)"
	switch {
	case service != "" || asked == spec.None:
	case count > 1 || asked != spec.Auto:
		b.Problems.Addf("%s, which %d control plane servers or api.loadBalancer %q would need: the alternative is one control plane server "+
			"with a floating IP, so set that count to 1 and api.loadBalancer to auto", lack, count, asked)
	default:
		b.Warnf("%s: the API is on a floating IP of the one control plane server", lack)
	}
}

func (b *builder) planBalancer() {
	if b.layout.Exposure == spec.None {
		return
	}
	balancer, found := b.balancer()
	failed := balancer.Status == openstack.ProvisioningError
	if failed && !b.record.Initialised { // it has never served
		s := b.removal(kindBalancer, balancer.ID)
		s.Detail, s.gives = "it is in ERROR", balancerGone
		b.add(s)
		balancer, found, failed, b.branches = openstack.Balancer{}, false, false, nil
	}
	if found {
		noteBalancer(b.layout, balancer)
	} else {
		b.planNewBalancer()
	}
	if !found || balancer.Status.Pending() {
		b.add(step{
			Change: Change{Await, noun(kindBalancer), b.nameOf(kindBalancer), balancer.ID, ""}, gives: balancerActive,
			needs: []string{kindBalancer}, waits: true, unlisted: !found,
			run: func(ctx context.Context) error {
				_, err := b.awaitBalancer(ctx, b.cluster.Record().Resources[kindBalancer].ID)
				return err
			},
		})
	}
	if port, _ := b.port(balancer.PortID); b.layout.Balancers == string(openstack.Network) && !slices.Contains(port.SecurityGroups, cmp.Or(b.idOf(balancerGroup), "none")) {
		b.add(step{
			Change: Change{Update, "port of", b.nameOf(kindBalancer), port.ID, "security group " + b.nameOf(balancerGroup)},
			needs:  []string{kindBalancer, balancerActive, balancerGroup},
			run: func(ctx context.Context) error {
				return b.joinGroup(ctx, b.cluster.Record().Layout.FrontPortID, balancerGroup, true)
			},
		})
	}
	before := len(b.steps)
	b.planBranch()
	if failed {
		text := fmt.Sprintf("load balancer %s is in ERROR: ask the cloud's operator for a failover, or delete it, and the next update rebuilds it with the same addresses", balancer.ID)
		if len(b.steps) > before {
			b.Problems.Addf("%s", text)
		} else {
			b.Warnf("%s", text)
		}
	}
}

func noteBalancer(layout *state.Layout, balancer openstack.Balancer) {
	layout.VIP, layout.FrontPortID, layout.Provider = cmp.Or(balancer.Address, layout.VIP), balancer.PortID, balancer.Provider
}

// pinned reports whether servers have the load balancer's address already.
func (b *builder) pinned() bool { return b.layout.VIP.IsValid() && b.record.Has(kindServer) }

func (b *builder) planNewBalancer() {
	request := openstack.NewBalancer{Name: b.nameOf(kindBalancer), Description: "Kubernetes API of " + b.spec.Name, Provider: b.spec.API.Provider}
	if b.pinned() {
		request.Address = b.layout.VIP
	}
	if request.Provider != "" && len(b.offer.providers) > 0 {
		_, err := resolve("api.provider (--os-octavia-provider)", request.Provider, b.offer.providers, func(o openstack.Offer) (string, string) { return o.Name, o.Name })
		b.problem(err)
	}
	if b.offer.octaviaDenial != nil {
		b.Problems.Addf("%v, or do without by setting api.loadBalancer to none", b.offer.octaviaDenial)
	}
	b.layout.Provider, b.layout.FrontPortID = request.Provider, ""
	b.demand["load_balancer"]++
	b.demand["port"]++
	s := b.creation(kindBalancer, request.Provider, []string{kindSubnet, balancerGone}, func(ctx context.Context) error {
		layout := b.cluster.Record().Layout
		request.SubnetID = layout.SubnetID
		id, err := b.create(ctx, kindBalancer, func() (string, error) {
			created, err := b.lbaas(layout).CreateBalancer(ctx, request)
			return created.ID, err
		})
		if err != nil {
			return err
		}
		// Servers need only its address, which is known long before it works.
		return await(ctx, balancerTime, "the address of load balancer "+id, func() (bool, error) {
			balancer, err := b.readBalancer(ctx, layout, id)
			if err != nil || !balancer.Address.IsValid() || balancer.PortID == "" {
				return false, err
			}
			return true, b.cluster.Change(ctx, func(r *state.Record) { noteBalancer(&r.Layout, balancer) })
		})
	})
	s.fix = "choose another api.provider, or do without by setting api.loadBalancer to none"
	b.add(s)
}

// readBalancer fails for a load balancer that is gone or has failed.
func (p *Provisioner) readBalancer(ctx context.Context, layout state.Layout, id string) (openstack.Balancer, error) {
	balancer, err := p.lbaas(layout).Balancer(ctx, id)
	switch {
	case err != nil:
		return openstack.Balancer{}, err
	case balancer == nil:
		return openstack.Balancer{}, fmt.Errorf("load balancer %s has vanished: run this command again to rebuild it", id)
	case balancer.Status == openstack.ProvisioningError:
		return *balancer, fmt.Errorf("load balancer %s is in ERROR, and only the logs of the cloud's operator say why: "+
			"ask them, or choose another api.provider, and run this command again", id)
	}
	return *balancer, nil
}

func (p *Provisioner) awaitBalancer(ctx context.Context, id string) (balancer openstack.Balancer, err error) {
	layout := p.cluster.Record().Layout
	err = await(ctx, balancerTime, "load balancer "+id+" to be ACTIVE", func() (done bool, err error) {
		balancer, err = p.readBalancer(ctx, layout, id)
		return !balancer.Status.Pending(), err
	})
	return balancer, err
}

func apiBranch(branches []openstack.Branch) openstack.Branch {
	branch, _ := first(branches, func(b openstack.Branch) bool { return b.Listener.Port == APIPort })
	return branch
}

func pending(branch openstack.Branch) bool {
	return branch.Listener.Status.Pending() || branch.Pool.Status.Pending() ||
		slices.ContainsFunc(branch.Members, func(m openstack.Member) bool { return m.Status.Pending() })
}

// settledBranch waits for the load balancer and for its children: it can be ACTIVE while a member is not.
func (p *Provisioner) settledBranch(ctx context.Context) (branch openstack.Branch, err error) {
	record := p.cluster.Record()
	id := record.Resources[kindBalancer].ID
	err = await(ctx, balancerTime, "load balancer "+id+" and its members to be ACTIVE", func() (bool, error) {
		balancer, err := p.readBalancer(ctx, record.Layout, id)
		if err != nil || balancer.Status.Pending() {
			return false, err
		}
		branches, err := p.lbaas(record.Layout).Branches(ctx, balancer)
		branch = apiBranch(branches)
		return !pending(branch), err
	})
	return branch, err
}

// branchWrite returns the write that is still needed, or nil.
type branchWrite func(context.Context, *state.Record, openstack.Branch) func() error

// branchStep changes a child of the load balancer. It looks before and after each write, so none is made twice.
func (b *builder) branchStep(change Change, gives string, needs []string, next branchWrite) {
	b.add(step{
		Change: change, gives: gives, needs: append(needs, kindBalancer, balancerActive), parent: kindBalancer, waits: true,
		fix: "choose another api.provider, or show this to the cloud's operator",
		run: func(ctx context.Context) error {
			var last error
			for pause := firstPause; ; pause *= 2 {
				branch, err := b.settledBranch(ctx)
				if err != nil {
					return err
				}
				write := next(ctx, b.cluster.Record(), branch)
				if write == nil {
					return nil
				}
				if pause > lastPause {
					return cmp.Or(last, errors.New("the cloud accepted the change, but does not show it: show this to the cloud's operator"))
				}
				if last = write(); last != nil && (!contended(last) || sleep(ctx, pause) != nil) {
					return last
				}
			}
		},
	})
}

// listenerRanges are those for the listener itself to enforce.
func (b *builder) listenerRanges(layout state.Layout) ([]netip.Prefix, error) {
	ranges := apiClients(b.spec, layout)
	if ranges == nil || layout.Provider == providerOVN || layout.Balancers == string(openstack.Network) {
		return nil, nil // a security group does it
	}
	if !b.offer.octavia.AtLeast(2, 12) {
		return nil, fmt.Errorf("Octavia %s cannot limit who reaches a load balancer, which needs 2.12 or the ovn provider: "+ //nolint:staticcheck // a name
			"remove api.access (--admin-access), or set api.loadBalancer to internal or none", b.offer.octavia)
	}
	return ranges, nil
}

// planBranch keeps to the one order that all three APIs accept: listener, pool, then members and monitor.
func (b *builder) planBranch() {
	branch, name := apiBranch(b.branches), b.nameOf(kindBalancer)
	ranges, err := b.listenerRanges(*b.layout)
	mayBeOVN := b.layout.Provider == "" && slices.ContainsFunc(b.offer.providers, func(o openstack.Offer) bool { return o.Name == providerOVN })
	if !mayBeOVN {
		b.problem(err)
	}
	if branch.Listener.ID == "" {
		b.demand["listener"]++
		b.branchStep(Change{Create, "listener", name, "", fmt.Sprintf("TCP %d", APIPort)}, "listener", nil, b.writeListener)
	} else if !sameRanges(branch.Listener.AllowedCIDRs, ranges) {
		detail := "open to " + cmp.Or(strings.Trim(fmt.Sprint(ranges), "[]"), "anyone")
		b.branchStep(Change{Update, "listener", name, branch.Listener.ID, detail}, "listener", nil, b.writeListener)
	}
	if branch.Pool.ID == "" {
		b.demand["pool"]++
		b.branchStep(Change{Create, "pool", name, "", ""}, "pool", []string{"listener"}, b.writePool)
	}
	b.planMembers(branch)
}

func sameRanges(have, want []netip.Prefix) bool {
	have = slices.DeleteFunc(slices.Clone(have), func(p netip.Prefix) bool { return p.Bits() == 0 })
	return slices.Equal(slices.SortedFunc(slices.Values(have), netip.Prefix.Compare), want)
}

func (b *builder) writeListener(ctx context.Context, record *state.Record, branch openstack.Branch) func() error {
	ranges, err := b.listenerRanges(record.Layout)
	switch {
	case err != nil:
		return func() error { return err }
	case branch.Listener.ID == "":
		return func() error {
			return b.lbaas(record.Layout).CreateTCPListener(ctx, record.Resources[kindBalancer].ID, b.nameOf(kindBalancer), APIPort, ranges)
		}
	case !sameRanges(branch.Listener.AllowedCIDRs, ranges):
		ranges = append([]netip.Prefix{}, ranges...)
		return func() error {
			return b.cloud.UpdateListener(ctx, branch.Listener.ID, openstack.ListenerChange{AllowedCIDRs: &ranges})
		}
	}
	return nil
}

func (b *builder) writePool(ctx context.Context, record *state.Record, branch openstack.Branch) func() error {
	if branch.Pool.ID != "" {
		return nil
	}
	method := "ROUND_ROBIN"
	if record.Layout.Provider == providerOVN {
		method = "SOURCE_IP_PORT"
	}
	return func() error {
		return b.lbaas(record.Layout).CreateTCPPool(ctx, branch.Listener.ID, b.nameOf(kindBalancer), method)
	}
}

func (b *builder) writeMonitor(ctx context.Context, record *state.Record, branch openstack.Branch) func() error {
	if branch.Pool.MonitorID != "" || record.Layout.Unmonitored {
		return nil
	}
	return func() error {
		err := b.lbaas(record.Layout).CreateTCPMonitor(ctx, branch.Pool.ID)
		if failure, ok := errors.AsType[*openstack.Error](err); ok && failure.Status == http.StatusNotImplemented {
			return b.cluster.Change(ctx, func(r *state.Record) { r.Layout.Unmonitored = true })
		}
		return err
	}
}
