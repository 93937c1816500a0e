// Package contract holds the simulator to the behaviour of the real services. The suite runs against
// the simulator, or with CLEAT_LAB=1 against the test lab. Where the two differ, the simulator is wrong.
package contract

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const unknownID = "00000000-0000-4000-8000-000000000000"

// cloud is the cloud under test, as one member sees it.
type cloud struct {
	t        *testing.T
	auth     gophercloud.AuthOptions
	provider *gophercloud.ProviderClient
	sim      *sim.Cloud // nil in the lab
	publicID string
	// private is the seeded network, which has a router. In the lab, others use it too.
	private network

	keystone, nova, neutron, octavia api
}

// connect logs in as the member demo, to a simulator of the test's own or to the lab.
func connect(t *testing.T) *cloud {
	t.Helper()
	t.Parallel()
	if os.Getenv("CLEAT_LAB") == "1" {
		private := network{
			id: os.Getenv("LAB_NETWORK_ID"), subnetID: os.Getenv("LAB_SUBNET_ID"), routerID: os.Getenv("LAB_ROUTER_ID"),
			name: uniqueName(),
		}
		auth := gophercloud.AuthOptions{
			IdentityEndpoint: os.Getenv("OS_AUTH_URL"), Username: os.Getenv("OS_USERNAME"), Password: os.Getenv("OS_PASSWORD"),
			TenantName: os.Getenv("OS_PROJECT_NAME"), DomainName: os.Getenv("OS_USER_DOMAIN_NAME"),
		}
		return login(&cloud{t: t, private: private, publicID: os.Getenv("LAB_PUBLIC_NETWORK_ID"), auth: auth})
	}

	// Work must last long enough for a busy machine to see it pending; eventually cuts it short.
	simulated := sim.New(sim.Options{Durations: sim.Durations{
		LoadBalancerCreate: time.Hour, LoadBalancerChange: time.Hour, LoadBalancerDelete: time.Hour,
		ServerBoot: time.Hour, ServerDelete: time.Hour,
	}})
	otherProject := simulated.AddProject("other")
	simulated.AddUser(sim.User{Name: "other", Password: "other-secret", ProjectIDs: []string{otherProject.ID}})
	seed := simulated.Seed()
	private := network{id: seed.NetworkID, subnetID: seed.SubnetID, routerID: seed.RouterID, name: uniqueName()}
	auth := gophercloud.AuthOptions{
		IdentityEndpoint: sim.AuthURL(simtest.Serve(t, simulated)), Username: seed.Username, Password: seed.Password,
		TenantName: seed.ProjectName, DomainName: "Default",
	}
	return login(&cloud{t: t, sim: simulated, private: private, publicID: seed.PublicNetworkID, auth: auth})
}

// onWire reports whether the cloud under test is the lab's recent one. The simulator's defaults are those of Zed.
func onWire() bool { return os.Getenv("CLEAT_LAB") == "1" && os.Getenv("LAB_CLOUD") == "wire" }

// byRelease picks what to expect where the two clouds differ.
func byRelease[T any](zed, wire T) T {
	if onWire() {
		return wire
	}
	return zed
}

func login(c *cloud) *cloud {
	c.t.Helper()
	c.provider = must(openstack.AuthenticatedClient(c.t.Context(), c.auth))(c.t)
	c.keystone, c.nova = c.open(openstack.NewIdentityV3), c.open(openstack.NewComputeV2)
	c.neutron, c.octavia = c.open(openstack.NewNetworkV2), c.open(openstack.NewLoadBalancerV2)
	return c
}

type clientMaker func(*gophercloud.ProviderClient, gophercloud.EndpointOpts) (*gophercloud.ServiceClient, error)

func (c *cloud) open(newClient clientMaker) api {
	c.t.Helper()
	client := must(newClient(c.provider, gophercloud.EndpointOpts{Region: "RegionOne"}))(c.t)
	return api{ServiceClient: client, t: c.t}
}

// projectID is that of the member demo.
func (c *cloud) projectID() string {
	c.t.Helper()
	return c.passwordLogin(c.auth.Password, projectScope("demo")).text("token.project.id")
}

// other logs in as a member of another project.
func (c *cloud) other() *cloud {
	c.t.Helper()
	other := *c
	other.auth.Username, other.auth.Password, other.auth.TenantName = "other", "other-secret", "other"
	return login(&other)
}

func (c *cloud) imageID() string {
	c.t.Helper()
	glance := c.open(openstack.NewImageV2).ServiceClient
	pages := must(images.List(glance, images.ListOpts{Name: "tiny"}).AllPages(c.t.Context()))(c.t)
	return must(images.ExtractImages(pages))(c.t)[0].ID
}

// eventually waits for work that the cloud does after answering.
func (c *cloud) eventually(what string, done func() bool) {
	c.t.Helper()
	if c.sim != nil {
		c.sim.Settle()
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for !done() {
		if c.sim != nil || ctx.Err() != nil {
			c.t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// uniqueName keeps one run's resources apart from all else in the lab.
func uniqueName() string { return "contract-" + strings.ToLower(rand.Text()[:10]) }

// must ends the test on an error: must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func same[T any](t *testing.T, what string, have, want T) {
	t.Helper()
	if diff := cmp.Diff(want, have); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
