package csi

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/internal/volume"
)

const (
	gib       = int64(volume.GiB)
	unknownID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
	// callLimit is the --timeout that the sidecars are deployed with.
	callLimit = 3 * time.Minute

	oneWriter   = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	manyWriters = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	manyReaders = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
)

type params = map[string]string

// setup is the cloud and the configuration of a test.
type setup struct {
	cinder       sim.CinderOptions
	blockStorage string // lines of that section
	noTopology   bool
	// reloadsConfig makes the client follow its file. That costs a read every few simulated seconds.
	reloadsConfig bool
	lag           map[sim.Service]time.Duration
}

func withQuotas(quotas map[string]int) setup { return setup{cinder: sim.CinderOptions{Quotas: quotas}} }

// clusterMark is the metadata that the driver writes on all that it creates.
func clusterMark() params { return params{"cinder.csi.openstack.org/cluster": "prod"} }

// rig is the controller service with the real client, against a simulated cloud, on a fake clock.
type rig struct {
	*Controller
	setup
	t          *testing.T
	cloud      *sim.Cloud
	configFile string
	connection *connection
	a, b       string // servers in az1
}

// connection is one process's transport to the cloud. Cutting it stands for the end of that process.
type connection struct {
	*sim.Cloud
	cut atomic.Bool
}

func (w *connection) RoundTrip(r *http.Request) (*http.Response, error) {
	if w.cut.Load() {
		return nil, errors.New("the process has ended")
	}
	return w.Cloud.RoundTrip(r)
}

// runSim runs a subtest with a new rig.
func runSim(t *testing.T, name string, s setup, test func(*rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(newRig(t, s, 0)) })
	})
}

func newRig(t *testing.T, s setup, seed uint64) *rig {
	r := &rig{setup: s, t: t, cloud: sim.New(sim.Options{Cinder: s.cinder, RandomSeed: seed, ReadLag: s.lag})}
	r.a = r.cloud.AddServer(sim.ServerSpec{Name: "a"}).ID
	r.b = r.cloud.AddServer(sim.ServerSpec{Name: "b"}).ID
	r.cloud.AddVolumeType(sim.VolumeType{Name: "luks", Encrypted: true})
	r.configFile = simtest.ConfigFile(t, r.cloud.CloudConf(sim.BaseURL)+"[BlockStorage]\n"+s.blockStorage)
	r.start()
	r.cloud.ResetRequests()
	t.Cleanup(func() { time.Sleep(time.Minute) }) // for the shared reads to end
	return r
}

// start replaces the controller with one that remembers nothing.
func (r *rig) start() {
	load := func() (*config.Config, error) { return config.LoadFiles([]string{r.configFile}, "", noEnv) }
	settings := must(load())(r.t)
	r.connection = &connection{Cloud: r.cloud}
	clientOptions := openstack.Options{Transport: r.connection}
	if r.reloadsConfig {
		clientOptions.Reload = load
	}
	client := must(openstack.Connect(r.t.Context(), settings, clientOptions))(r.t)
	r.t.Cleanup(client.Close)

	service := volume.New(r.t.Context(), client, volume.Options{Cluster: "prod", BlockStorage: settings.BlockStorage})
	r.Controller = NewController(ControllerOptions{
		Clouds:         map[string]*volume.Service{"": service},
		WithTopology:   !r.noTopology,
		IgnoreVolumeAZ: settings.BlockStorage.IgnoreVolumeAZ,
	})
}

func noEnv(string) string { return "" }

// call makes a call as a sidecar does.
func call[Q, A any](t *testing.T, method func(context.Context, Q) (A, error), request Q) (A, error) {
	ctx, cancel := context.WithTimeout(t.Context(), callLimit)
	defer cancel()
	return method(ctx, request)
}

// setOutcome makes all of Cinder's and Nova's background work of a kind end so, until the next call.
func (r *rig) setOutcome(kind sim.Work, outcome sim.Outcome) {
	r.cloud.Configure(func(o *sim.Options) {
		o.Cinder.Outcome = func(work sim.Work) sim.Outcome { return map[sim.Work]sim.Outcome{kind: outcome}[work] }
	})
}

func (r *rig) resetOutcome() { r.setOutcome("", sim.Succeeds) }

func filesystem(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: "ext4"}},
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
	}
}

func block(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	capability := filesystem(mode)
	capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	return capability
}

func inZones(zones ...string) []*spec.Topology {
	var topologies []*spec.Topology
	for _, zone := range zones {
		topologies = append(topologies, &spec.Topology{Segments: params{ZoneKey: zone}})
	}
	return topologies
}

// option changes a request for 1 GiB of ext4.
type option func(*spec.CreateVolumeRequest)

func class(parameters params) option {
	return func(r *spec.CreateVolumeRequest) { r.Parameters = parameters }
}

func sized(required, limit int64) option {
	return func(r *spec.CreateVolumeRequest) {
		r.CapacityRange = &spec.CapacityRange{RequiredBytes: required, LimitBytes: limit}
	}
}

func usedAs(capability *spec.VolumeCapability) option {
	return func(r *spec.CreateVolumeRequest) { r.VolumeCapabilities = []*spec.VolumeCapability{capability} }
}

