//go:build e2e

package boot

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/containers"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/objects"
	"github.com/gophercloud/gophercloud/v2/pagination"
)

// The project's images in Glance. They hold nothing: the name tells the hypervisor how to run a server.
const (
	stockImage    = "stock"    // contained, without Kubernetes
	preparedImage = "prepared" // contained, with Kubernetes and the container images
	virtualImage  = "virtual"  // the prepared disk, in a virtual machine
)

// project is a new project in the lab's OpenStack, with a user of its own.
type project struct {
	id     string
	openrc []string
	images map[string]string // names by ID
	// nova is the administrator's, since Nova shows user-data to nobody else. The others are the user's.
	nova, neutron, cinder, octavia, swift *gophercloud.ServiceClient
}

type opener func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)

// logIn returns a function that makes the login's clients.
func logIn(t *testing.T, login gophercloud.AuthOptions) func(opener) *gophercloud.ServiceClient {
	login.DomainName, login.AllowReauth = "Default", true
	provider, err := openstack.AuthenticatedClient(context.Background(), login)
	must(t, err)
	return func(open opener) *gophercloud.ServiceClient {
		service, err := open(provider, gophercloud.EndpointOpts{})
		must(t, err)
		return service
	}
}

func newProject(t *testing.T, authURL string) *project {
	name, password := "boot-"+strings.ToLower(rand.Text()[:8]), rand.Text()
	asAdmin := logIn(t, gophercloud.AuthOptions{
		IdentityEndpoint: authURL, Username: "admin", Password: "admin-secret", TenantName: "admin",
	})
	id := createProjectAndUser(t, asAdmin(openstack.NewIdentityV3), name, password)
	asUser := logIn(t, gophercloud.AuthOptions{
		IdentityEndpoint: authURL, Username: name, Password: password, TenantName: name,
	})

	p := &project{
		id:      id,
		images:  createImages(t, asUser(openstack.NewImageV2)),
		nova:    asAdmin(openstack.NewComputeV2),
		neutron: asUser(openstack.NewNetworkV2),
		cinder:  asUser(openstack.NewBlockStorageV3),
		octavia: asUser(openstack.NewLoadBalancerV2),
		swift:   asUser(openstack.NewObjectStorageV1),
		openrc: []string{
			"OS_AUTH_URL=" + authURL,
			"OS_USERNAME=" + name,
			"OS_PASSWORD=" + password,
			"OS_USER_DOMAIN_NAME=Default",
			"OS_PROJECT_ID=" + id,
		},
	}
	p.nova.Microversion = "2.3" // the first with user-data
	t.Cleanup(func() { p.emptySwift(t) })
	return p
}

// createProjectAndUser returns the project's ID.
func createProjectAndUser(t *testing.T, keystone *gophercloud.ServiceClient, name, password string) string {
	ctx := context.Background()
	made, err := projects.Create(ctx, keystone, projects.CreateOpts{Name: name}).Extract()
	must(t, err)
	t.Cleanup(func() { must(t, projects.Delete(ctx, keystone, made.ID).ExtractErr()) })

	user, err := users.Create(ctx, keystone, users.CreateOpts{Name: name, Password: password}).Extract()
	must(t, err)
	t.Cleanup(func() { must(t, users.Delete(ctx, keystone, user.ID).ExtractErr()) })

	member := list(t, roles.List(keystone, roles.ListOpts{Name: "member"}), roles.ExtractRoles)[0]
	must(t, roles.Assign(ctx, keystone, member.ID, roles.AssignOpts{UserID: user.ID, ProjectID: made.ID}).ExtractErr())
	return made.ID
}

func createImages(t *testing.T, glance *gophercloud.ServiceClient) map[string]string {
	ctx, names := context.Background(), map[string]string{}
	for _, name := range []string{stockImage, preparedImage, virtualImage} {
		image, err := images.Create(ctx, glance, images.CreateOpts{
			Name: name, DiskFormat: "raw", ContainerFormat: "bare",
		}).Extract()
		must(t, err)
		t.Cleanup(func() { must(t, images.Delete(ctx, glance, image.ID).ExtractErr()) })
		must(t, imagedata.Upload(ctx, glance, image.ID, strings.NewReader(strings.Repeat("\x00", 1024))).ExtractErr())
		names[image.ID] = name
	}
	return names
}

func (p *project) containers(t *testing.T) []string {
	return list(t, containers.List(p.swift, nil), containers.ExtractNames)
}

func (p *project) objects(t *testing.T, container string) []string {
	return list(t, objects.List(p.swift, container, nil), objects.ExtractNames)
}

// emptySwift removes the backups, which outlive their cluster.
func (p *project) emptySwift(t *testing.T) {
	ctx := context.Background()
	for _, container := range p.containers(t) {
		for _, object := range p.objects(t, container) {
			must(t, objects.Delete(ctx, p.swift, container, object, nil).Err)
		}
		must(t, containers.Delete(ctx, p.swift, container).Err)
	}
}

func listAll[T any](pager pagination.Pager, extract func(pagination.Page) ([]T, error)) ([]T, error) {
	pages, err := pager.AllPages(context.Background())
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) { // the list's owner has just been deleted
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return extract(pages)
}

func list[T any](t *testing.T, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) []T {
	t.Helper()
	items, err := listAll(pager, extract)
	must(t, err)
	return items
}
