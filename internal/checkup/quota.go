package checkup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// quota is one limit that cleat can run into.
type quota struct {
	key, noun string
	// exhausted is the weight of having none left.
	exhausted Status
}

func (c *Cloud) networkQuotaChecks() []Check {
	lb := c.Config.LoadBalancer
	failedIf := func(needed bool) Status {
		// Only load balancers draw on these quotas.
		if _, err := c.endpoints(openstack.Octavia); needed && lb.Enabled && !errors.Is(err, openstack.ErrNoService) {
			return Failed
		}
		return Warning
	}
	return []Check{
		{ID: "quota.network", Needs: []string{ServiceID(openstack.Neutron)}, Run: func(ctx context.Context, r *Result) {
			usage, err := c.Client.NetworkUsage(ctx)
			judgeQuotas(r, usage, err, quota{"floatingip", "floating IPs", failedIf(!lb.Internal)}, quota{"port", "ports", failedIf(true)},
				quota{"security_group", "security groups", failedIf(lb.ManageSecurityGroups)},
				quota{"security_group_rule", "security group rules", failedIf(lb.ManageSecurityGroups)})
		}},
		{ID: "quota.load-balancer", Needs: []string{ServiceID(openstack.Octavia)}, Run: func(ctx context.Context, r *Result) {
			usage, err := c.Client.LoadBalancerUsage(ctx)
			judgeQuotas(r, usage, err, quota{"load_balancer", "load balancers", Failed}, quota{"listener", "listeners", Failed}, quota{"pool", "pools", Failed})
		}},
	}
}

func (c *Cloud) volumeQuotaChecks() []Check {
	return []Check{{ID: "quota.block-storage", Needs: []string{ServiceID(openstack.Cinder)}, Run: func(ctx context.Context, r *Result) {
		all, err := c.Client.VolumeQuotas(ctx)
		usage, quotas := map[string]openstack.Usage{}, []quota{{"volumes", "volumes", Failed}, {"gigabytes", "gigabytes", Failed}, {"snapshots", "snapshots", Warning}}
		for _, key := range slices.Sorted(maps.Keys(all)) {
			usage[key] = openstack.Usage{Limit: all[key].Limit, Used: all[key].InUse, Reserved: all[key].Reserved}
			// A limit of 0 on a type is how a cloud keeps that type from a project.
			if kind, volumeType, ok := strings.Cut(key, "_"); ok && (kind == "volumes" || kind == "gigabytes") && all[key].Limit > 0 {
				quotas = append(quotas, quota{key, kind + " of type " + volumeType, Warning})
			}
		}
		judgeQuotas(r, usage, err, quotas...)
	}}}
}

// judgeQuotas warns when less than a tenth of a quota is left.
func judgeQuotas(r *Result, usage map[string]openstack.Usage, err error, quotas ...quota) {
	if err != nil {
		f := FromError(err)
		f.Problem = "could not be checked: " + f.Problem
		r.Warn(f) // nothing else depends on reading them
		return
	}
	var room []string
	for _, q := range quotas {
		u, limited := usage[q.key]
		if !limited || u.Limit < 0 {
			continue
		}
		left := max(u.Limit-u.Used-u.Reserved, 0)
		room = append(room, fmt.Sprintf("%d of %d %s", left, u.Limit, q.noun))
		f := Finding{Fix: fmt.Sprintf("free some, or ask the cloud's operator for a larger quota of %s", q.noun)}
		switch {
		case left == 0:
			f.Problem = fmt.Sprintf("the quota of %s is used up (%d of %d), so no more can be created", q.noun, u.Used+u.Reserved, u.Limit)
			r.Add(q.exhausted, f)
		case left < (u.Limit+9)/10:
			f.Problem = fmt.Sprintf("only %d of %d %s are left", left, u.Limit, q.noun)
			r.Warn(f)
		}
	}
	if r.Passf("no limit"); len(room) > 0 {
		r.Passf("left: %s", strings.Join(room, ", "))
	}
}
