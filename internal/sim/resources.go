package sim

import (
	"cmp"
	"slices"
)

// Resource is one thing that a project holds.
type Resource struct {
	// Kind is the API's word for it, such as "server", "security_group_rule" or "loadbalancer".
	Kind, ID, Name string
}

// Resources lists all that a project (the seeded one if empty) holds in any service and any status,
// by kind, name and ID. It has the key pairs of the project's users, and containers but not their objects.
func (c *Cloud) Resources(projectID string) []Resource {
	defer c.lock()()
	projectID = c.memberToken(projectID).projectID
	var all []Resource
	add := func(kind, owner, id, name string) {
		if owner == projectID {
			all = append(all, Resource{Kind: kind, ID: id, Name: name})
		}
	}

	c.computeResources(add)
	c.storageResources(add)
	c.networks().resources(add)
	c.subnets().resources(add)
	c.ports().resources(add)
	c.routers().resources(add)
	c.floatingIPs().resources(add)
	c.groups().resources(add)
	c.rules().resources(add)
	for _, p := range c.partsIn(projectID) {
		add(lbaasName(title(p)), projectID, p.provisioned().ID, p.provisioned().Name)
	}

	for _, cred := range c.keystone.credentials.rows {
		add("application_credential", cred.ProjectID, cred.ID, cred.Name)
	}
	slices.SortFunc(all, func(a, b Resource) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return all
}

type addResource func(kind, projectID, id, name string)

func (k neutronCollection[T, P]) resources(add addResource) {
	for _, row := range k.table.rows {
		name, _ := k.cloud.neutron.dialect.render(row)["name"].(string) // rules and floating IPs have none
		add(k.name, P(row).standard().ProjectID, P(row).standard().ID, name)
	}
}

func (c *Cloud) computeResources(add addResource) {
	for _, s := range c.nova.servers.rows {
		add("server", s.ProjectID, s.ID, s.Name)
	}
	for _, g := range c.nova.groups.rows {
		add("server_group", g.ProjectID, g.ID, g.Name)
	}

	for _, k := range c.nova.keyPairs.rows {
		for _, projectID := range c.keystone.users.mustGet(k.UserID).ProjectIDs {
			add("keypair", projectID, k.Name, k.Name)
		}
	}

	for _, i := range c.images.rows {
		add("image", i.ProjectID, i.ID, i.Name)
	}
}

func (c *Cloud) storageResources(add addResource) {
	for _, v := range c.cinder.volumes.rows {
		add("volume", v.ProjectID, v.ID, v.Name)
	}
	copiesByKind := map[string][]*Snapshot{"snapshot": c.cinder.snapshots.rows, "backup": c.cinder.backups.rows}
	for kind, copies := range copiesByKind {
		for _, s := range copies {
			add(kind, s.ProjectID, s.ID, s.Name)
		}
	}

	for _, container := range c.containers.rows {
		add("container", container.ProjectID, container.Name, container.Name)
	}
	for _, s := range c.secrets.rows {
		add("secret", s.ProjectID, s.ID, s.Name)
	}
}