// within allows the zones, and prefers them in that order.
func within(zones ...string) option {
	return func(r *spec.CreateVolumeRequest) {
		r.AccessibilityRequirements = &spec.TopologyRequirement{Requisite: inZones(zones...), Preferred: inZones(zones...)}
	}
}

func cloneOf(id string) option {
	return func(r *spec.CreateVolumeRequest) {
		r.VolumeContentSource = &spec.VolumeContentSource{
			Type: &spec.VolumeContentSource_Volume{Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: id}},
		}
	}
}

func restoreOf(id string) option {
	return func(r *spec.CreateVolumeRequest) {
		r.VolumeContentSource = &spec.VolumeContentSource{
			Type: &spec.VolumeContentSource_Snapshot{Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: id}},
		}
	}
}

func claim(name string, options ...option) *spec.CreateVolumeRequest {
	request := &spec.CreateVolumeRequest{Name: name, VolumeCapabilities: []*spec.VolumeCapability{filesystem(oneWriter)}}
	for _, w := range options {
		w(request)
	}
	return request
}

func (r *rig) create(name string, options ...option) (*spec.Volume, error) {
	response, err := call(r.t, r.CreateVolume, claim(name, options...))
	return response.GetVolume(), err
}

// provision creates a volume and returns its ID.
func (r *rig) provision(name string, options ...option) string {
	r.t.Helper()
	return must(r.create(name, options...))(r.t).GetVolumeId()
}

// attached provisions a volume and publishes it on server a.
func (r *rig) attached(name string) string {
	r.t.Helper()
	id := r.provision(name)
	r.want(r.publish(id, r.a), codes.OK)
	return id
}

func (r *rig) remove(id string) error {
	return errOf(call(r.t, r.DeleteVolume, &spec.DeleteVolumeRequest{VolumeId: id}))
}

func (r *rig) publish(id, server string) error { return r.publishAs(id, server, filesystem(oneWriter)) }

func (r *rig) publishAs(id, server string, capability *spec.VolumeCapability) error {
	request := &spec.ControllerPublishVolumeRequest{VolumeId: id, NodeId: server, VolumeCapability: capability}
	return errOf(call(r.t, r.ControllerPublishVolume, request))
}

func (r *rig) unpublish(id, server string) error {
	request := &spec.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: server}
	return errOf(call(r.t, r.ControllerUnpublishVolume, request))
}

func (r *rig) expand(id string, size int64) (*spec.ControllerExpandVolumeResponse, error) {
	request := &spec.ControllerExpandVolumeRequest{
		VolumeId:      id,
		CapacityRange: &spec.CapacityRange{RequiredBytes: size},
	}
	return call(r.t, r.ControllerExpandVolume, request)
}

func (r *rig) modify(id string, parameters params) error {
	request := &spec.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: parameters}
	return errOf(call(r.t, r.ControllerModifyVolume, request))
}

var asBackup = params{"type": "backup"}

func (r *rig) snapshot(name, volumeID string, parameters params) (string, error) {
	request := &spec.CreateSnapshotRequest{Name: name, SourceVolumeId: volumeID, Parameters: parameters}
	response, err := call(r.t, r.CreateSnapshot, request)
	if err == nil && !response.GetSnapshot().GetReadyToUse() {
		r.t.Errorf("snapshot %s was handed out before it was ready", name)
	}
	return response.GetSnapshot().GetSnapshotId(), err
}

func (r *rig) removeSnapshot(id string) error {
	return errOf(call(r.t, r.DeleteSnapshot, &spec.DeleteSnapshotRequest{SnapshotId: id}))
}

// stored is Cinder's record of a volume.
func (r *rig) stored(id string) sim.Volume {
	r.t.Helper()
	for _, v := range r.cloud.Volumes() {
		if v.ID == id {
			return v
		}
	}
	r.t.Fatalf("volume %s does not exist", id)
	return sim.Volume{}
}

// wantLeft checks how many volumes, snapshots and backups exist.
func (r *rig) wantLeft(volumes, snapshots, backups int) {
	r.t.Helper()
	same(r.t, "volumes, snapshots and backups",
		[]int{len(r.cloud.Volumes()), len(r.cloud.Snapshots()), len(r.cloud.Backups())}, []int{volumes, snapshots, backups})
}

// wantNoWrites checks the requests that action causes.
func (r *rig) wantNoWrites(action func()) {
	r.t.Helper()
	r.cloud.ResetRequests()
	action()
	if writes := r.cloud.Requests().Writes(); len(writes) > 0 {
		r.t.Errorf("unwanted writes:\n%s", writes)
	}
}

func (r *rig) want(err error, code codes.Code, phrases ...string) {
	r.t.Helper()
	wantCode(r.t, err, code, phrases...)
}

func wantCode(t *testing.T, err error, code codes.Code, phrases ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want %s", err, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q is missing from: %v", phrase, err)
		}
	}
}

func errOf[T any](_ T, err error) error { return err }

// must(f())(t) is f's result, or fails the test with f's error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func same[T any](t *testing.T, what string, have, want T) {
	t.Helper()
	if diff := cmp.Diff(want, have, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// concurrently runs count actions at once, and counts the codes that they end with.
func concurrently(count int, action func(i int) error) map[codes.Code]int {
	errs := make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		running.Go(func() { errs[i] = action(i) })
	}
	running.Wait()
	ends := map[codes.Code]int{}
	for _, err := range errs {
		ends[status.Code(err)]++
	}
	return ends
}
