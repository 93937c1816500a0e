package sim_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
)

const (
	nova       = "/compute/v2.1"
	bootOnPort = `{"server": {"name": "a", "flavorRef": "2", "imageRef": %q, "networks": [{"port": %q}],
		"user_data": "/wA="}}`
)

func (c client) bootOnVolume(port string) string {
	const boot = `{"server": {"name": "a", "flavorRef": "2", "networks": [{"port": %q}],
		"block_device_mapping_v2": [{"uuid": %q, "source_type": "image", "destination_type": "volume",
			"boot_index": 0, "volume_size": 10, "delete_on_termination": true}]}}`
	return c.create(nova+"/servers", boot, port, c.Seed().UbuntuImageID)
}

func TestARepeatedBootIsAcceptedAndFails(t *testing.T) {
	c := newClient(t, sim.Options{Durations: sim.Durations{ServerBoot: time.Hour}})
	port := c.AddPort(sim.PortSpec{}).ID
	c.expect(202, "", "POST "+nova+"/servers", bootOnPort, c.Seed().ImageID, port)
	c.create(nova+"/servers", bootOnPort, c.Seed().ImageID, port)
	servers := c.Servers()
	same(t, "outcome", []string{servers[0].Status, servers[1].Status, c.Port(port).DeviceID},
		[]string{"ACTIVE", "ERROR", servers[0].ID})
	same(t, "user-data", servers[0].UserData, []byte{0xff, 0})
}

func TestAFailedBootGivesItsCauseAndLeavesNothing(t *testing.T) {
	c := newClient(t, sim.Options{
		Cinder: sim.CinderOptions{Quotas: map[string]int{"gigabytes": 9}},
		Nova:   sim.NovaOptions{SoftDelete: true},
	})
	port := c.AddPort(sim.PortSpec{}).ID
	before := c.Resources("")
	c.FailNextBoot("Out of luck.")
	for _, fault := range []string{"Out of luck.", "aborted: VolumeSizeExceedsAvailableQuota"} {
		server := nova + "/servers/" + c.bootOnVolume(port)
		c.expect(200, fault, "GET "+server, "")
		same(t, "the port's device", c.Port(port).DeviceID, "")
		c.expect(204, "", "DELETE "+server, "")
		c.Settle()
	}

	same(t, "the project, since what never ran is not soft-deleted", c.Resources(""), before)
	c.expect(400, "Flavor's memory is too small",
		"POST "+nova+"/servers",
		`{"server": {"name": "a", "flavorRef": "1", "imageRef": %q}}`, c.Seed().UbuntuImageID)

	for phrase, image := range map[string]sim.Image{
		"is not active":                 {Status: "queued"},
		"smaller than the minimum size": {MinDisk: 21},
		"Can not find requested image":  {ProjectID: c.AddProject("other").ID},
	} {
		imageID := c.AddImage(image).ID
		c.expect(400, phrase, "POST "+nova+"/servers", bootOnPort, imageID, port)
	}
}

func TestASoftDeletedServerKeepsItsPortAndVolumeUntilForced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{Nova: sim.NovaOptions{SoftDelete: true}})
		port := c.AddPort(sim.PortSpec{}).ID
		before := c.Resources("")
		id := c.bootOnVolume(port)
		server := nova + "/servers/" + id
		for range 2 {
			c.expect(204, "", "DELETE "+server, "")
			c.expect(200, `"soft-deleting"`, "GET "+server, "")
			c.Settle()
			c.expect(200, "SOFT_DELETED", "GET "+server, "")
		}

		c.expect(200, `"servers":[]`, "GET "+nova+"/servers?status=SOFT_DELETED", "")
		c.expect(200, `"totalInstancesUsed":0`, "GET "+nova+"/limits", "")
		same(t, "what it keeps", []string{c.Port(port).DeviceID, c.Volumes()[0].Status}, []string{id, "in-use"})

		c.expect(202, "", "POST "+server+"/action", `{"forceDelete": null}`)
		time.Sleep(100 * time.Millisecond)
		c.expect(404, "", "GET "+server, "")
		same(t, "what it leaves", []string{c.Port(port).DeviceID, c.Volumes()[0].Status}, []string{"", "deleting"})
		c.Settle()
		same(t, "the project", c.Resources(""), before)
	})
}

