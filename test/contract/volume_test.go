package contract

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack"

	"cleat/internal/sim"
)

// storage is a cloud with its Cinder.
type storage struct {
	*cloud
	cinder api
}

func connectStorage(t *testing.T) storage {
	t.Helper()
	c := connect(t)
	if c.sim != nil {
		c.sim.Configure(func(o *sim.Options) { o.Cinder.Work = time.Hour })
	}
	return storage{cloud: c, cinder: c.open(openstack.NewBlockStorageV3)}
}

func (s storage) at(version string) api {
	return s.cinder.with("OpenStack-API-Version", "volume "+version)
}

// await waits for a status, and returns the resource.
func (s storage) await(noun, id, status string) answer {
	s.t.Helper()
	s.eventually(noun+" "+id+" to be "+status, func() bool {
		return s.cinder.get(noun+"s/"+id).at(noun+".status") == status
	})
	return s.cinder.get(noun + "s/" + id)
}

// awaitCreated waits for what was just accepted, and deletes it when the test ends.
func (s storage) awaitCreated(noun string, accepted answer) string {
	s.t.Helper()
	id := accepted.is(http.StatusAccepted).text(noun + ".id")
	path := noun + "s/" + id
	s.t.Cleanup(func() {
		s.await(noun, id, "available")
		s.cinder.delete(path).is(202)
		s.eventually(path+" to go", func() bool { return s.cinder.get(path).status == 404 })
		s.cinder.delete(path).is(404, "itemNotFound", id+" could not be found.")
	})
	s.await(noun, id, "available")
	return id
}

// volume makes a volume of 1 GiB in az2. more is the JSON of further attributes, with a leading comma.
func (s storage) volume(name, more string) string {
	s.t.Helper()
	const create = `{"volume": {"name": %q, "size": 1, "availability_zone": "az2" %s}}`
	return s.awaitCreated("volume", s.cinder.post("volumes", create, name, more))
}

func TestVolumeCatalog(t *testing.T) {
	s := connectStorage(t)
	s.cinder.root().get("").is(300)
	s.at("3.99").get("types").
		is(406, "Version 3.99 is not supported by the API. Minimum is 3.0 and maximum is "+byRelease("3.70.", "3.71."))
	s.cinder.get("os-availability-zone").is(200, "az1", "az2", "az3")
	s.cinder.get("types?is_public=None").is(200, `"standard"`, `"fast"`, `"extra_specs"`, `"<is> True"`)
	project := s.cinder.Endpoint[strings.Index(s.cinder.Endpoint, "/v3/")+len("/v3/"):]
	quotas := s.cinder.get("os-quota-sets/"+strings.TrimSuffix(project, "/")+"?usage=true").
		has("quota_set.gigabytes_fast.limit", "-1")
	for _, name := range []string{"volumes", "gigabytes", "per_volume_gigabytes", "volumes_fast"} {
		same(t, name, quotas.keys("quota_set."+name), []string{"in_use", "limit", "reserved"})
	}
	s.cinder.get("messages").is(404)
	s.at("3.5").get("messages?resource_uuid="+unknownID).has("messages", "[]")
}

