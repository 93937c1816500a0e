//go:build e2e

package e2e

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/backups"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/quotasets"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func wantCode(t *testing.T, err error, code codes.Code, phrases ...string) {
	t.Helper()
	isMissing := func(phrase string) bool { return !strings.Contains(err.Error(), phrase) }
	if status.Code(err) != code || slices.ContainsFunc(phrases, isMissing) {
		t.Errorf("got %v, want %s with %q", err, code, phrases)
	}
}

func errOf[T any](_ T, err error) error { return err }

// record is what Cinder has of a volume.
func (s *storage) record(id string) *volumes.Volume {
	s.t.Helper()
	return must(volumes.Get(s.t.Context(), s.cinder, id).Extract())(s.t)
}

func (s *storage) create(request *csi.CreateVolumeRequest) (*csi.Volume, error) {
	response, err := s.CreateVolume(s.t.Context(), request)
	return response.GetVolume(), err
}

func (s *storage) ofClass(
	name string, capability *csi.VolumeCapability, parameters map[string]string,
) (*csi.Volume, error) {
	request := s.request(name, oneGiB, capability, nil)
	request.Parameters = parameters
	return s.create(request)
}

func (s *storage) deleteVolume(id string) error {
	return errOf(s.DeleteVolume(s.t.Context(), &csi.DeleteVolumeRequest{VolumeId: id}))
}

func (s *storage) wantLeft(volumeCount, snapshotCount int) {
	s.t.Helper()
	if v, copies := s.leftovers(); len(v) != volumeCount || len(copies) != snapshotCount {
		s.t.Errorf("want %d volumes and %d snapshots, got %+v and %+v", volumeCount, snapshotCount, v, copies)
	}
}

func TestVolumeProvisioningQuotaAndHealth(t *testing.T) {
	t.Parallel()
	l := newLab(t).inOwnProject()
	s := startStorage(l)
	admin := must(openstack.NewBlockStorageV3(l.administrator(), gophercloud.EndpointOpts{}))(t)
	quota := quotasets.UpdateOpts{Gigabytes: new(5), PerVolumeGigabytes: new(4)}
	must(quotasets.Update(t.Context(), admin, l.projectID, quota).Extract())(t)

	// Calls for one claim that overlap make one volume.
	var calls sync.WaitGroup
	for range 8 {
		calls.Go(func() {
			if _, err := s.create(s.request("claim", 2*oneGiB, access("ext4"), nil)); err != nil {
				wantCode(t, err, codes.Aborted)
			}
		})
	}
	calls.Wait()
	s.wantLeft(1, 0)
	id := s.provision("claim", 2*oneGiB, access("ext4"), nil).VolumeId

	// A claim that cannot be met is refused with the reason, and leaves nothing behind.
	wantCode(t, errOf(s.create(s.request("large", 4*oneGiB, access("ext4"), nil))),
		codes.ResourceExhausted, "quota is 5G", "req-")
	wantCode(t, errOf(s.create(s.request("huge", 5*oneGiB, access("ext4"), nil))), codes.OutOfRange, "limit 4G")
	wantCode(t, errOf(s.ofClass("secret", access("ext4"), map[string]string{"encrypted": "true"})),
		codes.InvalidArgument, "does not encrypt")
	wantCode(t, errOf(s.ofClass("shared", shared("block"), map[string]string{"type": "fast"})),
		codes.InvalidArgument, "multiattach type")
	wantCode(t, errOf(s.ofClass("typo", access("ext4"), map[string]string{"type": "ssd"})),
		codes.InvalidArgument, `"fast"`)
	s.wantLeft(1, 0)
	if room := must(s.GetCapacity(t.Context(), &csi.GetCapacityRequest{}))(t); room.GetAvailableCapacity() != 3*oneGiB {
		t.Errorf("the capacity is %v, want 3 GiB", room)
	}

	must(s.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{
		VolumeId: id, MutableParameters: map[string]string{"type": "fast"},
	}))(t)
	must(s.ControllerExpandVolume(t.Context(), &csi.ControllerExpandVolumeRequest{
		VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: 3 * oneGiB},
	}))(t)
	v := s.record(id)
	if v.VolumeType != "fast" || v.Size != 3 || v.Status != "available" || v.AvailabilityZone != labZone {
		t.Errorf("after a retype and an expansion Cinder has %+v", v)
	}

	err := volumes.ResetStatus(t.Context(), admin, id, volumes.ResetStatusOpts{Status: "error"}).ExtractErr()
	if err != nil {
		t.Fatal(err)
	}
	health := must(s.ControllerGetVolumeHealth(t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: id}))(t)
	entries := health.GetVolumeHealth().GetHealthStatuses()
	if len(entries) != 1 || entries[0].GetReason() != "VolumeError" {
		t.Errorf("the health of a volume in error is %v", health)
	}
	wantCode(t, s.deleteVolume(id), codes.OK)
	s.wantLeft(0, 0)
}

