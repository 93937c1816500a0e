package nodeservice

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/volume/disk"
)

// NodeStageVolume implements csi.NodeServer. It ignores the device name in the publish context,
// which is Nova's guess.
func (s *Service) NodeStageVolume(
	ctx context.Context, req *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	id, capability := req.GetVolumeId(), req.GetVolumeCapability()
	if err := checkTarget(id, "staging_target_path", req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	if err := checkCapability(capability); err != nil {
		return nil, err
	}

	err := s.change("stage", id, func() error {
		if capability.GetBlock() != nil {
			return s.disks.StageBlock(ctx, id)
		}
		return s.disks.Stage(ctx, disk.Staging{
			VolumeID: id,
			Path:     req.GetStagingTargetPath(),
			FSType:   strings.ToLower(capability.GetMount().GetFsType()),
			Flags:    capability.GetMount().GetMountFlags(),
			ReadOnly: readerOnly(capability),
			Grow:     isSet(req.GetVolumeContext(), ResizeRequiredKey),
			Fresh:    freshContent(req.GetVolumeContext()),
		})
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// NodeUnstageVolume implements csi.NodeServer.
func (s *Service) NodeUnstageVolume(
	_ context.Context, req *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	if err := s.release("unstage", req.GetVolumeId(), "staging_target_path", req.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, nil
}

// NodePublishVolume implements csi.NodeServer.
func (s *Service) NodePublishVolume(
	ctx context.Context, req *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	if err := checkPublish(req); err != nil {
		return nil, err
	}

	err := s.change("publish", req.GetVolumeId(), func() error {
		return s.disks.Publish(ctx, disk.Publication{
			VolumeID:    req.GetVolumeId(),
			StagingPath: req.GetStagingTargetPath(),
			Path:        req.GetTargetPath(),
			Block:       req.GetVolumeCapability().GetBlock() != nil,
			ReadOnly:    req.GetReadonly(),
			ReaderOnly:  readerOnly(req.GetVolumeCapability()),
		})
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

// NodeUnpublishVolume implements csi.NodeServer.
func (s *Service) NodeUnpublishVolume(
	_ context.Context, req *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	if err := s.release("unpublish", req.GetVolumeId(), "target_path", req.GetTargetPath()); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (s *Service) release(action, volumeID, field, path string) error {
	if err := checkTarget(volumeID, field, path); err != nil {
		return err
	}
	return s.change(action, volumeID, func() error { return s.disks.Release(volumeID, path) })
}

// NodeExpandVolume implements csi.NodeServer.
func (s *Service) NodeExpandVolume(
	ctx context.Context, req *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	id := req.GetVolumeId()
	if err := checkVolumePath(id, "volume_path", req.GetVolumePath()); err != nil {
		return nil, err
	}
	if err := checkRange(req.GetCapacityRange()); err != nil {
		return nil, err
	}

	var size int64
	err := s.change("expand", id, func() (err error) {
		size, err = s.disks.Expand(ctx, disk.Expansion{
			VolumeID:    id,
			Path:        req.GetVolumePath(),
			StagingPath: req.GetStagingTargetPath(),
			Block:       req.GetVolumeCapability().GetBlock() != nil,
			Bytes:       req.GetCapacityRange().GetRequiredBytes(),
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

// NodeGetVolumeStats implements csi.NodeServer. It only reads, so it never makes another call wait.
func (s *Service) NodeGetVolumeStats(
	_ context.Context, req *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	if err := checkVolumePath(req.GetVolumeId(), "volume_path", req.GetVolumePath()); err != nil {
		return nil, err
	}
	usage, err := s.disks.Usage(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, toStatus("measure", req.GetVolumeId(), err)
	}

	resp := &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{volumeUsage(csi.VolumeUsage_BYTES, usage.Bytes)}}
	if usage.Inodes.Total > 0 { // btrfs and raw disks have no count
		resp.Usage = append(resp.Usage, volumeUsage(csi.VolumeUsage_INODES, usage.Inodes))
	}
	return resp, nil
}

func volumeUsage(unit csi.VolumeUsage_Unit, a disk.Amount) *csi.VolumeUsage {
	return &csi.VolumeUsage{Unit: unit, Total: a.Total, Used: a.Used, Available: a.Available}
}

// NodeGetVolumeHealth implements csi.NodeServer.
func (s *Service) NodeGetVolumeHealth(
	_ context.Context, req *csi.NodeGetVolumeHealthRequest,
) (*csi.NodeGetVolumeHealthResponse, error) {
	if err := required("volume_id", req.GetVolumeId()); err != nil {
		return nil, err
	}
	problem, err := s.disks.Diagnose(req.GetVolumeId(), req.GetVolumePublishPath())
	if err != nil {
		return nil, toStatus("examine", req.GetVolumeId(), err)
	}

	health := &csi.VolumeHealth{VolumeId: req.GetVolumeId()}
	if problem != nil {
		entry := &csi.VolumeHealth_VolumeHealthEntry{
			Status:  csi.VolumeHealthErrorType_INACCESSIBLE,
			Reason:  problem.Reason,
			Message: problem.Err.Error(),
		}
		if problem.Readable {
			entry.Status = csi.VolumeHealthErrorType_DEGRADED
		}
		health.HealthStatuses = append(health.HealthStatuses, entry)
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}
