package rig

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Sidecars calls a CSI controller service as the provisioner and the attacher do: each call until it succeeds.
type Sidecars struct {
	// Endpoint is where the driver must listen.
	Endpoint string
	conn     *grpc.ClientConn
	driver   csi.ControllerClient
}

// NewSidecars waits for a driver at a new socket, also after a restart.
func NewSidecars(t testing.TB) *Sidecars {
	t.Helper()
	dir := Must(os.MkdirTemp("", "csi")) // t.TempDir can be too long for a socket
	s := &Sidecars{Endpoint: "unix://" + filepath.Join(dir, "csi.sock")}
	const redial, longestList = 100 * time.Millisecond, 64 << 20
	s.conn = Must(grpc.NewClient(s.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(longestList)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: redial, MaxDelay: redial},
			MinConnectTimeout: time.Minute,
		})))

	s.driver = csi.NewControllerClient(s.conn)
	t.Cleanup(func() {
		Check(s.conn.Close())
		Check(os.RemoveAll(dir))
	})
	return s
}

// retry repeats a call until it succeeds or ctx ends, and returns its last result. It pauses for a second after each
// failure, as the sidecars do at first, but does not back off.
func retry[Request, Answer any](
	ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Answer, error), request Request,
) (answer Answer, err error) {
	const immediate, sliding = true, true
	pause := wait.Backoff{Duration: time.Second}.DelayFunc()
	_ = pause.Until(ctx, immediate, sliding, func(ctx context.Context) (bool, error) {
		answer, err = call(ctx, request)
		return err == nil, nil
	})
	return answer, err
}

func filesystem() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}

// Ready returns when the driver answers.
func (s *Sidecars) Ready(ctx context.Context) error {
	_, err := retry(ctx, s.driver.ControllerGetCapabilities, &csi.ControllerGetCapabilitiesRequest{})
	return err
}

// Create makes a volume of 1 GiB for a pod in the zone az1, and returns its ID.
func (s *Sidecars) Create(ctx context.Context, name string) (string, error) {
	zone := []*csi.Topology{{Segments: map[string]string{"topology.cinder.csi.openstack.org/zone": "az1"}}}
	answer, err := retry(ctx, s.driver.CreateVolume, &csi.CreateVolumeRequest{
		Name:                      name,
		CapacityRange:             &csi.CapacityRange{RequiredBytes: 1 << 30},
		VolumeCapabilities:        []*csi.VolumeCapability{filesystem()},
		AccessibilityRequirements: &csi.TopologyRequirement{Requisite: zone, Preferred: zone},
	})
	return answer.GetVolume().GetVolumeId(), err
}

// Attach gives a server the volume.
func (s *Sidecars) Attach(ctx context.Context, id, serverID string) error {
	_, err := retry(ctx, s.driver.ControllerPublishVolume, &csi.ControllerPublishVolumeRequest{
		VolumeId:         id,
		NodeId:           serverID,
		VolumeCapability: filesystem(),
	})
	return err
}

// Detach takes the volume away from a server.
func (s *Sidecars) Detach(ctx context.Context, id, serverID string) error {
	_, err := retry(ctx, s.driver.ControllerUnpublishVolume, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: id,
		NodeId:   serverID,
	})
	return err
}

// Delete removes a volume.
func (s *Sidecars) Delete(ctx context.Context, id string) error {
	_, err := retry(ctx, s.driver.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

// Cycle creates, attaches, detaches and deletes a volume.
func (s *Sidecars) Cycle(ctx context.Context, name, serverID string) error {
	id, err := s.Create(ctx, name)
	if err != nil {
		return err
	}
	if err := s.Attach(ctx, id, serverID); err != nil {
		return err
	}
	if err := s.Detach(ctx, id, serverID); err != nil {
		return err
	}
	return s.Delete(ctx, id)
}

// Count lists all volumes in one call, as the attacher does by default.
func (s *Sidecars) Count(ctx context.Context) (int, error) {
	answer, err := retry(ctx, s.driver.ListVolumes, &csi.ListVolumesRequest{})
	return len(answer.GetEntries()), err
}
