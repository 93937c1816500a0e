package contract

import (
	"net/url"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
)

func (c *cloud) boot(name, networkID string) string {
	c.t.Helper()
	id := must(servers.Create(c.t.Context(), c.nova.ServiceClient, servers.CreateOpts{
		Name: name, ImageRef: c.imageID(), FlavorRef: "1", AvailabilityZone: "az2",
		Networks: []servers.Network{{UUID: networkID}}, Metadata: map[string]string{"role": "test"},
	}, nil).Extract())(c.t).ID
	c.t.Cleanup(func() {
		c.nova.delete("servers/" + id).is(204)
		c.awaitGone(id)
	})
	return id
}

func (c *cloud) awaitGone(serverID string) {
	c.t.Helper()
	c.eventually("the server to go", func() bool { return c.nova.get("servers/"+serverID).status == 404 })
	c.neutron.get("ports?device_id="+serverID).has("ports", "[]")
}

func TestFlavorsZonesAndMicroversions(t *testing.T) {
	c := connect(t)
	small := must(flavors.Get(t.Context(), c.nova.ServiceClient, "2").Extract())(t)
	same(t, "flavor", *small, flavors.Flavor{
		ID: "2", Name: "m1.small", VCPUs: 1, RAM: 2048, Disk: 20, RxTxFactor: 1, IsPublic: true,
	})
	c.nova.get("flavors/nope").is(404, "Flavor nope could not be found.")
	c.nova.get("flavors/detail?limit=2&marker=1").has("flavors.*.id", `["2", "3"]`).has("flavors_links.*.rel", `["next"]`)
	c.nova.get("os-availability-zone").
		is(200, "az1", "az2", "az3").has("availabilityZoneInfo.0.zoneState.available", "true")
	c.nova.with("OpenStack-API-Version", "compute 2.999").get("flavors").
		is(406, "Version 2.999 is not supported by the API. Minimum is 2.1 and maximum is "+byRelease("2.93.", "2.100."))
	c.nova.get(strings.Repeat("0", 32)+"/flavors").is(400, "Malformed request URL")
}

func TestServers(t *testing.T) {
	c := connect(t)
	net, name := c.private, uniqueName()
	older, newer := c.boot(name+"-1", net.id), c.boot(name+"-10.Example_Org", net.id)
	for _, id := range []string{older, newer} {
		c.eventually("the server to run", func() bool { return c.nova.get("servers/"+id).at("server.status") == "ACTIVE" })
	}
	checkServerLists(c, name, older, newer)

	server := must(servers.Get(t.Context(), c.nova.ServiceClient, older).Extract())(t)
	same(t, "server",
		[]any{server.AvailabilityZone, server.Flavor["id"], server.Metadata["role"], server.VmState, int(server.PowerState)},
		[]any{"az2", "1", "test", "active", 1})
	c.nova.with("OpenStack-API-Version", "compute 2.90").get("servers/"+newer).
		has("server.flavor.original_name", `"m1.tiny"`).
		has("server.OS-EXT-SRV-ATTR:hostname", `"%s-10-example-org"`, name)
	c.other().nova.get("servers/" + older).is(404)

	port := c.neutron.get("ports?device_id="+older).
		has("ports.*.device_owner", `["compute:az2"]`).has("ports.*.status", `["ACTIVE"]`)
	floating := c.floatingIP(port.text("ports.0.id"))
	const addresses = "server.addresses.private"
	c.eventually("Nova to show the floating IP", func() bool {
		return c.nova.get("servers/"+older).at(addresses+".1.addr") == floating.FloatingIP
	})
	c.nova.get("servers/"+older).
		has(addresses+".0.OS-EXT-IPS:type", `"fixed"`).has(addresses+".1.OS-EXT-IPS:type", `"floating"`).
		has(addresses+".0.addr", "%q", port.text("ports.0.fixed_ips.0.ip_address"))
}

func checkServerLists(c *cloud, name, older, newer string) {
	named := func(pattern string) answer { return c.nova.get("servers/detail?name=" + url.QueryEscape(pattern)) }
	named(strings.ToUpper(name)+"-1").has("servers.*.id", "[%q, %q]", newer, older)
	named("^"+name+".1$").has("servers.*.id", "[%q]", older)
	named("(").is(400)
	c.nova.get("servers/detail?colour=red&fields=name&name="+name+"&marker="+newer).has("servers.*.id", "[%q]", older)
	c.nova.get("servers/detail?marker="+unknownID).is(400, "marker ["+unknownID+"] not found")
	c.nova.get("servers?limit=2&name="+name).has("servers_links.*.rel", `["next"]`)
	c.other().nova.get("servers/detail?name="+name).has("", `{"servers": []}`)

	pages := must(servers.List(c.nova.ServiceClient, servers.ListOpts{Name: name, Limit: 1}).AllPages(c.t.Context()))(c.t)
	same(c.t, "servers on all pages", len(must(servers.ExtractServers(pages))(c.t)), 2)
}
