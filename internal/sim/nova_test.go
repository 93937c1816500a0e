package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cleat/internal/sim"
)

// serverNames follows the links from a first request.
func (c client) serverNames(query string) []string {
	var names []string
	for path := "/compute/v2.1/servers?" + query; path != ""; {
		page := decode[struct {
			Servers []struct{ Name string }
			Links   []struct{ Href string } `json:"servers_links"`
		}](c.t, c.expect(200, "", "GET "+path, ""))
		for _, server := range page.Servers {
			names = append(names, server.Name)
		}
		path = ""
		if len(page.Links) > 0 {
			path = strings.TrimPrefix(page.Links[0].Href, sim.BaseURL)
		}
	}
	return names
}

func TestListsCanIgnoreFiltersAndShuffleYetPageCompletely(t *testing.T) {
	c := newClient(t, sim.Options{})
	var all []string
	for i := range 9 {
		all = append(all, c.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", i)}).Name)
	}
	c.AddServer(sim.ServerSpec{Name: "node-foreign", ProjectID: c.AddProject("other").ID})
	same(t, "filtered", c.serverNames("name=node-[12]"), []string{"node-2", "node-1"})

	c.Configure(func(o *sim.Options) { o.IgnoreFilters, o.Shuffle = true, true })
	if a, b := c.serverNames(""), c.serverNames(""); slices.Equal(a, b) {
		t.Errorf("two shuffled lists are both %v", a)
	}

	for _, size := range []int{1, 2, 3, 9, 10} {
		c.Configure(func(o *sim.Options) { o.PageSize = size })
		same(t, fmt.Sprint("all pages of ", size), slices.Sorted(slices.Values(c.serverNames("name=node-1"))), all)
	}
}

func TestOnlyNeutronKnowsOfATrunksSubports(t *testing.T) {
	c := newClient(t, sim.Options{})
	network := c.AddNetwork(sim.NetworkSpec{Name: "storage"})
	storage := c.AddSubnet(sim.SubnetSpec{NetworkID: network.ID, CIDR: "10.5.0.0/24"})
	server := c.AddServer(sim.ServerSpec{
		Name:  "a",
		Ports: []sim.PortSpec{{SubPorts: []sim.PortSpec{{NetworkID: storage.NetworkID}}}},
	})
	sub := c.Port(c.Port(server.PortIDs[0]).TrunkDetails.SubPorts[0].PortID)
	same(t, "subport", []string{sub.DeviceOwner, sub.FixedIPs[0].IPAddress}, []string{"trunk:subport", "10.5.0.2"})
	c.expect(200, sub.ID, "GET /network/v2.0/ports?device_id="+server.ID, "")
	answer := c.expect(200, "10.0.0.2", "GET /compute/v2.1/servers/"+server.ID, "")
	if strings.Contains(answer, "storage") {
		t.Errorf("Nova knows of the subport: %s", answer)
	}
	c.AttachPort(server.ID, sim.PortSpec{FixedIPs: []sim.FixedIP{{SubnetID: storage.ID}}})
	same(t, "addresses", c.Servers()[0].FixedIPs, []string{"10.0.0.2", "10.5.0.3"})
}

func TestAServerStopsAndGoes(t *testing.T) {
	c := newClient(t, sim.Options{})
	server := c.AddServer(sim.ServerSpec{Name: "a"})
	c.AddFloatingIP(sim.FloatingIPSpec{PortID: server.PortIDs[0]})
	get := "GET /compute/v2.1/servers/" + server.ID
	c.SetServerStatus(server.ID, "SHUTOFF")
	c.expect(200, `"OS-EXT-STS:vm_state":"stopped"`, get, "")
	same(t, "port status", c.Port(server.PortIDs[0]).Status, "DOWN")
	c.SetServerStatus(server.ID, "SHELVED_OFFLOADED")
	c.expect(200, `"OS-EXT-AZ:availability_zone":""`, get, "")
	c.DeleteFlavor(server.Flavor.ID)
	c.expect(404, "", "GET /compute/v2.1/flavors/"+server.Flavor.ID, "")

	c.DeleteServer(server.ID)
	c.expect(404, "itemNotFound", get, "")
	c.expect(200, `"ports":[]`, "GET /network/v2.0/ports?device_id="+server.ID, "")
	same(t, "port of the floating IP", c.FloatingIPs()[0].PortID, "")
}
