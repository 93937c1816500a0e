package openstack

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// ServerGroup is a Nova server group.
type ServerGroup struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Members []string `json:"members"`
}

func serverGroups() resource[ServerGroup] {
	return resource[ServerGroup]{
		service: Nova, path: []string{"os-server-groups"}, key: "server_group",
		noun: "server group", metric: "server_group",
	}
}

// ServerGroups returns the project's server groups. Nova pages them by offset, and gives no link.
func (c *Client) ServerGroups(ctx context.Context) ([]ServerGroup, error) {
	var all []ServerGroup
	seen := map[string]bool{}
	for {
		page, err := serverGroups().list(ctx, c, url.Values{"offset": {strconv.Itoa(len(all))}}, func(g ServerGroup) bool {
			repeated := seen[g.ID]
			seen[g.ID] = true
			return !repeated
		})
		if err != nil || len(page) == 0 {
			return all, err
		}
		all = append(all, page...)
	}
}

// CreateServerGroup returns the new group's ID.
func (c *Client) CreateServerGroup(ctx context.Context, name, policy string) (id string, err error) {
	send := func(header http.Header) error {
		r := serverGroups()
		r.header = header
		created, err := r.create(ctx, c, struct {
			Name     string   `json:"name"`
			Policies []string `json:"policies"`
		}{Name: name, Policies: []string{policy}})
		id = created.ID
		return err
	}
	if policy == "affinity" || policy == "anti-affinity" {
		err = send(nil)
	} else {
		err = c.sendAt(ctx, novaVersion(15), "use the policy "+policy, send)
	}
	return id, err
}
