package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// readQuotas does not fail: a cloud may hide its quotas, and then the creates decide.
func (p *Provisioner) readQuotas(ctx context.Context, o *offer) {
	type reader struct {
		service string
		read    func(context.Context) (map[string]openstack.Usage, error)
		usage   map[string]openstack.Usage
		err     error
	}
	readers := []*reader{{service: "Nova", read: p.cloud.ComputeUsage}, {service: "Neutron", read: func(ctx context.Context) (map[string]openstack.Usage, error) {
		return p.cloud.NetworkUsage(ctx, "network", "subnet", "router")
	}}}
	if o.loadBalancerService() == openstack.Octavia {
		readers = append(readers, &reader{service: "Octavia", read: p.cloud.LoadBalancerUsage})
	}
	if o.cinder && slices.ContainsFunc(p.cluster.Spec.Groups, func(g spec.Group) bool { return g.RootVolume.SizeGB > 0 }) {
		readers = append(readers, &reader{service: "Cinder", read: p.volumeUsage})
	}
	var reads []func() error
	for _, r := range readers {
		reads = append(reads, func() error { r.usage, r.err = r.read(ctx); return nil })
	}
	_ = together(reads...)
	o.quotas = map[string]openstack.Usage{}
	for _, r := range readers {
		if maps.Copy(o.quotas, r.usage); r.err != nil {
			o.unreadQuotas = append(o.unreadQuotas, fmt.Sprintf("the quotas of %s were not checked: %v", r.service, r.err))
		}
	}
	if quota, found := o.quotas["loadbalancer"]; found && o.loadBalancerService() == openstack.Neutron {
		o.quotas["load_balancer"] = quota
	}
}

func (p *Provisioner) volumeUsage(ctx context.Context) (map[string]openstack.Usage, error) {
	quotas, err := p.cloud.VolumeQuotas(ctx)
	usage := map[string]openstack.Usage{}
	for name, quota := range quotas {
		usage[name] = openstack.Usage{Limit: quota.Limit, Used: quota.InUse, Reserved: quota.Reserved}
	}
	return usage, err
}

// countServer adds what a server of a flavor takes to a tally.
func (b *builder) countServer(tally map[string]int64, flavorID string, sign int64) {
	size, _ := first(b.offer.sizes, func(s openstack.FlavorDetail) bool { return s.ID == flavorID })
	tally["instances"] += sign
	tally["cores"] += sign * int64(size.VCPUs)
	tally["ram"] += sign * int64(size.RAMMB)
}

// checkQuotas counts only what the plan would create. If that fits only once the servers that are out of the cluster
// have been deleted, the new ones wait for that.
func (b *builder) checkQuotas() {
	for _, text := range b.offer.unreadQuotas {
		b.Warnf("%s", text)
	}
	freed := map[string]int64{}
	for _, m := range b.record.Machines {
		if server, found := b.server(m.Name); found && m.Stage == state.Released {
			b.countServer(freed, server.Flavor.ID, 1)
		} else if found && b.needsServer(m) { // it has failed, and its successor waits for it anyway
			b.countServer(b.demand, server.Flavor.ID, -1)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.demand)) {
		quota, known := b.offer.quotas[name]
		switch free := max(quota.Limit-quota.Used-quota.Reserved, 0); {
		case !known || quota.Limit < 0 || b.demand[name] <= free:
		case b.demand[name] <= free+freed[name]:
			for i, s := range b.steps {
				if s.Action == Create && s.Kind == noun(kindServer) {
					b.steps[i].needs = append(s.needs, serversReleased) //nolint:gocritic // s is that step
				}
			}
		default:
			b.Problems.Addf("the quota %q is too small: this needs %d more, and %d of %d are free: free some, ask the cloud's operator for %d, or make the cluster smaller",
				name, b.demand[name], free, quota.Limit, quota.Used+quota.Reserved+b.demand[name])
		}
	}
}
