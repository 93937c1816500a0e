package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

// ServerGroup is a Nova server group.
type ServerGroup struct {
	ID, Name, ProjectID, Policy string
	// MaxPerHost is the rule max_server_per_host; zero if there is none.
	MaxPerHost int
	// Members are the IDs of its servers, but for those that are soft-deleted.
	Members []string

	userID string
}

const antiAffinity = "anti-affinity"

// scoreHost says how well a host suits a new member. The group has all members, and here of them are on that host.
func (g *ServerGroup) scoreHost(here, all int) (score int, fits bool) {
	switch g.Policy {
	case antiAffinity:
		return -here, here < cmp.Or(g.MaxPerHost, 1)
	case "soft-anti-affinity":
		return -here, true
	case "affinity":
		return here, here == all
	}
	return here, true
}

// ServerGroups returns the server groups of all projects, oldest first.
func (c *Cloud) ServerGroups() []ServerGroup {
	defer c.lock()()
	return each(c.nova.groups.rows, func(g *ServerGroup) ServerGroup {
		snapshot := clone(*g)
		snapshot.Members = c.groupMembers(g)
		return snapshot
	})
}

func (c *Cloud) groupMembers(g *ServerGroup) []string {
	members := c.nova.servers.where(func(s *Server) bool { return s.GroupID == g.ID && s.Status != statusSoftDeleted })
	return each(members, func(s *Server) string { return s.ID })
}

func (c *Cloud) serverGroupsOf(projectID string) []*ServerGroup {
	return c.nova.groups.where(func(g *ServerGroup) bool { return g.ProjectID == projectID })
}

func (c *Cloud) serverGroupRoutes(s *service) {
	onGroup := func(h func(*call, *ServerGroup) (reply, error)) handler {
		return func(r *call) (reply, error) {
			group := c.nova.groups.get(r.PathValue("id"))
			if group == nil || !r.owns(group.ProjectID) {
				return reply{}, refuse(http.StatusNotFound, "Instance group %s could not be found.", r.PathValue("id"))
			}
			return h(r, group)
		}
	}

	s.handle("GET /v2.1/os-server-groups", c.listServerGroups)
	s.handle("POST /v2.1/os-server-groups", c.createServerGroup)
	s.handle("GET /v2.1/os-server-groups/{id}", onGroup(func(r *call, g *ServerGroup) (reply, error) {
		return okay(object{"server_group": c.showServerGroup(r, g)})
	}))
	s.handle("DELETE /v2.1/os-server-groups/{id}", onGroup(func(_ *call, g *ServerGroup) (reply, error) {
		c.nova.groups.remove(g.ID) // even with members
		return noContent()
	}))
}

func (c *Cloud) showServerGroup(r *call, g *ServerGroup) object {
	shown := object{"id": g.ID, "name": g.Name, "members": append([]string{}, c.groupMembers(g)...)}
	if r.minor >= 13 {
		shown["project_id"], shown["user_id"] = g.ProjectID, g.userID
	}

	switch {
	case r.minor < 64:
		shown["policies"], shown["metadata"] = []string{g.Policy}, object{}
	case g.MaxPerHost == 0:
		shown["policy"], shown["rules"] = g.Policy, object{}
	default:
		shown["policy"], shown["rules"] = g.Policy, object{"max_server_per_host": g.MaxPerHost}
	}
	return shown
}

// listServerGroups has no filters and no links: it pages by offset, and does not say that more follows.
func (c *Cloud) listServerGroups(r *call) (reply, error) {
	limit, err := c.pageLimit(r.URL.Query())
	if err != nil {
		return reply{}, err
	}
	offset, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("offset"), "0"))
	if err != nil || offset < 0 {
		return reply{}, refuse(http.StatusBadRequest, "Invalid input for query parameters offset.")
	}
	rows := c.serverGroupsOf(r.project())
	rows = rows[min(offset, len(rows)):]
	shown := each(rows[:min(limit, len(rows))], func(g *ServerGroup) object { return c.showServerGroup(r, g) })
	return okay(object{"server_groups": append([]object{}, shown...)})
}

func readServerGroup(r *call) (*ServerGroup, error) {
	schema := novaSchema{
		name: "server_group", required: []string{"name", "policies"},
		since: map[string]int{"name": 0, "policies": 0, "policy": 64, "rules": 64}, until: map[string]int{"policies": 63},
	}
	if r.minor >= 64 {
		schema.required[1] = "policy"
	}

	var request struct {
		Name, Policy string
		Policies     []string
		Rules        struct {
			MaxPerHost int `json:"max_server_per_host"`
		}
	}
	if err := schema.readBody(r, &request); err != nil {
		return nil, err
	}
	if err := checkLength("name", request.Name, 1, 255); err != nil {
		return nil, err
	}
	if len(request.Policies) == 1 {
		request.Policy = request.Policies[0]
	}

	known := []string{antiAffinity, "affinity"}
	if r.minor >= 15 {
		known = append(known, "soft-anti-affinity", "soft-affinity")
	}

	switch {
	case !slices.Contains(known, request.Policy):
		return nil, invalidField("policy", request.Policy, "'"+request.Policy+"' is not one of the policies")
	case request.Rules.MaxPerHost != 0 && request.Policy != antiAffinity:
		return nil, refuse(http.StatusBadRequest, "Only anti-affinity policy supports rules.")
	}
	return &ServerGroup{Name: request.Name, Policy: request.Policy, MaxPerHost: request.Rules.MaxPerHost}, nil
}

func (c *Cloud) createServerGroup(r *call) (reply, error) {
	group, err := readServerGroup(r)
	if err != nil {
		return reply{}, err
	}
	if exceeds(len(c.serverGroupsOf(r.project()))+1, c.opts.Quotas.ServerGroups) {
		return reply{}, refuse(http.StatusForbidden, "Quota exceeded, too many server groups.")
	}
	group.ID = c.newID()
	group.ProjectID, group.userID = r.project(), r.token.userID
	c.nova.groups.add(group.ID, group)
	return okay(object{"server_group": c.showServerGroup(r, group)})
}
