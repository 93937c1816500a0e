package nodeservice_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/csi/nodeservice"
	"cleat/internal/volume/disk/fakehost"
)

const (
	volumeA = "3f2b8c1e-7d4a-4e9b-a6c5-0123456789ab"
	volumeB = "91d0e7aa-52c3-4b18-8f6e-ba9876543210"
	server  = "c4a1f0d2-6b3e-4c57-9a88-5e2d7f10b6c3"
	zoneKey = "topology.cinder.csi.openstack.org/zone"
	gib     = int64(1) << 30
)

type node struct {
	*nodeservice.Service
	host *fakehost.Host
	t    *testing.T
}

func newNode(t *testing.T, opts nodeservice.Options) node {
	t.Helper()
	host := fakehost.New(t.TempDir())
	opts.Host = host
	if opts.Identity == nil {
		opts.Identity = inZone("az1")
	}
	return node{nodeservice.New(opts), host, t}
}

func inZone(zone string) func(context.Context) (nodeservice.Identity, error) {
	return func(context.Context) (nodeservice.Identity, error) {
		return nodeservice.Identity{ServerID: server, Zone: zone}, nil
	}
}

func (n node) path(parts ...string) string {
	return filepath.Join(n.host.Root(), filepath.Join(parts...))
}

func (n node) attach(id string, size int64) string {
	n.t.Helper()
	device, err := n.host.Attach(id, size)
	wantCode(n.t, err, codes.OK)
	return device
}

func filesystem(fsType string) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

func (n node) stageRequest(id, fsType string) *csi.NodeStageVolumeRequest {
	return &csi.NodeStageVolumeRequest{
		VolumeId:          id,
		StagingTargetPath: n.path("staging", id),
		VolumeCapability:  filesystem(fsType),
	}
}

func (n node) publishRequest(id string) *csi.NodePublishVolumeRequest {
	return &csi.NodePublishVolumeRequest{
		VolumeId:          id,
		StagingTargetPath: n.path("staging", id),
		TargetPath:        n.path("pod", id),
		VolumeCapability:  filesystem(""),
	}
}

func (n node) stage(req *csi.NodeStageVolumeRequest) error {
	_, err := n.NodeStageVolume(n.t.Context(), req)
	return err
}

func (n node) publish(req *csi.NodePublishVolumeRequest) error {
	_, err := n.NodePublishVolume(n.t.Context(), req)
	return err
}

func (n node) unstage(id string) error {
	req := &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: n.path("staging", id)}
	_, err := n.NodeUnstageVolume(n.t.Context(), req)
	return err
}

func (n node) expand(id, path string, bytes int64) (int64, error) {
	resp, err := n.NodeExpandVolume(n.t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: id, VolumePath: path, CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return resp.GetCapacityBytes(), err
}

func (n node) wantSize(id, path string, want int64) {
	n.t.Helper()
	resp, err := n.NodeGetVolumeStats(n.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: path})
	wantCode(n.t, err, codes.OK)
	if got := resp.GetUsage()[0]; got.GetUnit() != csi.VolumeUsage_BYTES || got.GetTotal() != want {
		n.t.Errorf("%s has %v, want %d bytes", path, got, want)
	}
}

func wantCode(t *testing.T, err error, code codes.Code, words ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func TestBadRequestsChangeNothing(t *testing.T) {
	type request = csi.NodePublishVolumeRequest
	for name, c := range map[string]struct {
		spoil func(*request)
		code  codes.Code
		says  string
	}{
		"no volume":       {func(r *request) { r.VolumeId = "" }, codes.InvalidArgument, "volume_id"},
		"no target":       {func(r *request) { r.TargetPath = "" }, codes.InvalidArgument, "target_path"},
		"relative target": {func(r *request) { r.TargetPath = "-o" }, codes.InvalidArgument, "absolute"},
		"root as target":  {func(r *request) { r.TargetPath = "/var/.." }, codes.InvalidArgument, "below the root"},
		"no capability":   {func(r *request) { r.VolumeCapability = nil }, codes.InvalidArgument, "volume_capability"},
		"no access type": {
			func(r *request) { r.VolumeCapability.AccessType = nil }, codes.InvalidArgument, "block or mount",
		},
		"no access mode": {
			func(r *request) { r.VolumeCapability.AccessMode = nil }, codes.InvalidArgument, "access mode",
		},
		"no staging path": {func(r *request) { r.StagingTargetPath = "" }, codes.FailedPrecondition, "NodeStageVolume"},
		"not staged":      {func(r *request) { r.StagingTargetPath += "2" }, codes.FailedPrecondition, volumeA},
		"inline volume": {func(r *request) {
			r.VolumeContext = map[string]string{"csi.storage.k8s.io/ephemeral": "true"}
		}, codes.Unimplemented, "generic ephemeral"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, nodeservice.Options{})
			n.attach(volumeA, gib)
			wantCode(t, n.stage(n.stageRequest(volumeA, "")), codes.OK)
			req := n.publishRequest(volumeA)
			c.spoil(req)
			wantCode(t, n.publish(req), c.code, c.says)
			if _, err := os.Stat(n.path("pod")); err == nil {
				t.Error("the target was made")
			}
		})
	}
}

func TestOneCallAtATimeChangesVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, nodeservice.Options{})
		n.attach(volumeB, gib)
		first := make(chan error)
		go func() { first <- n.stage(n.stageRequest(volumeA, "")) }()
		synctest.Wait() // it waits for its disk

		_, err := n.expand(volumeA, n.path("staging", volumeA), gib)
		wantCode(t, err, codes.Aborted, volumeA)
		wantCode(t, n.stage(n.stageRequest(volumeA, "")), codes.Aborted, volumeA)
		wantCode(t, n.publish(n.publishRequest(volumeA)), codes.Aborted, volumeA)
		wantCode(t, n.unstage(volumeA), codes.Aborted, volumeA)
		wantCode(t, n.stage(n.stageRequest(volumeB, "")), codes.OK)

		n.attach(volumeA, gib)
		wantCode(t, <-first, codes.OK)
		wantCode(t, n.unstage(volumeA), codes.OK)
	})
}

func TestReaderOnlyVolumeIsMountedReadOnly(t *testing.T) {
	n := newNode(t, nodeservice.Options{})
	wantCode(t, n.host.Format(n.attach(volumeA, gib), "ext4"), codes.OK)
	stage, publish := n.stageRequest(volumeA, "ext4"), n.publishRequest(volumeA)
	stage.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	publish.VolumeCapability = stage.GetVolumeCapability()
	for range 2 {
		wantCode(t, n.stage(stage), codes.OK)
		wantCode(t, n.publish(publish), codes.OK)
	}
	for _, path := range []string{stage.GetStagingTargetPath(), publish.GetTargetPath()} {
		if mounted, _ := n.host.MountAt(path); !mounted.ReadOnly {
			t.Errorf("%s is writable", path)
		}
	}
	wantCode(t, n.stage(n.stageRequest(volumeA, "ext4")), codes.AlreadyExists, "read-only")
}

func TestRawBlockIsNeverFormatted(t *testing.T) {
	n := newNode(t, nodeservice.Options{})
	device := n.attach(volumeA, gib)
	stage, publish := n.stageRequest(volumeA, ""), n.publishRequest(volumeA)
	stage.VolumeCapability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	publish.VolumeCapability = stage.GetVolumeCapability()
	wantCode(t, n.stage(stage), codes.OK)
	wantCode(t, n.publish(publish), codes.OK)
	n.attach(volumeA, 2*gib)
	_, err := n.expand(volumeA, publish.GetTargetPath(), 2*gib)
	wantCode(t, err, codes.OK)
	n.wantSize(volumeA, publish.GetTargetPath(), 2*gib)
	if found, _ := n.host.Probe(device); found.Type != "" {
		t.Errorf("the disk now holds %+v", found)
	}
}

func TestLeftoversAreFormattedOnlyWhenAnnounced(t *testing.T) {
	n := newNode(t, nodeservice.Options{})
	wantCode(t, os.WriteFile(n.attach(volumeA, gib), []byte("leftovers"), 0o600), codes.OK)
	n.attach(volumeA, gib)
	req := n.stageRequest(volumeA, "")
	for _, content := range []string{"", "true", "encrypted"} {
		req.VolumeContext = map[string]string{"cinder.csi.openstack.org/initialContent": content}
		wantCode(t, n.stage(req), codes.FailedPrecondition, volumeA, "unwiped-backend")
	}
	req.VolumeContext["cinder.csi.openstack.org/initialContent"] = "unwiped"
	wantCode(t, n.stage(req), codes.OK)
}

func TestHealth(t *testing.T) {
	n := newNode(t, nodeservice.Options{})
	want := func(reason string) {
		t.Helper()
		req := &csi.NodeGetVolumeHealthRequest{VolumeId: volumeA, VolumePublishPath: n.path("pod", volumeA)}
		resp, err := n.NodeGetVolumeHealth(t.Context(), req)
		wantCode(t, err, codes.OK)
		got := ""
		for _, entry := range resp.GetVolumeHealth().GetHealthStatuses() {
			got += entry.GetStatus().String() + " " + entry.GetReason()
		}
		if got != reason {
			t.Errorf("got %q, want %q", got, reason)
		}
	}
	n.attach(volumeA, gib)
	want("INACCESSIBLE NotMounted")
	wantCode(t, n.stage(n.stageRequest(volumeA, "")), codes.OK)
	wantCode(t, n.publish(n.publishRequest(volumeA)), codes.OK)
	want("")
	wantCode(t, n.host.Detach(volumeA), codes.OK)
	want("INACCESSIBLE DiskMissing")
}