func TestServersArePlacedByTheirGroupsPolicy(t *testing.T) {
	for policy, want := range map[string][]string{
		"anti-affinity": {"az1-host1", "az1-host2", "az2-host1", ""},
		"affinity":      {"az1-host1", "az1-host1", "", "az1-host1"},
	} {
		c := newClient(t, sim.Options{
			Nova:   sim.NovaOptions{HostsPerZone: 2},
			Quotas: sim.Quotas{ServerGroupMembers: 4, ServerGroups: 1},
		})
		const newGroup = `{"server_group": {"name": "g", "policies": [%q]}}`
		group := c.create(nova+"/os-server-groups", newGroup, policy)
		c.expect(403, "too many server groups", "POST "+nova+"/os-server-groups", newGroup, policy)
		const boot = `{"server": {"name": "a", "flavorRef": "1", "imageRef": %q, "availability_zone": %q},
			"os:scheduler_hints": {"group": %q}}`
		var hosts []string
		for i, zone := range []string{"az1", "az1", "az2", "az1"} {
			c.create(nova+"/servers", boot, c.Seed().ImageID, zone, group)
			hosts = append(hosts, c.Servers()[i].Host)
		}
		same(t, policy, hosts, want)
		same(t, "members", len(c.ServerGroups()[0].Members), 4)
		c.expect(403, "too many servers in group", "POST "+nova+"/servers", boot, c.Seed().ImageID, "az3", group)
	}
}

func TestComputeAndNetworkQuotas(t *testing.T) {
	c := newClient(t, sim.Options{
		Quotas: sim.Quotas{Instances: 2, Cores: 2, RAM: 5000, KeyPairs: 1, Networks: 1, Subnets: 2, Routers: 1},
	})
	const boot = `{"server": {"name": "a", "flavorRef": %q, "imageRef": %q}}`
	c.create(nova+"/servers", boot, "2", c.Seed().ImageID)
	c.expect(403, "Quota exceeded for cores, ram: Requested 2, 4096, but already used 1, 2048 of 2, 5000 cores, ram",
		"POST "+nova+"/servers", boot, "3", c.Seed().ImageID)
	c.create(nova+"/servers", boot, "1", c.Seed().ImageID)
	c.expect(403, "instances", "POST "+nova+"/servers", boot, "1", c.Seed().ImageID)
	c.expect(200, `"totalRAMUsed":2560`, "GET "+nova+"/limits", "")

	const key = `{"keypair": {"name": %q,
		"public_key": "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"}}`
	c.expect(200, "", "POST "+nova+"/os-keypairs", key, "a")
	c.expect(403, "too many key pairs", "POST "+nova+"/os-keypairs", key, "b")
	same(t, "key pairs", len(c.KeyPairs()), 1)
	for _, kind := range []string{"network", "subnet", "router"} {
		c.expect(409, "OverQuota", "POST "+neutron+"/"+kind+"s", `{%q: {}}`, kind)
	}
	c.expect(200, `"subnet":{"limit":2,"reserved":0,"used":2}`, "GET "+c.quotaDetails(), "")
}

func TestConsoleAndAnOldNova(t *testing.T) {
	c := newClient(t, sim.Options{Nova: sim.NovaOptions{Microversion: 38}})
	c.expect(200, `"version":"2.38"`, "GET "+nova, "")
	id := c.AddServer(sim.ServerSpec{Name: "a"}).ID
	c.SetConsoleOutput(id, "one\r\ntwo\r\n\x1bthree")
	c.expect(200, `"output":"two\nthree"`, "POST "+nova+"/servers/"+id+"/action", `{"os-getConsoleOutput": {"length": 2}}`)
}

func TestImagesComeInPages(t *testing.T) {
	c := newClient(t, sim.Options{})
	for i := range 30 {
		c.AddImage(sim.Image{Name: fmt.Sprint("image-", i)})
	}

	var sizes []int
	for path := "/v2/images"; path != ""; {
		page := decode[struct {
			Images []struct{}
			Next   string
		}](t, c.expect(200, "", "GET /image"+path, ""))
		sizes, path = append(sizes, len(page.Images)), page.Next
	}
	same(t, "pages", sizes, []int{25, 7})
}
