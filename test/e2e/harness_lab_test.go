//go:build e2e

// Package e2e runs the real cleat binary against the lab's OpenStack and a real Kubernetes API
// server. Start it with `make e2e`; docs/testing.md says how to add a test.
//
// The files named harness_* hold what tests share. Several runs may use the lab at once, so
// everything gets a unique name and is removed afterwards.
package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"cleat/internal/localkube/kubetest"
)

const (
	labFlavor = "m1.tiny"
	labZone   = "az2"
)

// lab is one test's view of the real OpenStack, as the member demo. It uses gophercloud and none of
// cleat's code, so that a mistake in cleat's client cannot hide in the checks too.
type lab struct {
	t *testing.T
	// name is unique to the test. It is the cluster's name and the controller's user agent too.
	name string

	provider                                  *gophercloud.ProviderClient
	keystone, glance, nova, neutron, octavia  *gophercloud.ServiceClient
	projectID, publicNetworkID                string
	networkID, subnetID, routerID, configText string
}

func newLab(t *testing.T) *lab {
	t.Helper()
	l := &lab{
		t: t, name: "e2e-" + strings.ToLower(rand.Text()[:8]),
		projectID: labEnv(t, "LAB_PROJECT_ID"), publicNetworkID: labEnv(t, "LAB_PUBLIC_NETWORK_ID"),
		networkID: labEnv(t, "LAB_NETWORK_ID"), subnetID: labEnv(t, "LAB_SUBNET_ID"), routerID: labEnv(t, "LAB_ROUTER_ID"),
		configText: string(must(os.ReadFile(labEnv(t, "LAB_CLOUD_CONF")))(t)),
	}
	l.provider = must(openstack.AuthenticatedClient(t.Context(), gophercloud.AuthOptions{
		IdentityEndpoint: labEnv(t, "OS_AUTH_URL"), Username: labEnv(t, "OS_USERNAME"), Password: labEnv(t, "OS_PASSWORD"),
		DomainName: labEnv(t, "OS_USER_DOMAIN_NAME"), Scope: &gophercloud.AuthScope{ProjectID: l.projectID},
		AllowReauth: true,
	}))(t)
	var anywhere gophercloud.EndpointOpts
	l.keystone = must(openstack.NewIdentityV3(l.provider, anywhere))(t)
	l.glance = must(openstack.NewImageV2(l.provider, anywhere))(t)
	l.nova = must(openstack.NewComputeV2(l.provider, anywhere))(t)
	l.neutron = must(openstack.NewNetworkV2(l.provider, anywhere))(t)
	l.octavia = must(openstack.NewLoadBalancerV2(l.provider, anywhere))(t)
	t.Cleanup(l.sweep) // runs last, when the controller has stopped and no server uses a security group
	return l
}

// labEnv reads a variable that `make e2e` sets.
func labEnv(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run these tests with `make e2e`", name)
	}
	return value
}

// must(f())(t) is f's result, or fails the test with f's error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// listAll reads every page of a list. It also works in a clean-up function.
func listAll[T any](t *testing.T, pager pagination.Pager, extract func(pagination.Page) ([]T, error)) []T {
	t.Helper()
	return must(extract(must(pager.AllPages(context.WithoutCancel(t.Context())))(t)))(t)
}

// removeLater calls remove when the test ends, until it works or finds nothing to remove.
func (l *lab) removeLater(what string, remove func(context.Context) error) {
	l.t.Cleanup(func() { l.remove(what, remove) })
}

func (l *lab) remove(what string, remove func(context.Context) error) {
	l.t.Helper()
	eventually(l.t, "the removal of "+what, func(ctx context.Context) error {
		if err := remove(ctx); !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
			return err
		}
		return nil
	})
}

// server is a Nova server that runs, with its one port.
type server struct {
	id, name, portID, address string
}

// bootServers boots one server for each name on the lab's private network, and waits for them all.
// The test's unique name is appended to each.
func (l *lab) bootServers(names ...string) []server {
	l.t.Helper()
	return l.bootServersIn(labZone, names...)
}

func (l *lab) bootServersIn(zone string, names ...string) []server {
	t := l.t
	t.Helper()
	options := servers.CreateOpts{
		ImageRef:         listAll(t, images.List(l.glance, images.ListOpts{Name: "tiny"}), images.ExtractImages)[0].ID,
		AvailabilityZone: zone, Networks: []servers.Network{{UUID: l.networkID}},
	}
	for _, flavor := range listAll(t, flavors.ListDetail(l.nova, nil), flavors.ExtractFlavors) {
		if flavor.Name == labFlavor {
			options.FlavorRef = flavor.ID
		}
	}
	booted := make([]server, len(names))
	for i, name := range names {
		options.Name = name + "-" + l.name
		id := must(servers.Create(t.Context(), l.nova, options, nil).Extract())(t).ID
		l.removeLater("server "+id, func(ctx context.Context) error { return servers.Delete(ctx, l.nova, id).ExtractErr() })
		booted[i] = server{id: id, name: options.Name}
	}
	for i, s := range booted {
		l.awaitServer(s.id, "ACTIVE")
		port := listAll(t, ports.List(l.neutron, ports.ListOpts{DeviceID: s.id}), ports.ExtractPorts)[0]
		booted[i].portID, booted[i].address = port.ID, port.FixedIPs[0].IPAddress
	}
	return booted
}

func (l *lab) awaitServer(id, status string) {
	l.t.Helper()
	eventually(l.t, "server "+id+" to be "+status, func(ctx context.Context) error {
		found, err := servers.Get(ctx, l.nova, id).Extract()
		if err == nil && found.Status != status {
			return fmt.Errorf("it is %s %s", found.Status, found.Fault.Message)
		}
		return err
	})
}

// requests returns the lines of the services' access logs that this test's controller or driver caused.
func (l *lab) requests() []string {
	l.t.Helper()
	return l.accessLog(" " + l.cleatAgent())
}

// accessLog returns the lines of all services' access logs that hold a text. A line has the form
// "time method path status ms user user-agent".
func (l *lab) accessLog(text string) []string {
	l.t.Helper()
	var lines []string
	for _, file := range must(filepath.Glob(filepath.Join(labEnv(l.t, "LAB_ACCESS_LOGS"), "*.log")))(l.t) {
		for line := range strings.Lines(string(must(os.ReadFile(file))(l.t))) {
			if strings.Contains(line, text) {
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	}
	return lines
}

// eventually is kubetest.Eventually with a pause after each failure, to spare the lab's slow services.
func eventually(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	kubetest.Eventually(t, what, func(ctx context.Context) error {
		err := check(ctx)
		if err != nil {
			time.Sleep(time.Second)
		}
		return err
	})
}
