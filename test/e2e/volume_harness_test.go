//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"cleat/internal/localkube/child"
	"cleat/internal/sim/simtest"
)

const (
	csiDriverName = "cinder.csi.openstack.org"
	csiZoneKey    = "topology.cinder.csi.openstack.org/zone"
	csiClusterKey = "cinder.csi.openstack.org/cluster"
	oneGiB        = int64(1) << 30
)

func newUUID() string { return uuid.NewString() }

// csiProcess is a running `cleat csi`.
type csiProcess struct {
	*child.Process
	conn *grpc.ClientConn
}

// startCSI runs the driver, behind the command in prefix if there is one. The test reaches it at socket.
func startCSI(t *testing.T, prefix []string, socket string, flags ...string) *csiProcess {
	t.Helper()
	args := slices.Concat(prefix, []string{labEnv(t, "CLEAT_BINARY"), "csi", "--endpoint=unix://" + socket},
		flags, []string{"--cloud-config=" + driveOnlyConfig(t)})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}
	p := &csiProcess{Process: must(child.Start(cmd, filepath.Join(t.TempDir(), "csi.log")))(t)}

	reconnect := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: time.Second, MaxDelay: time.Second}, MinConnectTimeout: time.Minute,
	})
	p.conn = must(grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), reconnect))(t)
	t.Cleanup(func() {
		p.conn.Close()
		p.Kill()
		if t.Failed() {
			t.Logf("the log of the driver at %s:\n%s", socket, p.Log())
		}
	})
	eventually(t, "the driver to answer", func(ctx context.Context) error {
		if err := p.Err(); err != nil {
			t.Fatal(err)
		}
		_, err := csi.NewIdentityClient(p.conn).Probe(ctx, &csi.ProbeRequest{})
		return err
	})
	return p
}

// driveOnlyConfig writes a file without a credential that allows only the config drive as a source
// of metadata. The test fails if the driver turns to the service all the same.
func driveOnlyConfig(t *testing.T) string {
	t.Helper()
	service := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the driver asked the metadata service for %s", r.URL)
	}))
	t.Cleanup(service.Close)
	return simtest.ConfigFile(t, "[Metadata]\nsearch-order=configDrive\nservice-url="+service.URL+"\n")
}

func configFlag(t *testing.T, text string) string {
	t.Helper()
	return "--cloud-config=" + simtest.ConfigFile(t, text)
}

// shortTempDir is for sockets, whose paths have a limit that t.TempDir can exceed.
func shortTempDir(t *testing.T) string {
	t.Helper()
	dir := must(os.MkdirTemp("", "csi"))(t)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// storage is the controller service, and makes the calls of the provisioner, attacher, resizer and snapshotter.
type storage struct {
	*lab
	csi.ControllerClient
	socket, configFile string
	cinder             *gophercloud.ServiceClient
}

// storage has no driver behind it, and serves only to list and sweep the test's volumes.
func (l *lab) storage() *storage {
	l.t.Helper()
	return &storage{lab: l, cinder: must(openstack.NewBlockStorageV3(l.provider, gophercloud.EndpointOpts{}))(l.t)}
}

// startStorage must come after the servers are booted, so that volumes are removed before them.
func startStorage(l *lab, flags ...string) *storage {
	t := l.t
	t.Helper()
	s := l.storage()
	s.socket, s.configFile = filepath.Join(shortTempDir(t), "controller.sock"), simtest.ConfigFile(t, l.configText)
	t.Cleanup(s.sweepVolumes)
	driver := startCSI(t, nil, s.socket, append(flags, "--provide-node-service=false",
		"--cloud-config="+s.configFile, "--cluster="+l.name, "--user-agent="+l.name)...)
	s.ControllerClient = csi.NewControllerClient(driver.conn)
	return s
}

// leftovers lists this test's volumes and snapshots.
func (s *storage) leftovers() ([]volumes.Volume, []snapshots.Snapshot) {
	s.t.Helper()
	return slices.DeleteFunc(listAll(s.t, volumes.List(s.cinder, nil), volumes.ExtractVolumes),
			func(v volumes.Volume) bool { return v.Metadata[csiClusterKey] != s.name }),
		slices.DeleteFunc(listAll(s.t, snapshots.ListDetail(s.cinder, nil), snapshots.ExtractSnapshots),
			func(v snapshots.Snapshot) bool { return v.Metadata[csiClusterKey] != s.name })
}

func (s *storage) sweepVolumes() {
	eventually(s.t, "the removal of the volumes", func(ctx context.Context) error {
		left, _ := s.leftovers()
		var errs []error
		for _, v := range left {
			errs = append(errs, fmt.Errorf("%s is %s", v.ID, v.Status))
			for _, attachment := range v.Attachments {
				errs = append(errs, volumeattach.Delete(ctx, s.nova, attachment.ServerID, v.ID).ExtractErr())
			}
			errs = append(errs, volumes.Delete(ctx, s.cinder, v.ID, volumes.DeleteOpts{Cascade: true}).ExtractErr())
		}
		return errors.Join(errs...)
	})
}

// claim is a volume and the way it is used.
type claim struct {
	*csi.Volume
	capability *csi.VolumeCapability
}

// access asks for a filesystem, or for a raw block volume if fsType is "block".
func access(fsType string, flags ...string) *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: flags}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	if fsType == "block" {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

func (s *storage) provision(
	name string, size int64, capability *csi.VolumeCapability, source *csi.VolumeContentSource,
) claim {
	s.t.Helper()
	volume := must(s.create(s.request(name, size, capability, source)))(s.t)
	return claim{Volume: volume, capability: capability}
}

func (s *storage) request(
	name string, size int64, capability *csi.VolumeCapability, source *csi.VolumeContentSource,
) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: name + "-" + s.name, CapacityRange: &csi.CapacityRange{RequiredBytes: size},
		VolumeCapabilities: []*csi.VolumeCapability{capability}, VolumeContentSource: source,
		AccessibilityRequirements: &csi.TopologyRequirement{
			Requisite: []*csi.Topology{{Segments: map[string]string{csiZoneKey: labZone}}},
		},
	}
}

