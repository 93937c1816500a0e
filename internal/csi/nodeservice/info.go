package nodeservice

import (
	"context"
	"maps"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/fault"
	"cleat/internal/volume"
)

const (
	zoneKey        = "topology.cinder.csi.openstack.org/zone"
	maxAttachLimit = 256
)

// NodeGetInfo implements csi.NodeServer.
func (s *Service) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	identity, err := s.opts.Identity(ctx)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "find out which server this is: %v", err)
	}
	limit, err := s.attachLimit()
	if err != nil {
		return nil, status.Error(codes.Internal, err.Error())
	}

	resp := &csi.NodeGetInfoResponse{NodeId: identity.ServerID, MaxVolumesPerNode: int64(limit)}
	if s.opts.WithTopology {
		segments := map[string]string{zoneKey: volume.ZoneLabel(identity.Zone)}
		maps.Copy(segments, s.opts.AdditionalTopology)
		resp.AccessibleTopology = &csi.Topology{Segments: segments}
		s.logZone(identity.ServerID, segments[zoneKey])
	}
	return resp, nil
}

// attachLimit is the configured limit or, without one, an estimate from the kind of disks that the server has.
func (s *Service) attachLimit() (int, error) {
	switch limit := s.opts.BlockStorage.NodeVolumeAttachLimit; {
	case limit < 0 || limit > maxAttachLimit:
		return maxAttachLimit, nil
	case limit > 0:
		return limit, nil
	}

	estimate, err := s.disks.AttachLimit()
	if err != nil {
		return 0, fault.Errorf("estimate how many volumes fit: %w", err).
			WithFix("set [BlockStorage] node-volume-attach-limit")
	}
	return estimate, nil
}
