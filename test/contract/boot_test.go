package contract

import (
	"fmt"
	"strings"
	"testing"

	"cleat/internal/sim"
)

// publicKey was made for this test, and its private half thrown away.
const (
	publicKey   = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAARaoJnMMDdDdF9Uo6+Gc4yb4Z/VAY6j12Ix0hMnF6h"
	fingerprint = "cd:3c:4c:34:c1:e8:0e:a1:5e:48:4b:59:08:81:13:c5"
)

func (c *cloud) compute(version string) api {
	return c.nova.with("OpenStack-API-Version", "compute "+version)
}

// awaitBuilt waits until a server that was just accepted has left BUILD, and deletes it when the test ends.
func (c *cloud) awaitBuilt(accepted answer) string {
	c.t.Helper()
	id := accepted.is(202).text("server.id")
	c.t.Cleanup(func() { c.awaitGone(id) })
	c.nova.deleteLater("servers/" + id)
	c.eventually("the boot to end", func() bool { return c.nova.get("servers/"+id).at("server.status") != "BUILD" })
	return id
}

func (c *cloud) keyPair() string {
	name := uniqueName()
	c.compute("2.2").post("os-keypairs", `{"keypair": {"name": %q, "public_key": %q}}`, name, publicKey).is(201).
		has("keypair.fingerprint", "%q", fingerprint).has("keypair.type", `"ssh"`)
	c.compute("2.2").deleteLater("os-keypairs/" + name)
	return name
}

func (c *cloud) serverGroup(policy string) string {
	const create = `{"server_group": {"name": %q, "policy": %q}}`
	id := c.compute("2.64").post("os-server-groups", create, uniqueName(), policy).is(200).text("server_group.id")
	c.nova.deleteLater("os-server-groups/" + id)
	return id
}

func TestKeyPairs(t *testing.T) {
	c := connect(t)
	name := c.keyPair()
	const create = `{"keypair": {"name": %q, "public_key": %q}}`
	c.nova.post("os-keypairs", create, name, publicKey).is(409, "Key pair '"+name+"' already exists.")
	c.nova.post("os-keypairs", create, name+"-2", "nonsense").is(400, "Keypair data is invalid")
	c.compute("2.91").post("os-keypairs", create, name+".k8s", publicKey).is(400, "Only expected characters")
	c.compute("2.92").post("os-keypairs", create, name+".k8s", publicKey).is(201)
	c.nova.get("os-keypairs").is(200, name+".k8s")
	same(t, "a listed key", c.nova.get("os-keypairs").keys("keypairs.0.keypair"),
		[]string{"fingerprint", "name", "public_key"})
	c.nova.delete("os-keypairs/" + name + ".k8s").is(202)
	c.nova.get("os-keypairs/"+name).has("keypair.public_key", "%q", publicKey)
	c.other().nova.get("os-keypairs/"+name).is(404, "Keypair "+name+" not found for user")
}

func TestServerGroups(t *testing.T) {
	c := connect(t)
	path := "os-server-groups/" + c.serverGroup("soft-anti-affinity")
	c.compute("2.64").get(path).
		has("server_group.policy", `"soft-anti-affinity"`).has("server_group.rules", "{}").has("server_group.members", "[]")
	same(t, "before 2.13", c.nova.get(path).keys("server_group"),
		[]string{"id", "members", "metadata", "name", "policies"})
	c.other().nova.get(path).is(404, "Instance group", "could not be found.")
	c.nova.get("os-server-groups?name=nonsense").is(200, strings.TrimPrefix(path, "os-server-groups/"))
	same(t, "a page", c.nova.get("os-server-groups?limit=1").keys(""), []string{"server_groups"})

	const create = `{"server_group": {"name": "refused", %s}}`
	c.compute("2.14").post("os-server-groups", create, `"policies": ["soft-anti-affinity"]`).is(400, "is not one of")
	c.compute("2.63").post("os-server-groups", create, `"policy": "affinity"`).
		is(400, "Invalid input for field/attribute server_group")
	c.compute("2.64").post("os-server-groups", create, `"policies": ["affinity"]`).
		is(400, "Invalid input for field/attribute server_group")
	c.compute("2.64").post("os-server-groups", create, `"policy": "affinity", "rules": {"max_server_per_host": 2}`).
		is(400, "Only anti-affinity")
}

