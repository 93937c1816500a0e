package sim_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const lag = 3 * time.Second

func (c client) setLag(service sim.Service, lag time.Duration) {
	c.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{service: lag} })
}

func (c client) alwaysFault(fault sim.Fault) {
	c.SetHook(func(sim.Request) sim.Fault { return fault })
}

// lists checks whether the answer to a GET mentions an ID.
func (c client) lists(path, id string, want bool) {
	c.t.Helper()
	answer := c.expect(200, "", "GET "+path, "")
	if strings.Contains(answer, id) != want {
		c.t.Errorf("GET %s: mentions %s is %t, want %t: %s", path, id, !want, want, answer)
	}
}

func TestLaggingReadsShowCreatesChangesAndDeletesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{ReadLag: map[sim.Service]time.Duration{sim.Neutron: lag}})
		c.lists("/network/v2.0/networks", c.Seed().NetworkID, true)

		id := c.create(groups, newGroup)
		group := groups + "/" + id
		time.Sleep(time.Second)
		c.expect(200, `"name":"b"`, "PUT "+group, `{"security_group": {"name": "b"}}`)
		time.Sleep(time.Second)
		c.expect(204, "", "DELETE "+group, "")
		c.expect(404, "SecurityGroupNotFound", "GET "+group, "")
		c.lists(groups, id, false)

		time.Sleep(time.Second)
		c.expect(200, `"name":"a"`, "GET "+group, "")
		c.lists(groups, id, true)
		time.Sleep(time.Second)
		c.expect(200, `"name":"b"`, "GET "+group, "")
		c.expect(404, "", "DELETE "+group, "")
		time.Sleep(time.Second)
		c.expect(404, "", "GET "+group, "")
	})
}

func TestLaggingReadsShowWorkEndLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{Durations: sim.Durations{LoadBalancerChange: time.Second}})
		lb := c.activeLoadBalancer(onePool)
		c.setLag(sim.Octavia, lag)

		pool, listener := lbaas+"/pools/"+lb.Pools[0].ID, lbaas+"/listeners/"+lb.Listeners[0].ID
		c.expect(204, "", "DELETE "+listener, "")
		c.expect(200, `"ACTIVE"`, "GET "+listener, "")
		c.expect(409, "immutable", "DELETE "+pool, "")

		time.Sleep(lag)
		c.expect(200, "PENDING_DELETE", "GET "+listener, "")
		c.lists(pool, lb.Listeners[0].ID, true)
		time.Sleep(time.Second)
		c.expect(404, "", "GET "+listener, "")
		c.lists(pool, lb.Listeners[0].ID, false)
	})
}

func TestLagIsOfOneServiceAndCanBeSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{})
		old := c.AddServer(sim.ServerSpec{Name: "old"})
		c.setLag(sim.Nova, lag)
		c.DeleteServer(old.ID)
		added := c.AddServer(sim.ServerSpec{Name: "new"})

		c.expect(200, old.FixedIPs[0], "GET /compute/v2.1/servers/"+old.ID, "")
		c.expect(404, "", "GET /compute/v2.1/servers/"+added.ID, "")
		c.lists("/network/v2.0/ports", added.ID, true)
		simtest.ByHand(t, c.Cloud, sim.Nova, "GET", "/v2.1/servers/"+added.ID, "")

		c.setLag(sim.Nova, 0)
		c.lists("/compute/v2.1/servers", added.ID, true)
		c.lists("/compute/v2.1/servers", old.ID, false)
	})
}

func TestLaggingSwiftShowsTheOldContent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{})
		object := c.newObject("first")
		c.setLag(sim.Swift, lag)
		c.expect(201, "", "PUT "+object, "second")
		c.expect(200, "first", "GET "+object, "")
		time.Sleep(lag)
		c.expect(200, "second", "GET "+object, "")
	})
}

// newObject stores the object box/lock and returns its path.
func (c client) newObject(content string) string {
	container := "/object-store/v1/AUTH_" + c.Seed().ProjectID + "/box"
	c.expect(201, "", "PUT "+container, "")
	c.expect(201, "", "PUT "+container+"/lock", "%s", content)
	return container + "/lock"
}

func TestADenialIsTheServicesOwnAndChangesNothing(t *testing.T) {
	c := newClient(t, sim.Options{})
	server := c.AddServer(sim.ServerSpec{Name: "a"})
	volume := c.AddVolume(sim.Volume{})
	lb := c.activeLoadBalancer(onePool)
	phrases := map[string]string{
		"/compute/v2.1/servers/" + server.ID:                  "itemNotFound",
		"/network/v2.0/ports/" + server.PortIDs[0]:            "PortNotFound",
		lbaas + "/loadbalancers/" + lb.ID:                     "Load Balancer " + lb.ID + " not found",
		"/" + string(sim.Cinder) + "/v3/volumes/" + volume.ID: "Volume " + volume.ID + " could not be found",
		c.newObject("content"):                                "The resource could not be found",
	}
	before := c.Resources("")

	c.alwaysFault(sim.Fault{Deny: true})
	for path, phrase := range phrases {
		c.expect(404, phrase, "GET "+path, "")
		c.expect(404, phrase, "DELETE "+path, "")
	}

	c.expect(404, "PortNotFound", "PUT /network/v2.0/ports/"+server.PortIDs[0], `{"port": {"name": "b"}}`)
	c.expect(404, "itemNotFound", "POST /compute/v2.1/servers/"+server.ID+"/action", `{"os-stop": null}`)
	c.lists("/compute/v2.1/servers", server.ID, false)

	c.Settle()
	same(t, "resources", c.Resources(""), before)
	c.create(groups, newGroup)
	same(t, "groups named a", c.SecurityGroups()[len(c.SecurityGroups())-1].Name, "a")
}

func TestListsLeaveOutWhatAFaultNames(t *testing.T) {
	c := newClient(t, sim.Options{})
	server := c.AddServer(sim.ServerSpec{Name: "a"})
	other := c.AddServer(sim.ServerSpec{Name: "b"})
	volume := c.AddVolume(sim.Volume{})
	c.AttachVolume(server.ID, volume.ID)
	lists := map[string]string{
		"/compute/v2.1/servers/detail":                                  server.ID,
		"/compute/v2.1/servers/" + server.ID + "/os-volume_attachments": volume.ID,
		"/network/v2.0/ports":                                           server.PortIDs[0],
		strings.TrimSuffix(c.newObject(""), "/lock") + "?format=json":   "lock",
	}

	for path, id := range lists {
		c.alwaysFault(sim.Fault{Omit: []string{"another"}})
		c.lists(path, id, true)
		c.alwaysFault(sim.Fault{Omit: []string{id}})
		c.lists(path, id, false)
		c.alwaysFault(sim.Fault{EmptyList: true})
		c.expect(200, "[]", "GET "+path, "")
		c.lists(path, id, false)
	}
	c.lists("/compute/v2.1/servers/"+server.ID, volume.ID, true)

	c.alwaysFault(sim.Fault{Omit: []string{other.ID}})
	c.lists("/compute/v2.1/servers?limit=1", server.ID, true)
}

func TestSwiftMayIgnoreIfNoneMatch(t *testing.T) {
	for ignores, want := range map[bool]int{false: 412, true: 201} {
		c := newClient(t, sim.Options{SwiftIgnoresIfNoneMatch: ignores})
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, sim.BaseURL+c.newObject("first"), nil)
		if err != nil {
			t.Fatal(err)
		}
		request.Header = http.Header{"X-Auth-Token": {c.token}, "If-None-Match": {"*"}}

		response, err := c.RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		same(t, "status", response.StatusCode, want)
	}
}