func (s *storage) attach(c claim, serverID string) map[string]string {
	s.t.Helper()
	return must(s.ControllerPublishVolume(s.t.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: c.VolumeId, NodeId: serverID, VolumeCapability: c.capability, VolumeContext: c.VolumeContext,
	}))(s.t).GetPublishContext()
}

func (s *storage) detach(c claim, serverID string) {
	s.t.Helper()
	request := &csi.ControllerUnpublishVolumeRequest{VolumeId: c.VolumeId, NodeId: serverID}
	must(s.ControllerUnpublishVolume(s.t.Context(), request))(s.t)
}

// guest is the inside of a server: a mount namespace whose /dev has its config drive and a loop
// device for each attached volume. The mounts and the loop devices end with it.
type guest struct {
	server
	t   *testing.T
	pid string
	// dir is the same inside and outside, but for the mounts below it.
	dir string
}

// startGuest runs the lab's hypervisor for a server, behind the command in prefix if there is one.
func startGuest(t *testing.T, s server, prefix ...string) *guest {
	t.Helper()
	g := &guest{server: s, t: t, dir: shortTempDir(t)}
	ready := filepath.Join(g.dir, "ready")
	words := slices.Concat(prefix, []string{
		must(filepath.Abs("../lab/disks"))(t), "run", s.id, "--", "sh", "-c", `touch "$0" && exec sleep infinity`, ready,
	})
	cmd := exec.Command(words[0], words[1:]...)
	process := must(child.Start(cmd, filepath.Join(t.TempDir(), "disks.log")))(t)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("the hypervisor of %s:\n%s", s.name, process.Log())
		}
	})
	eventually(t, "the disks of "+s.name, func(context.Context) error {
		if err := process.Err(); err != nil {
			t.Fatal(err)
		}
		_, err := os.Stat(ready)
		return err
	})
	g.pid = fmt.Sprint(cmd.Process.Pid)
	return g
}

// inside gives the path by which the test reaches a path of the guest.
func (g *guest) inside(path string) string { return "/proc/" + g.pid + "/root" + path }

func (g *guest) enter() []string { return []string{"nsenter", "--target", g.pid, "--mount", "--"} }

// run runs a shell script in the guest, with args as $1 and so on.
func (g *guest) run(script string, args ...string) string {
	g.t.Helper()
	words := slices.Concat(g.enter(), []string{"sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin\n" + script, "sh"}, args)
	cmd := exec.CommandContext(g.t.Context(), words[0], words[1:]...)
	cmd.Stderr = g.t.Output()
	return strings.TrimSpace(string(must(cmd.Output())(g.t)))
}

