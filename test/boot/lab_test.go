//go:build e2e

package boot

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"golang.org/x/sys/unix"
)

// labPorts are those of the lab's services, as test/lab/openstack.md lists them.
var labPorts = []uint16{5000, 8774, 8776, 8786, 9001, 9292, 9311, 9696, 9876, 18080}

// project is an empty project in the lab's OpenStack, with a user of its own.
type project struct {
	id     string
	openrc []string
	// The clients are the administrator's, since Nova shows user-data to nobody else.
	nova, neutron, octavia *gophercloud.ServiceClient
}

// dialLab connects from within the lab's network namespace.
func dialLab(ctx context.Context, lab *os.File, address string) (net.Conn, error) {
	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer own.Close()

	if err := unix.Setns(int(lab.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, err
	}
	defer func() {
		// The thread must live on: a guest is killed when the thread that started it ends.
		if err := unix.Setns(int(own.Fd()), unix.CLONE_NEWNET); err == nil {
			runtime.UnlockOSThread()
		}
	}()
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// publishLab offers the lab's services, which listen on its loopback address, at the guests' gateway.
func publishLab(t *testing.T) (authURL string) {
	namespace, err := os.Open("/run/netns/" + setting(t, "LAB_NETNS"))
	must(t, err)
	t.Cleanup(func() { namespace.Close() })
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		return dialLab(ctx, namespace, address)
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: dial}

	for _, port := range labPorts {
		serve(t, netip.AddrPortFrom(gateway, port), &httputil.ReverseProxy{
			Transport: transport, ModifyResponse: pointLinksAtGateway,
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(&url.URL{Scheme: "http", Host: "127.0.0.1:" + strconv.Itoa(int(port))})
				r.Out.Host = r.In.Host
				r.Out.Header.Del("Accept-Encoding")
			},
		})
	}
	return "http://" + gateway.String() + ":5000/v3"
}

func pointLinksAtGateway(response *http.Response) error {
	if response.Request.Method == http.MethodHead {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	body = bytes.ReplaceAll(body, []byte("http://127.0.0.1:"), []byte("http://"+gateway.String()+":"))
	response.Body = io.NopCloser(bytes.NewReader(body))
	response.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return err
}

func newProject(t *testing.T) *project {
	ctx := context.Background()
	authURL := publishLab(t)
	name := "boot-" + strings.ToLower(rand.Text()[:8])
	admin, err := openstack.AuthenticatedClient(ctx, gophercloud.AuthOptions{
		IdentityEndpoint: authURL,
		Username:         "admin",
		Password:         "admin-secret",
		DomainName:       "Default",
		TenantName:       "admin",
		AllowReauth:      true,
	})
	must(t, err)

	type opener func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)
	client := func(open opener) *gophercloud.ServiceClient {
		service, err := open(admin, gophercloud.EndpointOpts{})
		must(t, err)
		return service
	}

	keystone, password := client(openstack.NewIdentityV3), rand.Text()
	made, err := projects.Create(ctx, keystone, projects.CreateOpts{Name: name}).Extract()
	must(t, err)
	t.Cleanup(func() { must(t, projects.Delete(ctx, keystone, made.ID).ExtractErr()) })
	user, err := users.Create(ctx, keystone, users.CreateOpts{Name: name, Password: password}).Extract()
	must(t, err)
	t.Cleanup(func() { must(t, users.Delete(ctx, keystone, user.ID).ExtractErr()) })
	for _, name := range []string{"member", "load-balancer_member"} {
		role := list(t, roles.List(keystone, roles.ListOpts{Name: name}), roles.ExtractRoles)[0]
		must(t, roles.Assign(ctx, keystone, role.ID, roles.AssignOpts{UserID: user.ID, ProjectID: made.ID}).ExtractErr())
	}

	p := &project{
		id:      made.ID,
		nova:    client(openstack.NewComputeV2),
		neutron: client(openstack.NewNetworkV2),
		octavia: client(openstack.NewLoadBalancerV2),
		openrc: []string{
			"OS_AUTH_URL=" + authURL,
			"OS_USERNAME=" + name,
			"OS_PASSWORD=" + password,
			"OS_USER_DOMAIN_NAME=Default",
			"OS_PROJECT_ID=" + made.ID,
		},
	}
	p.nova.Microversion = "2.3" // the first with user-data
	return p
}

func list[T any](t *testing.T, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) []T {
	t.Helper()
	pages, err := pager.AllPages(context.Background())
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) { // the list's owner has just been deleted
		return nil
	}
	must(t, err)
	items, err := extract(pages)
	must(t, err)
	return items
}
