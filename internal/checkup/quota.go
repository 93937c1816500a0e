package checkup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// quota is one limit that cleat can run into.
type quota struct {
	key, noun string
	// ifUsedUp is the severity of having none left.
	ifUsedUp Status
}

func (c *Cloud) networkQuotaChecks() []Check {
	return []Check{
		{ID: "quota.network", Needs: []string{ServiceID(openstack.Neutron)}, Run: c.checkNetworkQuotas},
		{ID: "quota.load-balancer", Needs: []string{ServiceID(openstack.Octavia)}, Run: c.checkLoadBalancerQuotas},
	}
}

func (c *Cloud) volumeQuotaChecks() []Check {
	return []Check{{ID: "quota.block-storage", Needs: []string{ServiceID(openstack.Cinder)}, Run: c.checkVolumeQuotas}}
}

func (c *Cloud) checkNetworkQuotas(ctx context.Context, r *Result) {
	usage, err := c.Client.NetworkUsage(ctx)
	if err != nil {
		r.Warn(notChecked(err)) // nothing else depends on reading quotas
		return
	}

	// Only load balancers draw on these quotas.
	settings := c.Config.LoadBalancer
	makesLoadBalancers := settings.Enabled && !c.lacks(openstack.Octavia)
	failsIf := func(needed bool) Status {
		if makesLoadBalancers && needed {
			return Failed
		}
		return Warning
	}
	compareQuotas(r, usage, []quota{
		{key: "floatingip", noun: "floating IPs", ifUsedUp: failsIf(!settings.Internal)},
		{key: "port", noun: "ports", ifUsedUp: failsIf(true)},
		{key: "security_group", noun: "security groups", ifUsedUp: failsIf(settings.ManageSecurityGroups)},
		{key: "security_group_rule", noun: "security group rules", ifUsedUp: failsIf(settings.ManageSecurityGroups)},
	})
}

func (c *Cloud) checkLoadBalancerQuotas(ctx context.Context, r *Result) {
	usage, err := c.Client.LoadBalancerUsage(ctx)
	if err != nil {
		r.Warn(notChecked(err))
		return
	}
	compareQuotas(r, usage, []quota{
		{key: "load_balancer", noun: "load balancers", ifUsedUp: Failed},
		{key: "listener", noun: "listeners", ifUsedUp: Failed},
		{key: "pool", noun: "pools", ifUsedUp: Failed},
	})
}

func (c *Cloud) checkVolumeQuotas(ctx context.Context, r *Result) {
	all, err := c.Client.VolumeQuotas(ctx)
	if err != nil {
		r.Warn(notChecked(err))
		return
	}

	quotas := []quota{
		{key: "volumes", noun: "volumes", ifUsedUp: Failed},
		{key: "gigabytes", noun: "gigabytes", ifUsedUp: Failed},
		{key: "snapshots", noun: "snapshots", ifUsedUp: Warning},
	}
	usage := map[string]openstack.Usage{}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		usage[key] = openstack.Usage{Limit: all[key].Limit, Used: all[key].InUse, Reserved: all[key].Reserved}

		kind, volumeType, ofOneType := strings.Cut(key, "_")
		matters := kind == "volumes" || kind == "gigabytes"
		// A limit of 0 is how a cloud keeps a type from a project, which is no fault.
		if ofOneType && matters && all[key].Limit > 0 {
			quotas = append(quotas, quota{key: key, noun: kind + " of type " + volumeType, ifUsedUp: Warning})
		}
	}
	compareQuotas(r, usage, quotas)
}

// compareQuotas reports each quota that is used up, and warns when less than a tenth of one is left.
func compareQuotas(r *Result, usage map[string]openstack.Usage, quotas []quota) {
	var room []string
	for _, q := range quotas {
		u, limited := usage[q.key]
		if !limited || u.Limit < 0 {
			continue
		}
		taken := u.Used + u.Reserved
		left := max(u.Limit-taken, 0)
		room = append(room, fmt.Sprintf("%d of %d %s", left, u.Limit, q.noun))

		f := Finding{Fix: "free some, or ask the cloud's operator for a larger quota of " + q.noun}
		switch {
		case left == 0:
			f.Problem = fmt.Sprintf("the quota of %s is used up (%d of %d), so no more can be created", q.noun, taken, u.Limit)
			r.Add(q.ifUsedUp, f)
		case left < (u.Limit+9)/10:
			f.Problem = fmt.Sprintf("only %d of %d %s are left", left, u.Limit, q.noun)
			r.Warn(f)
		}
	}

	if len(room) == 0 {
		r.Passf("no limit")
		return
	}
	r.Passf("left: %s", strings.Join(room, ", "))
}
