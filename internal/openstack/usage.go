package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
)

// Usage is one quota of the project and what is taken of it. A negative limit is none.
type Usage struct {
	Limit    int64 `json:"limit"`
	Used     int64 `json:"used"`
	Reserved int64 `json:"reserved"`
}

func quotaOf[T any](service Service, path ...string) resource[T] {
	return resource[T]{
		service: service, path: path, key: "quota", noun: "the quota of project",
		metric: strings.ReplaceAll(string(service), "-", "_") + "_quota",
	}
}

// NetworkUsage returns Neutron's quotas "floatingip", "port", "security_group" and "security_group_rule", and those
// that are named.
func (c *Client) NetworkUsage(ctx context.Context, more ...string) (map[string]Usage, error) {
	details := quotaOf[map[string]Usage](Neutron, "quotas")
	usage, err := details.one(ctx, c, details.request(http.MethodGet, "get", c.ProjectID(), "details"))
	failure, _ := errors.AsType[*Error](err)
	noSuchCall := failure != nil && failure.Status == http.StatusNotFound
	if !noSuchCall && !Is(err, Denied) {
		return usage, err
	}

	// The details are an extension. Without it, the resources that have a limit are listed and counted.
	limits, err := quotaOf[map[string]int64](Neutron, "quotas").get(ctx, c, c.ProjectID())
	if err != nil {
		return nil, err
	}
	usage = map[string]Usage{}
	for _, name := range append([]string{"floatingip", "port", "security_group", "security_group_rule"}, more...) {
		if limit, ok := limits[name]; ok && limit >= 0 {
			used, err := c.countInNeutron(ctx, name)
			if err != nil {
				return nil, err
			}
			usage[name] = Usage{Limit: limit, Used: used}
		}
	}
	return usage, nil
}

func (c *Client) countInNeutron(ctx context.Context, key string) (int64, error) {
	type owned struct {
		ProjectID string `json:"project_id"`
		TenantID  string `json:"tenant_id"`
	}
	all, err := resource[owned]{
		service: Neutron, path: []string{strings.ReplaceAll(key, "_", "-") + "s"}, key: key,
		noun: strings.ReplaceAll(key, "_", " "), metric: "network_usage",
	}.list(ctx, c, c.inProject(), func(item owned) bool { return c.owns(item.ProjectID, item.TenantID) })
	return int64(len(all)), err
}

// LoadBalancerUsage returns those of Octavia's quotas "load_balancer", "listener" and "pool" that have a limit.
func (c *Client) LoadBalancerUsage(ctx context.Context) (map[string]Usage, error) {
	limits, err := quotaOf[map[string]*int64](Octavia, "lbaas", "quotas").get(ctx, c, c.ProjectID())
	if err != nil {
		return nil, err
	}
	limits["load_balancer"] = cmp.Or(limits["load_balancer"], limits["loadbalancer"])
	usage := map[string]Usage{}
	for _, name := range []string{"load_balancer", "listener", "pool"} {
		if limit := limits[name]; limit != nil && *limit >= 0 {
			usage[name] = Usage{Limit: *limit}
		}
	}
	if len(usage) == 0 {
		return usage, nil
	}
	all, err := c.LoadBalancers(ctx) // Octavia reports no use
	if err != nil {
		return nil, err
	}
	used := CountLoadBalancers(all)
	for name, quota := range usage {
		usage[name] = Usage{Limit: quota.Limit, Used: used[name]}
	}
	return usage, nil
}

// CountLoadBalancers returns what some load balancers take of each quota of LoadBalancerUsage.
func CountLoadBalancers(all []LoadBalancer) map[string]int64 {
	var listeners, pools int
	for _, b := range all {
		listeners += len(b.Listeners)
		pools += len(b.Pools)
	}
	return map[string]int64{"load_balancer": int64(len(all)), "listener": int64(listeners), "pool": int64(pools)}
}

// ComputeUsage returns Nova's quotas "instances", "cores", "ram" and "server_groups", and the limit of
// "server_group_members". One that Nova does not show is left out.
func (c *Client) ComputeUsage(ctx context.Context) (map[string]Usage, error) {
	limits := resource[struct {
		Absolute map[string]int64 `json:"absolute"`
	}]{service: Nova, path: []string{"limits"}, key: "limits", noun: "the project's limits", metric: "compute_quota"}
	answer, err := limits.one(ctx, c, limits.request(http.MethodGet, "get"))
	if err != nil {
		return nil, err
	}

	usage := map[string]Usage{}
	for name, keys := range map[string]struct{ limit, used string }{
		"instances":            {limit: "maxTotalInstances", used: "totalInstancesUsed"},
		"cores":                {limit: "maxTotalCores", used: "totalCoresUsed"},
		"ram":                  {limit: "maxTotalRAMSize", used: "totalRAMUsed"},
		"server_groups":        {limit: "maxServerGroups", used: "totalServerGroupsUsed"},
		"server_group_members": {limit: "maxServerGroupMembers"},
	} {
		if limit, ok := answer.Absolute[keys.limit]; ok {
			usage[name] = Usage{Limit: limit, Used: answer.Absolute[keys.used]}
		}
	}
	return usage, nil
}
