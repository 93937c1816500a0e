package nodeservice_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"cleat/internal/config"
	"cleat/internal/csi/nodeservice"
)

// firstBytes reads the start of a disk.
func firstBytes(t *testing.T, device string) []byte {
	t.Helper()
	f, err := os.Open(device)
	wantCode(t, err, codes.OK)
	defer f.Close()
	data := make([]byte, 4096)
	_, err = f.Read(data)
	wantCode(t, err, codes.OK)
	return data
}

func TestTheDeviceThatNovaNamesIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, nodeservice.Options{})
		bystander := n.attach(volumeB, 5*gib)
		wantCode(t, n.host.Format(bystander, "ext4"), codes.OK)
		n.attach(volumeB, 6*gib) // so that growing it would show
		before := firstBytes(t, bystander)
		req := n.stageRequest(volumeA, "ext4")
		req.PublishContext = map[string]string{"DevicePath": bystander}
		path := req.GetStagingTargetPath()

		wantCode(t, n.stage(req), codes.NotFound, volumeA[:20])
		n.attach(volumeA, gib)
		wantCode(t, n.stage(req), codes.OK)
		n.wantSize(volumeA, path, gib)

		// A reboot swaps the names.
		wantCode(t, n.unstage(volumeA), codes.OK)
		wantCode(t, n.host.Detach(volumeA), codes.OK)
		wantCode(t, n.host.Detach(volumeB), codes.OK)
		n.attach(volumeA, 2*gib)
		bystander = n.attach(volumeB, 6*gib)
		req.PublishContext["DevicePath"] = bystander
		wantCode(t, n.stage(req), codes.OK)
		_, err := n.expand(volumeA, path, 2*gib)
		wantCode(t, err, codes.OK)
		n.wantSize(volumeA, path, 2*gib)

		_, err = n.expand(volumeB, path, 6*gib)
		wantCode(t, err, codes.NotFound, "another disk")
		_, err = n.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: volumeB, VolumePath: path})
		wantCode(t, err, codes.NotFound, "another disk")
		if !bytes.Equal(before, firstBytes(t, bystander)) {
			t.Error("the disk that Nova named was changed")
		}
	})
}

func TestExpandFailsUntilTheGuestSeesTheNewSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t, nodeservice.Options{}) // rescan-on-resize is off
		sizeAfterRescan := gib
		n.host.Follow(func() map[string]int64 { return map[string]int64{volumeA: sizeAfterRescan} })
		wantCode(t, n.stage(n.stageRequest(volumeA, "xfs")), codes.OK)
		path := n.path("staging", volumeA)

		_, err := n.expand(volumeA, path, 2*gib)
		wantCode(t, err, codes.Unavailable, "1073741824", "2147483648")
		n.wantSize(volumeA, path, gib)

		sizeAfterRescan = 2 * gib
		if size, err := n.expand(volumeA, path, 2*gib); size != 2*gib {
			t.Errorf("got %d, %v, want 2 GiB", size, err)
		}
		n.wantSize(volumeA, path, 2*gib)
	})
}

func TestACopyIsMountedBesideItsSourceAndGrown(t *testing.T) {
	n := newNode(t, nodeservice.Options{})
	original := n.attach(volumeA, gib)
	wantCode(t, n.stage(n.stageRequest(volumeA, "xfs")), codes.OK)
	const data = "rows of a database"
	clone := n.attach(volumeB, gib)
	wantCode(t, os.WriteFile(clone, append(firstBytes(t, original)[:1024], data...), 0o600), codes.OK)
	n.attach(volumeB, 3*gib)

	req := n.stageRequest(volumeB, "xfs")
	req.VolumeContext = map[string]string{"cinder.csi.openstack.org/resizeRequired": "True"}
	wantCode(t, n.stage(req), codes.OK)
	n.wantSize(volumeA, n.path("staging", volumeA), gib)
	n.wantSize(volumeB, n.path("staging", volumeB), 3*gib)
	uuid := func(device string) string { return strings.Fields(string(firstBytes(t, device)))[2] }
	if uuid(clone) != uuid(original) || !bytes.Contains(firstBytes(t, clone), []byte(data)) {
		t.Error("the clone was formatted")
	}
}