func TestVolumes(t *testing.T) {
	s, name := connectStorage(t), uniqueName()
	s.cinder.post("volumes", `{"volume": {"size": 1, "availability_zone": "nova"}}`).
		is(400, "Availability zone 'nova' is invalid.")
	s.cinder.post("volumes", `{"volume": {"size": 1, "volume_type": "nope"}}`).
		is(404, "Volume type with name nope could not be found.")
	const padded = `{"volume": {"name": " %s ", "size": 1, "metadata": {"a/b": ""}}}`
	first := s.awaitCreated("volume", s.cinder.post("volumes", padded, name).has("volume.status", `"creating"`))
	shown := s.cinder.get("volumes/"+first).has("volume.name", "%q", name).has("volume.availability_zone", `"az1"`).
		has("volume.volume_type", `"standard"`).has("volume.metadata", `{"a/b": ""}`).has("volume.attachments", "[]").
		has("volume.snapshot_id", "null").
		has("volume.source_volid", "null").has("volume.multiattach", "false").has("volume.encrypted", "false")
	must(time.Parse("2006-01-02T15:04:05.000000", shown.text("volume.created_at")))(t)
	second := s.volume(name, "")

	named := "volumes/detail?name=" + name
	s.cinder.get(named+"&colour=red").has("volumes.*.id", "[%q, %q]", second, first)
	s.at("3.31").get(named + "&colour=red").is(400)
	s.cinder.get(named+"&limit=1").has("volumes.*.id", "[%q]", second).has("volumes_links.*.rel", `["next"]`)
	s.cinder.get(named+"&marker="+second).has("volumes.*.id", "[%q]", first)
	s.cinder.get("volumes/detail?marker="+unknownID).is(404, "itemNotFound", unknownID)
	s.other().open(openstack.NewBlockStorageV3).get("volumes/"+first).is(404, "Volume "+first+" could not be found.")

	s.cinder.post("volumes/"+first+"/metadata", `{"metadata": {"c": "d"}}`).is(200)
	s.cinder.get("volumes/"+first).has("volume.metadata", `{"a/b": "", "c": "d"}`)
	s.cinder.post("volumes", `{"volume": {"size": 1}, "OS-SCH-HNT:scheduler_hints": {"same_host": [%q, %[1]q]}}`, first).
		is(400, "Invalid input for field/attribute same_host.")

	action := "volumes/" + first + "/action"
	s.cinder.post(action, `{"os-extend": {"new_size": 1}}`).
		is(400, "New size for extend must be greater than current size.")
	s.cinder.post(action, `{"os-extend": {"new_size": 2}}`).is(202)
	s.await("volume", first, "available").has("volume.size", "2")
	s.cinder.post(action, `{"os-retype": {"new_type": "standard"}}`).is(400, "requested type has to be different")
	s.cinder.post(action, `{"os-retype": {"new_type": "fast", "migration_policy": "never"}}`).is(202)
	s.await("volume", first, "available").has("volume.volume_type", `"fast"`)
}

func TestVolumeCopies(t *testing.T) {
	s, name := connectStorage(t), uniqueName()
	source := s.volume(name, `, "volume_type": "fast"`)
	const snapshotBody = `{"snapshot": {"name": %q, "volume_id": %q}}`
	snapshot := s.awaitCreated("snapshot", s.cinder.post("snapshots", snapshotBody, name, source).
		has("snapshot.status", `"creating"`))
	s.cinder.get("snapshots/detail?volume_id="+source).
		has("snapshots.*.id", "[%q]", snapshot).has("snapshots.*.size", "[1]")
	s.cinder.delete("volumes/"+source).is(400, "Volume status must be available or error or", "have snapshots")

	for key, id := range map[string]string{"snapshot_id": snapshot, "source_volid": source} {
		s.cinder.post("volumes", `{"volume": {"size": 1, %q: %q, "availability_zone": "az1"}}`, key, id).
			is(400, "same availability zone")
		s.cinder.post("volumes", `{"volume": {"size": 1, %q: %q, "volume_type": "standard"}}`, key, id).
			is(400, "requested type is not compatible")
		s.cinder.post("volumes", `{"volume": {"size": 1, %q: %q}}`, key, unknownID).is(404)
		accepted := s.cinder.post("volumes", `{"volume": {"name": %q, "size": 2, %q: %q}}`, name, key, id)
		clone := s.awaitCreated("volume", accepted)
		s.cinder.get("volumes/"+clone).
			has("volume."+key, "%q", id).has("volume.availability_zone", `"az2"`).has("volume.volume_type", `"fast"`)
	}

	// Only the default zone has a backup service.
	source = s.awaitCreated("volume", s.cinder.post("volumes", `{"volume": {"name": %q, "size": 1}}`, name))
	snapshot = s.awaitCreated("snapshot", s.cinder.post("snapshots", snapshotBody, name, source))
	const backupBody = `{"backup": {"name": %q, "volume_id": %q, "snapshot_id": %q, "metadata": {"a": "b"}}}`
	s.cinder.post("backups", backupBody, name, source, snapshot).is(400, "Additional properties are not allowed")
	accepted := s.at("3.43").post("backups", backupBody, name, source, snapshot)
	same(t, "the answer about a new backup", accepted.keys("backup"), []string{"id", "links", "name"})
	backup := s.awaitCreated("backup", accepted)
	s.at("3.43").get("backups/detail?name="+name).
		has("backups.*.snapshot_id", "[%q]", snapshot).has("backups.*.metadata", `[{"a": "b"}]`)
	s.cinder.get("snapshots/"+backup).is(404, "Snapshot "+backup+" could not be found.")

	const restoreBody = `{"volume": {"name": %q, "size": 1, "backup_id": %q}}`
	for _, version := range []string{"3.47", "3.0"} {
		restored := s.awaitCreated("volume", s.at(version).post("volumes", restoreBody, name, backup))
		s.cinder.get("volumes/"+restored).has("volume.metadata", `{"src_backup_id": %q}`, backup)
		s.await("backup", backup, "available")
	}
}