// awaitDevice returns the guest's link to the loop device of a volume.
func (g *guest) awaitDevice(c claim) string {
	g.t.Helper()
	link := "/dev/disk/by-id/virtio-" + c.VolumeId[:20]
	eventually(g.t, link, func(context.Context) error {
		_, err := os.Stat(g.inside(link))
		return err
	})
	return link
}

// nodePlugin is a guest's node service, and makes the kubelet's calls.
type nodePlugin struct {
	*guest
	csi.NodeClient
	socket string
}

func startNodePlugin(g *guest, flags ...string) *nodePlugin {
	g.t.Helper()
	n := &nodePlugin{guest: g, socket: filepath.Join(g.dir, "node.sock")}
	driver := startCSI(g.t, g.enter(), n.socket, append(flags, "--provide-controller-service=false")...)
	n.NodeClient = csi.NewNodeClient(driver.conn)
	return n
}

func (n *nodePlugin) stagingPath(c claim) string { return filepath.Join(n.dir, "staging", c.VolumeId) }
func (n *nodePlugin) podPath(c claim) string     { return filepath.Join(n.dir, "pod", c.VolumeId) }

func (n *nodePlugin) stage(c claim) error {
	_, err := n.NodeStageVolume(n.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: c.VolumeId, StagingTargetPath: n.stagingPath(c),
		VolumeCapability: c.capability, VolumeContext: c.VolumeContext,
	})
	return err
}

func (n *nodePlugin) publish(c claim, path string, readOnly bool) {
	n.t.Helper()
	must(n.NodePublishVolume(n.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: c.VolumeId, StagingTargetPath: n.stagingPath(c), TargetPath: path, Readonly: readOnly,
		VolumeCapability: c.capability, VolumeContext: c.VolumeContext,
	}))(n.t)
}

func (n *nodePlugin) unpublish(c claim, path string) {
	n.t.Helper()
	request := &csi.NodeUnpublishVolumeRequest{VolumeId: c.VolumeId, TargetPath: path}
	must(n.NodeUnpublishVolume(n.t.Context(), request))(n.t)
}

// mount stages and publishes an attached volume, twice over, and returns the pod's path in the guest.
func (n *nodePlugin) mount(c claim) string {
	n.t.Helper()
	for range 2 {
		if err := n.stage(c); err != nil {
			n.t.Fatal(err)
		}
		n.publish(c, n.podPath(c), false)
	}
	return n.podPath(c)
}

func (n *nodePlugin) unmount(c claim) {
	n.t.Helper()
	for range 2 {
		n.unpublish(c, n.podPath(c))
		request := &csi.NodeUnstageVolumeRequest{VolumeId: c.VolumeId, StagingTargetPath: n.stagingPath(c)}
		must(n.NodeUnstageVolume(n.t.Context(), request))(n.t)
	}
	if table := n.run("cat /proc/self/mountinfo"); strings.Contains(table, c.VolumeId) {
		n.t.Errorf("volume %s is still mounted:\n%s", c.VolumeId, table)
	}
}

func (n *nodePlugin) totalBytes(c claim) int64 {
	n.t.Helper()
	request := &csi.NodeGetVolumeStatsRequest{VolumeId: c.VolumeId, VolumePath: n.podPath(c)}
	return must(n.NodeGetVolumeStats(n.t.Context(), request))(n.t).GetUsage()[0].GetTotal()
}

// expand makes the resizer's call and then the kubelet's.
func (n *nodePlugin) expand(s *storage, c claim, size int64) {
	n.t.Helper()
	capacity := &csi.CapacityRange{RequiredBytes: size}
	must(s.ControllerExpandVolume(n.t.Context(), &csi.ControllerExpandVolumeRequest{
		VolumeId: c.VolumeId, CapacityRange: capacity, VolumeCapability: c.capability,
	}))(n.t)
	grown := must(n.NodeExpandVolume(n.t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: c.VolumeId, VolumePath: n.podPath(c), StagingTargetPath: n.stagingPath(c),
		CapacityRange: capacity, VolumeCapability: c.capability,
	}))(n.t)
	if grown.GetCapacityBytes() != size {
		n.t.Errorf("the volume grew to %d bytes, want %d", grown.GetCapacityBytes(), size)
	}
	n.wantAbout(c, size)
}

// wantAbout allows for a filesystem's own overhead.
func (n *nodePlugin) wantAbout(c claim, size int64) {
	n.t.Helper()
	if got := n.totalBytes(c); got > size || got < size*9/10 {
		n.t.Errorf("volume %s offers %d bytes, want nearly %d", c.VolumeId, got, size)
	}
}
