package bench

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

// item has those attributes of any resource that the benchmark reads.
type item struct {
	ID, Name, Status string
	Provisioning     string `json:"provisioning_status"`
	Members, Routes  []struct{}
	Pairs            []struct{} `json:"allowed_address_pairs"`
	Owner            string     `json:"device_owner"`
}

// api is one service, reached without cleat's code and without the meter.
type api struct{ *gophercloud.ServiceClient }

// send fills in a JSON body as fmt does. An answer of 404 counts as done.
func (a api) send(method, path, body string, args ...any) (made item) {
	var answer map[string]item
	options := &gophercloud.RequestOpts{
		OkCodes:     []int{http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent, http.StatusNotFound},
		MoreHeaders: map[string]string{"Content-Type": "application/json"},
	}
	if body != "" {
		options.RawBody = strings.NewReader(fmt.Sprintf(body, args...))
	}

	isCreate := method == http.MethodPost && !strings.HasSuffix(path, "/action")
	if method == http.MethodGet || isCreate {
		options.JSONResponse, options.OkCodes = &answer, options.OkCodes[:3]
	}

	//nolint:bodyclose // gophercloud closes it
	rig.Must(a.Request(context.Background(), method, a.ResourceBaseURL()+path, options))
	for _, made = range answer {
		break
	}
	return made
}

// list reads one page, which holds all that the benchmark makes.
func (a api) list(path string) []item {
	var answer struct {
		Projects, Users, Roles, Images, Flavors, Servers, Volumes            []item
		Networks, Subnets, Routers, Ports, FloatingIPs, LoadBalancers, Pools []item
		L7Policies                                                           []item
	}
	url := a.ResourceBaseURL() + path
	rig.Must(a.Get(context.Background(), url, &answer, nil)) //nolint:bodyclose // gophercloud closes it
	return slices.Concat(
		answer.Projects, answer.Users, answer.Roles, answer.Images, answer.Flavors, answer.Servers, answer.Volumes,
		answer.Networks, answer.Subnets, answer.Routers, answer.Ports, answer.FloatingIPs,
		answer.LoadBalancers, answer.Pools, answer.L7Policies,
	)
}

func (a api) named(path, name string) item {
	all := a.list(path)
	if i := slices.IndexFunc(all, func(found item) bool { return found.Name == name }); i >= 0 {
		return all[i]
	}
	return item{}
}

// cloud is a project with a routed network and servers.
type cloud struct {
	name                           string
	nova, neutron, octavia, cinder api
	authURL, projectID             string
	username, password             string
	publicID, subnetID, routerID   string
	servers                        []item
}

const projectName = "bench"

// openCloud returns the lab if CLEAT_LAB is set, and otherwise the simulator.
func openCloud(b *testing.B, servers int) *cloud {
	c := &cloud{name: "lab", authURL: os.Getenv("OS_AUTH_URL"), username: projectName, password: projectName + "-secret"}
	if os.Getenv("CLEAT_LAB") == "" {
		durations := sim.LabDurations()
		durations.OneWorker = true
		simulated := sim.New(sim.Options{Durations: durations, Latency: slowAPI(), NoRequestLog: true})
		seed := simulated.Seed()
		c = &cloud{
			name:      "sim",
			authURL:   sim.AuthURL(simtest.Serve(b, simulated)),
			username:  seed.Username,
			password:  seed.Password,
			projectID: seed.ProjectID,
		}
	} else {
		c.ensureProject()
	}

	provider := c.login(c.username, c.password, gophercloud.AuthScope{ProjectID: c.projectID})
	var anywhere gophercloud.EndpointOpts
	c.nova = api{rig.Must(openstack.NewComputeV2(provider, anywhere))}
	c.neutron = api{rig.Must(openstack.NewNetworkV2(provider, anywhere))}
	c.octavia = api{rig.Must(openstack.NewLoadBalancerV2(provider, anywhere))}
	c.cinder = api{rig.Must(openstack.NewBlockStorageV3(provider, anywhere))}
	glance := api{rig.Must(openstack.NewImageV2(provider, anywhere))}

	networkID := c.ensureNetwork()
	c.ensureServers(b, servers, networkID, glance.named("images", "tiny").ID)
	c.deleteLeftovers(b)
	return c
}

// slowAPI is the latency of the simulator.
func slowAPI() sim.Latency {
	return sim.Latency{Read: 50 * time.Millisecond, Write: 50 * time.Millisecond, PerItem: time.Millisecond}
}

func (c *cloud) login(user, password string, scope gophercloud.AuthScope) *gophercloud.ProviderClient {
	provider := rig.Must(openstack.NewClient(c.authURL))
	provider.HTTPClient.Transport = &http.Transport{DisableKeepAlives: true}
	rig.Check(openstack.Authenticate(context.Background(), provider, gophercloud.AuthOptions{
		IdentityEndpoint: c.authURL,
		Username:         user,
		Password:         password,
		DomainName:       "Default",
		Scope:            &scope,
		AllowReauth:      true,
	}))
	return provider
}