// The lab's backups hold no data, so this shows only that Cinder goes through with the calls.
func TestVolumeBackupOutlivesItsVolume(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := startStorage(l)
	original := s.request("original", oneGiB, access("ext4"), nil)
	original.AccessibilityRequirements.Requisite[0].Segments[csiZoneKey] = "az1" // the zone of the backup service
	id := must(s.create(original))(t).GetVolumeId()
	request := &csi.CreateSnapshotRequest{
		Name: l.name, SourceVolumeId: id, Parameters: map[string]string{"type": "backup", "availability": "az1"},
	}
	backup := must(s.CreateSnapshot(t.Context(), request))(t).GetSnapshot().GetSnapshotId()
	l.removeLater("backup "+backup, func(ctx context.Context) error {
		return backups.Delete(ctx, s.cinder, backup).ExtractErr()
	})
	again := must(s.CreateSnapshot(t.Context(), request))(t).GetSnapshot()
	if again.GetSnapshotId() != backup || !again.GetReadyToUse() {
		t.Errorf("the repeated call gave %v, want backup %s", again, backup)
	}
	wantCode(t, s.deleteVolume(id), codes.OK)
	s.wantLeft(0, 0)

	restore := s.request("restored", 2*oneGiB, access("ext4"), &csi.VolumeContentSource{
		Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: backup}},
	})
	restore.AccessibilityRequirements.Requisite[0].Segments[csiZoneKey] = "az3"
	for range 2 {
		v := s.record(must(s.create(restore))(t).GetVolumeId())
		if v.Status != "available" || v.AvailabilityZone != "az3" || v.Metadata["src_backup_id"] != backup {
			t.Errorf("the restored volume is %+v", v)
		}
	}
	s.wantLeft(1, 0)
	must(s.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: backup}))(t)
	if _, err := backups.Get(t.Context(), s.cinder, backup).Extract(); !gophercloud.ResponseCodeIs(err, 404) {
		t.Errorf("reading the deleted backup gave %v", err)
	}
}

func TestVolumeBackupInZoneWithoutServiceNamesTheRemedy(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	s := startStorage(l)
	id := s.provision("original", oneGiB, access("ext4"), nil).VolumeId
	request := &csi.CreateSnapshotRequest{
		Name: l.name, SourceVolumeId: id, Parameters: map[string]string{"type": "backup"},
	}
	wantCode(t, errOf(s.CreateSnapshot(t.Context(), request)), codes.Unavailable, "Service not found", "no backup service")
	health := must(s.ControllerGetVolumeHealth(t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: id}))(t)
	if !strings.Contains(health.String(), "StatusLost") {
		t.Errorf("the volume's health is %v", health)
	}

	admin := must(openstack.NewBlockStorageV3(l.administrator(), gophercloud.EndpointOpts{}))(t)
	_, stranded := s.leftovers()
	available := snapshots.ResetStatusOpts{Status: "available"}
	if err := errors.Join(
		volumes.ResetStatus(t.Context(), admin, id, volumes.ResetStatusOpts{Status: "available"}).ExtractErr(),
		snapshots.ResetStatus(t.Context(), admin, stranded[0].ID, available).ExtractErr(),
	); err != nil {
		t.Fatal(err)
	}
	wantCode(t, errOf(s.CreateSnapshot(t.Context(), request)), codes.Internal, "Service not found")
	s.wantLeft(1, 0)
	if left := listAll(t, backups.List(s.cinder, backups.ListOpts{Name: l.name}), backups.ExtractBackups); len(left) > 0 {
		t.Errorf("the failed backup is left: %+v", left)
	}
}

