// Package nodeservice is the CSI node service. It checks requests, lets one call at a time change
// a volume, and turns package disk's errors into gRPC codes. It needs no cloud credentials.
//
// volume.go has the calls on a volume: stage, publish, expand, unpublish and unstage. request.go checks their
// requests. info.go reports the server's ID, zone and attach limit, and zonechange.go explains a change of zone.
package nodeservice

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/volume/disk"
)

// Identity says which server this is.
type Identity struct {
	// ServerID is Nova's ID of the server.
	ServerID string
	// Zone is Nova's name of its availability zone.
	Zone string
}

// Options configure a Service.
type Options struct {
	// Identity is called only by NodeGetInfo, so mounts keep working while metadata is out of reach.
	Identity           func(context.Context) (Identity, error)
	BlockStorage       config.BlockStorage
	WithTopology       bool
	AdditionalTopology map[string]string
	// Log may be nil.
	Log *slog.Logger

	// StateDir is a folder that outlives the process, in which the zone is noted so that a move of
	// the server can be explained. It may be empty.
	StateDir string
	// Host replaces the real machine; see package fakehost.
	Host disk.Host
}

// Service is a csi.NodeServer.
type Service struct {
	csi.UnimplementedNodeServer

	opts  Options
	disks *disk.Manager
	// busy holds the IDs of the volumes that a call is changing.
	busy sync.Map
}

// New returns a Service. It does no I/O.
func New(opts Options) *Service {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	if opts.Host == nil {
		opts.Host = disk.NewMachine()
	}
	return &Service{opts: opts, disks: disk.NewManager(opts.Host, opts.Log)}
}

// change runs work unless another call is changing the volume, and returns a gRPC error.
func (s *Service) change(action, volumeID string, work func() error) error {
	_, taken := s.busy.LoadOrStore(volumeID, true)
	if taken {
		err := fault.Errorf("%s volume %s: an earlier call for it is still running", action, volumeID).
			WithFix("try again")
		return status.Error(codes.Aborted, err.Error())
	}
	defer s.busy.Delete(volumeID)

	err := work()
	return toStatus(action, volumeID, err)
}

func toStatus(action, volumeID string, err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codeOf(err), "%s volume %s: %v", action, volumeID, err)
}

func codeOf(err error) codes.Code {
	switch {
	case errors.Is(err, context.Canceled):
		return codes.Canceled
	case errors.Is(err, context.DeadlineExceeded):
		return codes.DeadlineExceeded
	case errors.Is(err, disk.ErrNotFound):
		return codes.NotFound
	case errors.Is(err, disk.ErrConflict):
		return codes.AlreadyExists
	case errors.Is(err, disk.ErrRefused):
		return codes.FailedPrecondition
	case errors.Is(err, disk.ErrUnsupported):
		return codes.InvalidArgument
	case errors.Is(err, disk.ErrTooSmall):
		return codes.Unavailable
	}
	return codes.Internal
}

// NodeGetCapabilities implements csi.NodeServer.
func (*Service) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	resp := &csi.NodeGetCapabilitiesResponse{}
	for _, kind := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
	} {
		resp.Capabilities = append(resp.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}},
		})
	}
	return resp, nil
}
