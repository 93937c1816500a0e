package sim

import (
	"cmp"
	"net/http"
)

// allowance is one of Neutron's quotas, and how much of it a project uses.
type allowance struct {
	name        string
	limit, used int
}

func (k collection[T, P]) allowance(projectID string) allowance {
	held := k.table.where(func(row *T) bool { return P(row).standard().ProjectID == projectID })
	return allowance{k.name, k.quota(), len(held)}
}

// getNeutronQuota serves a project's limits or, for the extension quota_details, its usage too.
func (c *Cloud) getNeutronQuota(details bool) handler {
	return func(r *call) (reply, error) {
		id := r.PathValue("project")
		if !r.owns(id) {
			return reply{}, refuseAs(http.StatusForbidden, "AdminRequired",
				"User does not have admin privileges: Only admin is authorized to access quotas for another tenant.")
		}
		shown := object{}
		for _, a := range append(c.lbaasAllowances(id),
			c.networks().allowance(id), c.subnets().allowance(id), c.routers().allowance(id), c.ports().allowance(id),
			c.floatingIPs().allowance(id), c.groups().allowance(id), c.rules().allowance(id),
		) {
			if shown[a.name] = cmp.Or(a.limit, -1); details {
				shown[a.name] = object{"limit": shown[a.name], "used": a.used, "reserved": 0}
			}
		}
		return okay(object{"quota": shown})
	}
}

func overQuota(name string) error {
	return refuseAs(http.StatusConflict, "OverQuota", "Quota exceeded for resources: ['%s'].", name)
}
