package sim

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
)

// computeUsage counts servers in any status but SOFT_DELETED.
func (c *Cloud) computeUsage(projectID string) (instances, cores, ram int) {
	for _, s := range c.nova.servers.rows {
		if s.ProjectID != projectID || s.Status == statusSoftDeleted {
			continue
		}
		instances++
		cores += s.Flavor.VCPUs
		ram += s.Flavor.RAM
	}
	return instances, cores, ram
}

func (c *Cloud) getLimits(r *call) (reply, error) {
	q := c.opts.Quotas
	instances, cores, ram := c.computeUsage(r.project())
	return okay(object{"limits": object{"rate": []object{}, "absolute": object{
		"maxTotalInstances": cmp.Or(q.Instances, -1), "totalInstancesUsed": instances,
		"maxTotalCores": cmp.Or(q.Cores, -1), "totalCoresUsed": cores,
		"maxTotalRAMSize": cmp.Or(q.RAM, -1), "totalRAMUsed": ram,
		"maxServerGroups": cmp.Or(q.ServerGroups, -1), "totalServerGroupsUsed": len(c.serverGroupsOf(r.project())),
		"maxServerGroupMembers": cmp.Or(q.ServerGroupMembers, -1), "maxTotalKeypairs": cmp.Or(q.KeyPairs, -1),
		"maxServerMeta": mostMetadataItems,
	}}})
}

func (c *Cloud) checkServerQuota(r *call, boot *bootRequest) error {
	q, flavor := c.opts.Quotas, c.nova.flavors.mustGet(boot.Flavor)
	instances, cores, ram := c.computeUsage(r.project())
	type demand struct {
		name              string
		more, used, limit int
	}
	demands := []demand{
		{name: "cores", more: flavor.VCPUs, used: cores, limit: q.Cores},
		{name: "instances", more: 1, used: instances, limit: q.Instances},
		{name: "ram", more: flavor.RAM, used: ram, limit: q.RAM},
	}

	over := where(demands, func(d demand) bool { return exceeds(d.used+d.more, d.limit) })
	if over == nil {
		return nil
	}

	list := func(number func(demand) int) string {
		return strings.Join(each(over, func(d demand) string { return strconv.Itoa(number(d)) }), ", ")
	}
	return refuse(http.StatusForbidden, "Quota exceeded for %s: Requested %s, but already used %s of %s %[1]s",
		strings.Join(each(over, func(d demand) string { return d.name }), ", "),
		list(func(d demand) int { return d.more }),
		list(func(d demand) int { return d.used }),
		list(func(d demand) int { return d.limit }))
}