func shared(fsType string) *csi.VolumeCapability {
	capability := access(fsType)
	capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	return capability
}

func TestVolumeSharingAndObstacles(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	machines := l.bootServers("first", "second")
	first, second, s := machines[0].id, machines[1].id, startStorage(l)
	multiattach := map[string]string{"type": "multiattach"}
	wantCode(t, errOf(s.ofClass("unsafe", shared("ext4"), multiattach)), codes.InvalidArgument, "corrupted")
	c := claim{Volume: must(s.ofClass("shared", shared("block"), multiattach))(t), capability: shared("block")}
	s.attach(c, first)
	exclusive := &csi.ControllerPublishVolumeRequest{
		VolumeId: c.VolumeId, NodeId: second, VolumeCapability: access("ext4"),
	}
	wantCode(t, errOf(s.ControllerPublishVolume(t.Context(), exclusive)), codes.FailedPrecondition, first)
	s.attach(c, second)
	if v := s.record(c.VolumeId); len(v.Attachments) != 2 || v.Status != "in-use" {
		t.Errorf("the shared volume is %+v", v)
	}

	snapshot := must(s.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
		Name: l.name, SourceVolumeId: c.VolumeId, Parameters: map[string]string{"force-create": "true"},
	}))(t).GetSnapshot().GetSnapshotId()
	s.detach(c, first)
	if left := listAll(t, volumeattach.List(l.nova, first), volumeattach.ExtractVolumeAttachments); len(left) > 0 {
		t.Errorf("after the detach Nova lists %+v", left)
	}
	wantCode(t, s.deleteVolume(c.VolumeId), codes.FailedPrecondition, second)

	if err := servers.Delete(t.Context(), l.nova, second).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the detach from the deleted server", func(ctx context.Context) error {
		request := &csi.ControllerUnpublishVolumeRequest{VolumeId: c.VolumeId, NodeId: second}
		return errOf(s.ControllerUnpublishVolume(ctx, request))
	})
	wantCode(t, s.deleteVolume(c.VolumeId), codes.FailedPrecondition, snapshot)
	must(s.DeleteSnapshot(t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: snapshot}))(t)
	wantCode(t, s.deleteVolume(c.VolumeId), codes.OK)
	s.wantLeft(0, 0)
}

func TestVolumeLeavesAShelvedServer(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	server, s := l.bootServers("shelved")[0].id, startStorage(l)
	c := s.provision("claim", oneGiB, access("ext4"), nil)
	s.attach(c, server)
	if err := servers.Shelve(t.Context(), l.nova, server).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	l.awaitServer(server, "SHELVED_OFFLOADED")
	s.detach(c, server)
	wantCode(t, s.deleteVolume(c.VolumeId), codes.OK)
	s.wantLeft(0, 0)
}

func TestVolumeDriverTakesUpRotatedCredential(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	keystone := watchKeystone(t, labEnv(t, "OS_AUTH_URL"))
	config := func(cred *applicationcredentials.ApplicationCredential) string {
		return l.credentialConfig(keystone.url, cred.ID, cred.Secret)
	}
	old, next := l.addCredential("old"), l.addCredential("next")
	l.configText = config(old)
	s := startStorage(l)
	oldToken := keystone.issued()[0]
	id := s.provision("claim", oneGiB, access("ext4"), nil).VolumeId

	if err := errors.Join(
		os.WriteFile(s.configFile+".new", []byte(config(next)), 0o600), os.Rename(s.configFile+".new", s.configFile),
		applicationcredentials.Delete(t.Context(), l.keystone, l.userID(), old.ID).ExtractErr(),
	); err != nil {
		t.Fatal(err)
	}
	eventually(t, "Cinder to refuse the old token", func(ctx context.Context) error {
		if err := callWith(ctx, oldToken, s.cinder.ServiceURL("types")); !gophercloud.ResponseCodeIs(err, 401) {
			return errors.Join(errors.New("it got no 401"), err)
		}
		return nil
	})
	wantCode(t, s.deleteVolume(id), codes.OK)
	s.wantLeft(0, 0)
}
