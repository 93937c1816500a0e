package sim

import (
	"cmp"
	"net/http"
)

// quotaUsage is one of Neutron's quotas, and how much of it a project uses.
type quotaUsage struct {
	name        string
	limit, used int
}

func (k neutronCollection[T, P]) quotaUsage(projectID string) quotaUsage {
	owned := k.table.where(func(row *T) bool { return P(row).standard().ProjectID == projectID })
	return quotaUsage{name: k.name, limit: k.quota(), used: len(owned)}
}

// getNeutronQuota serves a project's limits or, for the extension quota_details, its usage too.
func (c *Cloud) getNeutronQuota(details bool) handler {
	return func(r *call) (reply, error) {
		id := r.PathValue("project")
		if !r.owns(id) {
			return reply{}, refuseAs(http.StatusForbidden, "AdminRequired",
				"User does not have admin privileges: Only admin is authorized to access quotas for another tenant.")
		}

		usages := append(c.lbaasQuotaUsages(id),
			c.networks().quotaUsage(id), c.subnets().quotaUsage(id), c.routers().quotaUsage(id), c.ports().quotaUsage(id),
			c.floatingIPs().quotaUsage(id), c.groups().quotaUsage(id), c.rules().quotaUsage(id),
		)
		shown := object{}
		for _, usage := range usages {
			limit := cmp.Or(usage.limit, -1)
			shown[usage.name] = limit
			if details {
				shown[usage.name] = object{"limit": limit, "used": usage.used, "reserved": 0}
			}
		}
		return okay(object{"quota": shown})
	}
}

func overQuota(name string) error {
	return refuseAs(http.StatusConflict, "OverQuota", "Quota exceeded for resources: ['%s'].", name)
}
