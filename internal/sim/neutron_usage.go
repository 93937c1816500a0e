package sim

import "cmp"

// getNeutronUsage serves the extension quota_details.
func (c *Cloud) getNeutronUsage(r *call) (reply, error) {
	if _, err := c.getNeutronQuota(r); err != nil {
		return reply{}, err
	}
	project := r.PathValue("project")
	return okay(object{"quota": object{
		"port": c.ports().usage(project), "floatingip": c.floatingIPs().usage(project),
		"security_group": c.groups().usage(project), "security_group_rule": c.rules().usage(project),
	}})
}

func (k collection[T, P]) usage(projectID string) object {
	held := k.table.where(func(row *T) bool { return P(row).standard().ProjectID == projectID })
	return object{"limit": cmp.Or(k.quota(), -1), "used": len(held), "reserved": 0}
}