func (n node) info() *csi.NodeGetInfoResponse {
	n.t.Helper()
	resp, err := n.NodeGetInfo(n.t.Context(), &csi.NodeGetInfoRequest{})
	wantCode(n.t, err, codes.OK)
	return resp
}

func TestTheAttachLimitFollowsTheSettingOrTheDisks(t *testing.T) {
	root := map[string]string{"block/vda/serial": ""}
	for name, c := range map[string]struct {
		sysfs   map[string]string
		setting int
		want    int64
	}{
		"root disk":           {root, 0, 25},
		"root disk is volume": {map[string]string{"block/vda/serial": volumeB[:20]}, 0, 25},
		"swap and ephemeral": {
			map[string]string{"block/vda/serial": "", "block/vdx/serial": "", "block/vdy/serial": ""}, 0, 23,
		},
		"virtio-scsi": {
			map[string]string{"block/sda/size": "1", "class/scsi_host/host2/proc_name": "virtio_scsi\n"}, 0, 255,
		},
		"SCSI for a CD only": {
			map[string]string{"block/vda/serial": "", "class/scsi_host/host2/proc_name": "virtio_scsi\n"}, 0, 25,
		},
		"setting":              {root, 40, 40},
		"setting is too large": {root, 1000, 256},
		"setting is negative":  {root, -1, 256},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, nodeservice.Options{BlockStorage: config.BlockStorage{NodeVolumeAttachLimit: c.setting}})
			for file, content := range c.sysfs {
				wantCode(t, os.MkdirAll(filepath.Dir(n.path("sys", file)), 0o750), codes.OK)
				wantCode(t, os.WriteFile(n.path("sys", file), []byte(content), 0o600), codes.OK)
			}
			n.attach(volumeA, gib) // Kubernetes counts this one itself
			if got := n.info().GetMaxVolumesPerNode(); got != c.want {
				t.Errorf("got %d, want %d", got, c.want)
			}
		})
	}
}

func TestAChangeOfZoneIsLoggedWithItsFix(t *testing.T) {
	state := t.TempDir()
	restartIn := func(zone string) string {
		var log bytes.Buffer
		n := newNode(t, nodeservice.Options{
			Identity: inZone(zone), WithTopology: true, StateDir: state, Log: slog.New(slog.NewTextHandler(&log, nil)),
		})
		if got := n.info().GetAccessibleTopology().GetSegments()[zoneKey]; got != zone {
			t.Errorf("reported zone %q, want %q", got, zone)
		}
		return log.String()
	}
	for range 2 {
		if log := restartIn("az1"); strings.Contains(log, "WARN") {
			t.Errorf("warned without a move: %s", log)
		}
	}
	for range 2 {
		log := restartIn("az2")
		for _, word := range []string{"WARN", "previousZone=az1", "kubectl label node NODE --overwrite " + zoneKey + "=az2"} {
			if !strings.Contains(log, word) {
				t.Errorf("the log lacks %q: %s", word, log)
			}
		}
	}
}

func TestTopology(t *testing.T) {
	for name, c := range map[string]struct {
		opts nodeservice.Options
		want map[string]string
	}{
		"off": {nodeservice.Options{AdditionalTopology: map[string]string{"rack": "7"}}, nil},
		"sanitised": {
			nodeservice.Options{WithTopology: true, Identity: inZone(" Hall 2 (west)")},
			map[string]string{zoneKey: "Hall-2-west"},
		},
		"additional": {
			nodeservice.Options{WithTopology: true, AdditionalTopology: map[string]string{"rack": "7", zoneKey: "nova"}},
			map[string]string{"rack": "7", zoneKey: "nova"},
		},
	} {
		info := newNode(t, c.opts).info()
		if diff := cmp.Diff(c.want, info.GetAccessibleTopology().GetSegments()); diff != "" || info.GetNodeId() != server {
			t.Errorf("%s: node %q, segments (-want +got):\n%s", name, info.GetNodeId(), diff)
		}
	}
}
