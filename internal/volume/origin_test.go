package volume

import (
	"encoding/json"
	"maps"
	"testing"
	"time"

	"cleat/internal/openstack"
)

// storedVolume is a claim's volume as every release so far has left it in Cinder.
const storedVolume = `{
	"id": "self", "name": "pvc-1", "status": "available", "description": "Created by OpenStack Cinder CSI driver",
	"created_at": "2026-01-02T03:04:05.000000", "snapshot_id": null, "source_volid": null,
	"metadata": {
		"cinder.csi.openstack.org/cluster": "prod", "csi.storage.k8s.io/pv/name": "pvc-1",
		"csi.storage.k8s.io/pvc/name": "data", "csi.storage.k8s.io/pvc/namespace": "shop"
	}
}`

func sampleVolume(t *testing.T) Volume {
	t.Helper()
	var v Volume
	if err := json.Unmarshal([]byte(storedVolume), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestACopyIsNotTheOriginal(t *testing.T) {
	type metadata = map[string]string
	restored := metadata{"src_backup_id": "backup"}
	for name, c := range map[string]struct {
		change func(*Volume)
		more   metadata
		want   OriginKind
	}{
		"a claim's volume":                 {want: Original},
		"with a description of the user's": {change: func(v *Volume) { v.Description = "database" }, want: Original},
		"without the sidecar's metadata": {
			change: func(v *Volume) { v.Metadata = metadata{clusterKey: "prod"} }, want: Original,
		},
		"the driver's clone":             {change: func(v *Volume) { v.SourceID = "other" }, want: Original},
		"the driver's restored snapshot": {change: func(v *Volume) { v.SnapshotID = "snapshot" }, want: Original},
		"the driver's restored backup": {
			more: metadata{"src_backup_id": "backup", "cleat.v1.original": "self"}, want: Original,
		},
		"a copy of that": {
			more: metadata{"src_backup_id": "later", "cleat.v1.original": "other"}, want: Copy,
		},
		"restored under a new name":        {change: func(v *Volume) { v.Name = "rescue" }, more: restored, want: Copy},
		"restored, and given the old name": {change: func(v *Volume) { v.Description = "" }, more: restored, want: Copy},
		"restored with everything":         {more: restored, want: Unproven},
		"still being restored":             {change: func(v *Volume) { v.Status = "restoring-backup" }, want: Unproven},
		"a restore that failed":            {change: func(v *Volume) { v.Status = "error_restoring" }, want: Unproven},
		"renamed, or an unnoted restore":   {change: func(v *Volume) { v.Name = "rescue" }, want: Unproven},
		"cloned by a tool that copies keys": {
			change: func(v *Volume) { v.Name, v.SourceID = "clone", "other" }, want: Unproven,
		},
		"on its way to another project": {change: func(v *Volume) { v.Status = "awaiting-transfer" }, want: Unproven},
		"cloned by hand": {
			change: func(v *Volume) { v.SourceID, v.Metadata = "other", nil }, want: Foreign,
		},
		"transferred from another cluster": {more: metadata{clusterKey: "test"}, want: Foreign},
	} {
		v := sampleVolume(t)
		maps.Copy(v.Metadata, c.more)
		if c.change != nil {
			c.change(&v)
		}
		origin := Origins("prod", []Volume{v})[v.ID]
		needsReason := c.want == Copy || c.want == Unproven
		if origin.Kind != c.want || needsReason != (origin.Reason != "") {
			t.Errorf("%s: got %+v, want %s", name, origin, c.want)
		}
	}
}

func TestOnlyTheOldestOfOneNameIsTheOriginal(t *testing.T) {
	older, younger := sampleVolume(t), sampleVolume(t)
	younger.ID, younger.Created.Time = "younger", older.Created.Add(time.Hour)

	origins := Origins("prod", []Volume{younger, older})

	want := Origin{Kind: Original, Claim: "shop/data", PersistentVolume: "pvc-1"}
	if origins["self"] != want || origins["younger"].Kind != Unproven {
		t.Errorf("got %+v", origins)
	}
}

func TestOnlyThisClustersSnapshotsAreItsOwn(t *testing.T) {
	for name, c := range map[string]struct {
		snapshot openstack.Snapshot
		want     OriginKind
	}{
		"the driver's": {
			openstack.Snapshot{Description: description, Metadata: map[string]string{clusterKey: "prod"}}, Original,
		},
		"without metadata": {openstack.Snapshot{Description: description}, Original},
		"another cluster's": {
			openstack.Snapshot{Description: description, Metadata: map[string]string{clusterKey: "test"}}, Foreign,
		},
		"by hand, with the keys": {openstack.Snapshot{Metadata: map[string]string{clusterKey: "prod"}}, Foreign},
	} {
		if got := SnapshotOrigin("prod", c.snapshot).Kind; got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