func TestLimits(t *testing.T) {
	connect(t).compute("2.57").get("limits").
		is(200, "maxTotalInstances", "totalInstancesUsed", "maxTotalCores", "totalCoresUsed", "maxTotalRAMSize",
			"totalRAMUsed", "maxServerGroups", "totalServerGroupsUsed", "maxServerGroupMembers", "maxTotalKeypairs").
		has("limits.absolute.maxServerMeta", "128").has("limits.rate", "[]")
}

func TestRefusedBoots(t *testing.T) {
	c := connect(t)
	image := c.imageID()
	plain := fmt.Sprintf(`"imageRef": %q, "networks": [{"uuid": %q}]`, image, c.private.id)
	mapped := func(imageID, more string) string {
		return fmt.Sprintf(`"networks": "none", "block_device_mapping_v2": [
			{"source_type": "image", "destination_type": "volume", "uuid": %q, %s}]`, imageID, more)
	}
	for _, test := range []struct{ version, server, phrase string }{
		{"2.51", plain + `, "tags": ["a"], "user_data": "c2VjcmV0"`, "('tags' was unexpected)"},
		{"2.51", plain + `, "tags": ["a"], "user_data": "c2VjcmV0"`, "c2VjcmV0"},
		{"2.52", plain + `, "tags": ["a/b"]`, "does not match"},
		{"2.52", plain + `, "tags": ["` + strings.Repeat("x", 61) + `"]`, "is too long"},
		{"2.1", plain + `, "user_data": "` + strings.Repeat("AAAA", 16384) + `"`, "is too long"},
		{"2.1", plain + `, "user_data": "a"`, "is not a 'base64'"},
		{"2.1", plain + `, "metadata": {"a/b": "c"}`, "does not match any of the regexes"},
		{"2.1", plain + `, "metadata": {"a": "` + strings.Repeat("x", 256) + `"}`, "is too long"},
		{"2.1", plain + `, "key_name": "nonsense"`, "Invalid key_name provided."},
		{"2.1", plain + `, "availability_zone": "nonsense"`, "The requested availability zone is not available"},
		{
			"2.1", plain + `, "security_groups": [{"name": "nonsense"}]`,
			"Unable to find security_group with name or id 'nonsense'",
		},
		{"2.37", fmt.Sprintf(`"imageRef": %q`, image), "'networks' is a required property"},
		{"2.37", `"networks": "none"`, "Missing imageRef attribute"},
		{"2.37", `"networks": "none", "imageRef": "` + unknownID + `"`, "Can not find requested image"},
		{
			"2.1", fmt.Sprintf(`"imageRef": %q, "networks": [{"port": %q}]`, image, unknownID),
			"Port id " + unknownID + " could not be found.",
		},
		{"2.66", mapped(image, `"boot_index": 0, "volume_size": 1, "volume_type": "fast"`), "('volume_type' was unexpected)"},
		{
			"2.67", mapped(image, `"boot_index": 0, "volume_size": 1, "volume_type": "nonsense"`),
			"Volume type nonsense could not be found.",
		},
		{"2.67", mapped(image, `"boot_index": 0`), "need to have a non-zero size specified"},
		{"2.67", mapped(image, `"boot_index": 1, "volume_size": 1`), "Boot sequence for the instance"},
		{"2.67", mapped(unknownID, `"boot_index": 0, "volume_size": 1`), "failed to get image " + unknownID},
	} {
		const create = `{"server": {"name": "refused", "flavorRef": "1", %s}}`
		reply := c.compute(test.version).post("servers", create, test.server).is(400, test.phrase)
		if reply.status == 202 {
			c.awaitBuilt(reply)
		}
	}
	c.nova.post("servers", `{"server": {"name": "refused", "flavorRef": "1", %s}, "os:scheduler_hints": {"group": %q}}`,
		plain, unknownID).
		is(400, "Instance group "+unknownID+" could not be found.")
}

