package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// readQuotas does not fail: a cloud may hide its quotas, and then the creates decide.
func (p *Provisioner) readQuotas(ctx context.Context, c *capabilities) {
	type source struct {
		service string
		read    func(context.Context) (map[string]openstack.Usage, error)
		usage   map[string]openstack.Usage
		err     error
	}
	sources := []source{{service: "Nova", read: p.cloud.ComputeUsage}, {service: "Neutron", read: p.networkUsage}}
	if c.loadBalancerService() == openstack.Octavia {
		sources = append(sources, source{service: "Octavia", read: p.cloud.LoadBalancerUsage})
	}
	bootsFromVolume := func(g spec.Group) bool { return g.RootVolume.SizeGB > 0 }
	if c.hasCinder && slices.ContainsFunc(p.cluster.Spec.Groups, bootsFromVolume) {
		sources = append(sources, source{service: "Cinder", read: p.volumeUsage})
	}
	sources = inventory.Each(sources, func(s source) source {
		s.usage, s.err = s.read(ctx)
		return s
	})

	c.quotas = map[string]openstack.Usage{}
	for _, s := range sources {
		maps.Copy(c.quotas, s.usage)
		if s.err != nil {
			c.quotaWarnings = append(c.quotaWarnings, fmt.Sprintf("the quotas of %s were not checked: %v", s.service, s.err))
		}
	}
	// Neutron LBaaS spells this quota differently from Octavia.
	if quota, found := c.quotas["loadbalancer"]; found && c.loadBalancerService() == openstack.Neutron {
		c.quotas["load_balancer"] = quota
	}
}

func (p *Provisioner) networkUsage(ctx context.Context) (map[string]openstack.Usage, error) {
	return p.cloud.NetworkUsage(ctx, "network", "subnet", "router")
}

func (p *Provisioner) volumeUsage(ctx context.Context) (map[string]openstack.Usage, error) {
	quotas, err := p.cloud.VolumeQuotas(ctx)
	usage := map[string]openstack.Usage{}
	for name, quota := range quotas {
		usage[name] = openstack.Usage{Limit: quota.Limit, Used: quota.InUse, Reserved: quota.Reserved}
	}
	return usage, err
}

// countServers adds what some servers of a flavor take of Nova's quotas to a tally. count may be negative.
func (c *capabilities) countServers(tally map[string]int64, flavorID string, count int64) {
	flavor, _ := find(c.flavors, func(f openstack.FlavorDetail) bool { return f.ID == flavorID })
	tally["instances"] += count
	tally["cores"] += count * int64(flavor.VCPUs)
	tally["ram"] += count * int64(flavor.RAMMB)
}

// checkQuotas counts only what the plan would create. If that fits only once the servers that have left the cluster
// are deleted, the new ones wait for that.
func (b *buildPlanner) checkQuotas() {
	for _, text := range b.capabilities.quotaWarnings {
		b.plan.Warnf("%s", text)
	}

	freed := map[string]int64{}
	for _, m := range b.record.Machines {
		switch server, found := b.observed.machineServer(m.Name); {
		case found && m.Stage == state.Released:
			b.capabilities.countServers(freed, server.Flavor.ID, 1)
		case found && b.needsServer(m): // It has failed, and the create of the next waits for its deletion anyway.
			b.capabilities.countServers(b.quotaNeeded, server.Flavor.ID, -1)
		}
	}

	for _, name := range slices.Sorted(maps.Keys(b.quotaNeeded)) {
		b.checkQuota(name, b.quotaNeeded[name], freed[name])
	}
}

func (b *buildPlanner) checkQuota(name string, needed, freed int64) {
	quota, known := b.capabilities.quotas[name]
	free := max(quota.Limit-quota.Used-quota.Reserved, 0)
	if !known || quota.Limit < 0 || needed <= free {
		return
	}

	if needed <= free+freed {
		b.plan.addNeed(machinesDeleted, func(s step) bool { return s.Action == Create && kindOf(s.provides) == kindServer })
		return
	}
	b.plan.addProblem(fault.
		Errorf("the quota %q is too small: this needs %d more, and %d of %d are free", name, needed, free, quota.Limit).
		WithFix("free some, ask the cloud's operator for %d, or make the cluster smaller", quota.Used+quota.Reserved+needed))
}