// ensureProject keeps the benchmark's lists apart from those of tests that use the lab.
func (c *cloud) ensureProject() {
	admin := c.login("admin", "admin-secret", gophercloud.AuthScope{ProjectName: "admin", DomainName: "Default"})
	keystone := api{rig.Must(openstack.NewIdentityV3(admin, gophercloud.EndpointOpts{}))}
	c.projectID = keystone.named("projects", projectName).ID
	if c.projectID == "" {
		c.projectID = keystone.send("POST", "projects", `{"project": {"name": %q}}`, projectName).ID
		keystone.send("POST", "users", `{"user": {"name": %q, "password": %q}}`, c.username, c.password)
	}
	userID := keystone.named("users", c.username).ID
	for _, role := range []string{"member", "load-balancer_member"} {
		keystone.send("PUT", "projects/"+c.projectID+"/users/"+userID+"/roles/"+keystone.named("roles", role).ID, "")
	}
}

func (c *cloud) ensureNetwork() (id string) {
	c.publicID, id = c.neutron.named("networks", "public").ID, c.neutron.named("networks", projectName).ID
	if id != "" {
		c.subnetID, c.routerID = c.neutron.named("subnets", projectName).ID, c.neutron.named("routers", projectName).ID
		return id
	}
	id = c.neutron.send("POST", "networks", `{"network": {"name": %q}}`, projectName).ID
	c.subnetID = c.neutron.send("POST", "subnets",
		`{"subnet": {"name": %q, "network_id": %q, "cidr": "10.64.0.0/22", "ip_version": 4}}`, projectName, id).ID
	c.routerID = c.neutron.send("POST", "routers",
		`{"router": {"name": %q, "external_gateway_info": {"network_id": %q}}}`, projectName, c.publicID).ID
	c.neutron.send("PUT", "routers/"+c.routerID+"/add_router_interface", `{"subnet_id": %q}`, c.subnetID)
	return id
}

// ensureServers leaves them in the lab for the next run, since booting them takes minutes.
func (c *cloud) ensureServers(b *testing.B, count int, networkID, imageID string) {
	const atOnce = 20
	flavorID := c.nova.named("flavors", "m1.tiny").ID
	poll(b, "the servers to run", func() bool {
		c.servers = c.nova.list("servers/detail")
		starting := 0
		for _, server := range c.servers {
			switch server.Status {
			case "ACTIVE":
				continue
			case "ERROR":
				b.Fatalf("server %s of the project %s is in ERROR: delete it", server.ID, projectName)
			case "SHUTOFF":
				c.nova.send("POST", "servers/"+server.ID+"/action", `{"os-start": null}`)
			}
			starting++
		}

		for i := 0; i < count && starting < atOnce; i++ {
			name := fmt.Sprintf("node-%03d", i)
			if !slices.ContainsFunc(c.servers, func(s item) bool { return s.Name == name }) {
				const boot = `{"server": {"name": %q, "imageRef": %q, "flavorRef": %q, "availability_zone": "az1",
					"networks": [{"uuid": %q}]}}`
				c.nova.send("POST", "servers", boot, name, imageID, flavorID, networkID)
				starting++
			}
		}
		return starting == 0
	})
	slices.SortFunc(c.servers, func(a, b item) int { return strings.Compare(a.Name, b.Name) })
}

// config is a cloud.conf that suits both programs. It ends in [LoadBalancer].
func (c *cloud) config() string {
	const format = `[Global]
auth-url=%s
username=%s
password=%s
tenant-id=%s
domain-name=Default
region=RegionOne
[Metadata]
search-order=configDrive
[LoadBalancer]
subnet-id=%s
floating-network-id=%s
`
	return fmt.Sprintf(format, c.authURL, c.username, c.password, c.projectID, c.subnetID, c.publicID)
}

// pairedPorts are the servers' ports that have an allowed address pair.
func (c *cloud) pairedPorts() []item {
	return slices.DeleteFunc(c.neutron.list("ports"), func(p item) bool {
		return len(p.Pairs) == 0 || p.Owner != "compute:az1"
	})
}

// deleteLeftovers removes all that a program may have made.
func (c *cloud) deleteLeftovers(b *testing.B) {
	for _, ip := range c.neutron.list("floatingips") {
		c.neutron.send("DELETE", "floatingips/"+ip.ID, "")
	}
	c.neutron.send("PUT", "routers/"+c.routerID, `{"router": {"routes": []}}`)
	for _, port := range c.pairedPorts() {
		c.neutron.send("PUT", "ports/"+port.ID, `{"port": {"allowed_address_pairs": []}}`)
	}

	poll(b, "the load balancers and volumes to go", func() bool {
		loadBalancers, volumes := c.octavia.list("lbaas/loadbalancers"), c.cinder.list("volumes/detail")
		for _, loadBalancer := range loadBalancers {
			if !strings.HasPrefix(loadBalancer.Provisioning, "PENDING_") {
				c.octavia.send("DELETE", "lbaas/loadbalancers/"+loadBalancer.ID+"?cascade=true", "")
			}
		}
		for _, volume := range volumes {
			if volume.Status == "available" {
				c.cinder.send("DELETE", "volumes/"+volume.ID, "")
			}
		}
		return len(loadBalancers)+len(volumes) == 0
	})
}

// waitTimeout bounds every wait.
const waitTimeout = 20 * time.Minute

// poll asks a cloud until done, seldom enough not to slow it.
func poll(b *testing.B, what string, done func() bool) {
	b.Helper()
	// Not b.Context, which has ended when a clean-up function polls.
	ctx := context.Background()
	err := wait.PollUntilContextTimeout(ctx, 3*time.Second, waitTimeout, true, func(context.Context) (bool, error) {
		return done(), nil
	})
	if err != nil {
		b.Fatalf("waited %s for %s", waitTimeout, what)
	}
}