func TestVolumeAttachments(t *testing.T) {
	s, name := connectStorage(t), uniqueName()
	single, shared := s.volume(name, ""), s.volume(name, `, "volume_type": "multiattach"`)
	elsewhere := s.awaitCreated("volume", s.cinder.post("volumes", `{"volume": {"name": %q, "size": 1}}`, name))
	network := s.routedNetwork().id
	one, two := s.boot(name+"-1", network), s.boot(name+"-2", network)
	for _, id := range []string{one, two} {
		s.eventually("the server to run", func() bool { return s.nova.get("servers/"+id).at("server.status") == "ACTIVE" })
	}
	of := func(server string) string { return "servers/" + server + "/os-volume_attachments" }
	const body = `{"volumeAttachment": {"volumeId": %q}}`

	s.nova.get(of(unknownID)).is(404, "Instance "+unknownID+" could not be found.")
	s.nova.post(of(one), body, unknownID).is(404, "Volume "+unknownID+" could not be found.")
	s.nova.post(of(one), body, elsewhere).is(400, "not in the same availability_zone")
	s.nova.post(of(one), body, single).is(200)
	s.nova.get(of(one)).has("volumeAttachments.*.volumeId", "[%q]", single)
	attachment := s.await("volume", single, "in-use").
		has("volume.attachments.*.server_id", "[%q]", one).text("volume.attachments.0.attachment_id")
	s.nova.get("servers/"+one).has("server.os-extended-volumes:volumes_attached.*.id", "[%q]", single)
	s.nova.post(of(two), body, single).is(400, "is already attached to instances: "+one)
	s.at("3.27").delete("attachments/"+attachment).is(409, "using the Compute API")
	s.cinder.delete("volumes/" + single).is(400)
	s.cinder.post("snapshots", `{"snapshot": {"volume_id": %q}}`, single).is(400, "in-use")
	s.cinder.post("volumes/"+single+"/action", `{"os-extend": {"new_size": 2}}`).is(400, "status must be")
	s.at("3.42").post("volumes/"+single+"/action", `{"os-extend": {"new_size": 2}}`).is(202)
	s.await("volume", single, "in-use").has("volume.size", "2")

	s.nova.delete(of(one) + "/" + single).is(202)
	s.await("volume", single, "available").has("volume.attachments", "[]")
	s.eventually("Nova to drop its record", func() bool { return s.nova.get(of(one)).count("volumeAttachments") == 0 })
	s.nova.delete(of(one)+"/"+single).is(404, "Instance "+one+" is not attached to volume "+single)

	s.nova.post(of(one), body, shared).is(400, "2.60")
	for i, server := range []string{one, two} { // deleting the servers must free the volume again
		s.nova.with("OpenStack-API-Version", "compute 2.60").post(of(server), body, shared).is(200)
		same(t, "attachments", s.await("volume", shared, "in-use").count("volume.attachments"), i+1)
	}
}
