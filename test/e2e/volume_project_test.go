//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
)

// administrator logs in as the lab's administrator.
func (l *lab) administrator() *gophercloud.ProviderClient {
	l.t.Helper()
	return must(openstack.AuthenticatedClient(l.t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: labEnv(l.t, "OS_AUTH_URL"), Username: "admin", Password: "admin-secret",
		DomainName: labEnv(l.t, "OS_USER_DOMAIN_NAME"), TenantName: "admin",
	}))(l.t)
}

func (l *lab) assignRoles(keystone *gophercloud.ServiceClient, userID, projectID string, names ...string) {
	t := l.t
	t.Helper()
	options := roles.AssignOpts{UserID: userID, ProjectID: projectID}
	for _, name := range names {
		role := listAll(t, roles.List(keystone, roles.ListOpts{Name: name}), roles.ExtractRoles)[0]
		if err := roles.Assign(t.Context(), keystone, role.ID, options).ExtractErr(); err != nil {
			t.Fatal(err)
		}
	}
}

// inOwnProject returns the view of a new project with a network, where no other test's volumes and quotas interfere.
func (l *lab) inOwnProject() *lab {
	t := l.t
	t.Helper()
	var anywhere gophercloud.EndpointOpts
	keystone := must(openstack.NewIdentityV3(l.administrator(), anywhere))(t)
	own := &lab{t: t, name: l.name, glance: l.glance}
	own.projectID = must(projects.Create(t.Context(), keystone, projects.CreateOpts{Name: l.name}).Extract())(t).ID
	l.removeLater("project "+own.projectID, func(ctx context.Context) error {
		disks := filepath.Join(cmp.Or(os.Getenv("LAB_DIR"), "/var/tmp/lab"), "disks", own.projectID)
		removeErr := os.RemoveAll(disks)
		deleteErr := projects.Delete(ctx, keystone, own.projectID).ExtractErr()
		return cmp.Or(removeErr, deleteErr)
	})

	// Deleting a project revokes tokens of its users, so it has a user that no other test needs.
	user := must(users.Create(t.Context(), keystone, users.CreateOpts{Name: l.name, Password: l.name}).Extract())(t)
	l.removeLater("user "+user.ID, func(ctx context.Context) error {
		return users.Delete(ctx, keystone, user.ID).ExtractErr()
	})
	l.assignRoles(keystone, user.ID, own.projectID, "member", "load-balancer_member")

	authURL := labEnv(t, "OS_AUTH_URL")
	own.configText = l.configWith("auth-url="+authURL, "user-id="+user.ID, "password="+l.name, "tenant-id="+own.projectID)
	own.provider = must(openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: authURL, UserID: user.ID, Password: l.name,
		Scope: &gophercloud.AuthScope{ProjectID: own.projectID}, AllowReauth: true,
	}))(t)
	own.keystone = must(openstack.NewIdentityV3(own.provider, anywhere))(t)
	own.nova = must(openstack.NewComputeV2(own.provider, anywhere))(t)
	own.neutron = must(openstack.NewNetworkV2(own.provider, anywhere))(t)

	own.networkID = must(networks.Create(t.Context(), own.neutron, networks.CreateOpts{Name: l.name}).Extract())(t).ID
	l.removeLater("network "+own.networkID, func(ctx context.Context) error {
		return networks.Delete(ctx, own.neutron, own.networkID).ExtractErr()
	})
	options := subnets.CreateOpts{NetworkID: own.networkID, CIDR: "10.9.0.0/24", IPVersion: gophercloud.IPv4}
	must(subnets.Create(t.Context(), own.neutron, options).Extract())(t)
	return own
}
