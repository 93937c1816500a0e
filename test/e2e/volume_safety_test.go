//go:build e2e

package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/backups"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"google.golang.org/grpc/codes"
)

// The lab's backup driver stores nothing, so the test adds the marks that other drivers restore.
func TestVolumeCopyIsNotTakenForTheClaims(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := startStorage(l)
	request := s.request("claim", oneGiB, access("ext4"), nil)
	request.AccessibilityRequirements.Requisite[0].Segments[csiZoneKey] = "az1" // the zone of the backup service
	original := s.record(must(s.create(request))(t).GetVolumeId())
	backup := must(s.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
		Name: l.name, SourceVolumeId: original.ID, Parameters: map[string]string{"type": "backup"},
	}))(t).GetSnapshot().GetSnapshotId()
	l.removeLater("backup "+backup, func(ctx context.Context) error {
		return backups.Delete(ctx, s.cinder, backup).ExtractErr()
	})

	restore := must(backups.RestoreFromBackup(t.Context(), s.cinder, backup, backups.RestoreOpts{}).Extract())(t)
	restoredID := restore.VolumeID
	clone := volumes.CreateOpts{SourceVolID: original.ID, Size: 1}
	cloneID := must(volumes.Create(t.Context(), s.cinder, clone, nil).Extract())(t).ID
	for id, wantMetadata := range map[string]int{restoredID: 1, cloneID: 0} {
		if err := volumes.WaitForStatus(t.Context(), s.cinder, id, "available"); err != nil {
			t.Fatal(err)
		}
		v := s.record(id)
		t.Logf("Cinder gives the copy the name %q, the description %q and the metadata %v", v.Name, v.Description, v.Metadata)
		if len(v.Metadata) != wantMetadata || (id == restoredID) != (v.Metadata["src_backup_id"] == backup) {
			t.Errorf("the copy has the metadata %v", v.Metadata)
		}

		v.Metadata[csiClusterKey] = l.name
		marks := volumes.UpdateOpts{Name: &original.Name, Description: &original.Description, Metadata: v.Metadata}
		must(volumes.Update(t.Context(), s.cinder, id, marks).Extract())(t)
	}

	if again := must(s.create(request))(t).GetVolumeId(); again != original.ID {
		t.Errorf("the repeated call gave volume %s, want %s", again, original.ID)
	}
	wantCode(t, s.deleteVolume(original.ID), codes.OK)
	wantCode(t, errOf(s.create(request)), codes.AlreadyExists, "another source")
	s.wantLeft(2, 0)
}

func TestVolumeDriverBelievesNoDenialOrEmptyList(t *testing.T) {
	t.Parallel()
	l, proxy := newLab(t), newFaultProxy(t)
	server := l.bootServers("node")[0].id
	l.configText = proxy.divert(l.configText)
	s := startStorage(l)
	wantCode(t, errOf(s.ofClass("secret", access("ext4"), map[string]string{"encryption": "true"})),
		codes.InvalidArgument, "encrypted")
	c := s.provision("claim", oneGiB, access("ext4"), nil)
	s.attach(c, server)

	proxy.setRule(func(*http.Request) proxyFault { return proxyFault{emptyList: true} })
	if again := s.provision("claim", oneGiB, access("ext4"), nil); again.VolumeId != c.VolumeId {
		t.Errorf("with empty lists the claim got volume %s, want %s", again.VolumeId, c.VolumeId)
	}

	proxy.setRule(func(r *http.Request) proxyFault {
		return proxyFault{deny: strings.Contains(r.URL.Path, server), emptyList: strings.HasSuffix(r.URL.Path, "/ports")}
	})
	unpublish := &csi.ControllerUnpublishVolumeRequest{VolumeId: c.VolumeId, NodeId: server}
	wantCode(t, errOf(s.ControllerUnpublishVolume(t.Context(), unpublish)), codes.Unavailable, "stays attached")
	if v := s.record(c.VolumeId); len(v.Attachments) != 1 {
		t.Errorf("after Nova's denial the volume is %+v", v)
	}

	proxy.setRule(func(r *http.Request) proxyFault {
		return proxyFault{deny: r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/volumes/"+c.VolumeId)}
	})
	s.detach(c, server)
	wantCode(t, s.deleteVolume(c.VolumeId), codes.OK)
	s.wantLeft(0, 0)
}