// The lab has one host in each zone.
func TestABootOnAPortAndAFailedOne(t *testing.T) {
	c := connect(t)
	if c.sim != nil {
		c.sim.Configure(func(o *sim.Options) { o.Nova.HostsPerZone = 1 })
	}
	net, key, group, nova := c.network(), c.keyPair(), c.serverGroup("anti-affinity"), c.compute("2.71")
	first, second := c.port(net, "10.9.0.11").ID, c.port(net, "10.9.0.12").ID
	create := func(port string) answer {
		return nova.post("servers", `{"os:scheduler_hints": {"group": %q}, "server": {"name": %q, "flavorRef": "1",
			"imageRef": %q, "key_name": %q, "networks": [{"port": %q}], "availability_zone": "az3",
			"config_drive": true, "user_data": "aGVsbG8=", "tags": [%[2]q], "metadata": {"a": "1"}}}`,
			group, net.name, c.imageID(), key, port)
	}
	id := c.awaitBuilt(create(first))
	nova.get("servers/"+id).
		has("server.status", `"ACTIVE"`).has("server.key_name", "%q", key).has("server.config_drive", `"True"`).
		has("server.tags", "[%q]", net.name).
		has("server.server_groups", "[%q]", group).has("server.image.id", "%q", c.imageID())
	nova.get("servers?tags="+net.name).has("servers.*.id", "[%q]", id)
	c.neutron.get("ports/"+first).has("port.device_id", "%q", id).has("port.device_owner", `"compute:az3"`)
	create(first).is(409, "Port "+first+" is still in use.")
	checkMetadata(nova, "servers/"+id+"/metadata")
	nova.post("servers/"+id+"/action", `{"os-getConsoleOutput": {"length": 50}}`).is(200, `"output"`)
	nova.post("servers/"+id+"/action", `{"nonsense": null}`).is(400, "There is no such action: nonsense")

	failed := c.awaitBuilt(create(second))
	nova.get("servers/"+failed).
		is(200, "No valid host was found.").has("server.status", `"ERROR"`).has("server.fault.code", "500").
		has("server.addresses", "{}").has("server.OS-EXT-AZ:availability_zone", `"az3"`)
	listed := nova.get("servers/detail?status=ERROR&name="+net.name).has("servers.*.id", "[%q]", failed)
	same(t, "the fault in a list", listed.at("servers.0.fault"), any(absent{}))
	same(t, "members", nova.get("os-server-groups/"+group).count("server_group.members"), 2)
	c.neutron.get("ports/"+second).has("port.device_id", `""`)
	nova.post("servers/"+failed+"/action", `{"os-getConsoleOutput": {}}`).is(409, "is not ready")
	nova.delete("servers/"+failed+"/metadata/a").
		is(409, "Cannot 'delete metadata' instance "+failed+" while it is in vm_state error")

	nova.post("servers/"+id+"/action", `{"forceDelete": null}`).is(202)
	c.awaitGone(id)
	c.neutron.get("ports/"+first).has("port.device_id", `""`).has("port.device_owner", `""`)
}

func checkMetadata(nova api, path string) {
	nova.post(path, `{"metadata": {"b": "2"}}`).is(200).has("metadata", `{"a": "1", "b": "2"}`)
	nova.put(path+"/c", `{"meta": {"c": "3"}}`).is(200).has("meta", `{"c": "3"}`)
	nova.put(path+"/c", `{"meta": {"d": "4"}}`).is(400, "Request body and URI mismatch")
	nova.get(path+"/b").has("meta", `{"b": "2"}`)
	nova.delete(path + "/b").is(204)
	nova.delete(path+"/b").is(404, "Metadata item was not found")
	nova.get(path).has("metadata", `{"a": "1", "c": "3"}`)
	nova.put(path, `{"metadata": {"e": ""}}`).has("metadata", `{"e": ""}`)
}

func TestABootFromAVolume(t *testing.T) {
	s := connectStorage(t)
	nova := s.compute("2.67")
	id := s.awaitBuilt(nova.post("servers", `{"server": {"name": %q, "flavorRef": "1", "imageRef": "", "networks": "none",
		"availability_zone": "az2", "block_device_mapping_v2": [{"source_type": "image", "destination_type": "volume",
		"uuid": %q, "boot_index": 0, "volume_size": 2, "volume_type": "fast", "delete_on_termination": true}]}}`,
		uniqueName(), s.imageID()))
	const attached = "server.os-extended-volumes:volumes_attached"
	server := nova.get("servers/"+id).
		has("server.status", `"ACTIVE"`).has("server.image", `""`).has(attached+".*.delete_on_termination", "[true]")
	volume := "volumes/" + server.text(attached+".0.id")
	s.cinder.get(volume).has("volume.status", `"in-use"`).has("volume.size", "2").has("volume.volume_type", `"fast"`).
		has("volume.bootable", `"true"`).
		has("volume.availability_zone", `"az2"`).has("volume.attachments.*.server_id", "[%q]", id)

	nova.delete("servers/" + id).is(204)
	if going := nova.get("servers/" + id); going.status == 200 { // a quick cloud has finished by now
		going.has("server.status", `"ACTIVE"`).has("server.OS-EXT-STS:task_state", `"deleting"`)
	}
	s.eventually("the volume to go", func() bool { return s.cinder.get(volume).status == 404 })
}
