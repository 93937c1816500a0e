package nodeservice

import (
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/fault"
	"cleat/internal/volume/disk"
)

// Keys of a volume's context.
const (
	// ResizeRequiredKey is "true" on a copy, whose filesystem may be smaller than the volume.
	ResizeRequiredKey = "cinder.csi.openstack.org/resizeRequired"
	// InitialContentKey says why a new volume may not read as zeros: ContentEncrypted or ContentUnwiped.
	InitialContentKey = "cinder.csi.openstack.org/initialContent"

	ephemeralKey = "csi.storage.k8s.io/ephemeral"
)

// Values of InitialContentKey.
const (
	ContentEncrypted = "encrypted"
	ContentUnwiped   = "unwiped"
)

func isSet(volumeContext map[string]string, key string) bool {
	return strings.EqualFold(volumeContext[key], "true")
}

// freshContent says what the volume reads as while it is blank. An unknown value gets the strictest answer.
func freshContent(volumeContext map[string]string) disk.Fresh {
	switch volumeContext[InitialContentKey] {
	case ContentEncrypted:
		return disk.FreshNoise
	case ContentUnwiped:
		return disk.FreshLeftovers
	}
	return disk.FreshZeros
}

func readerOnly(capability *csi.VolumeCapability) bool {
	mode := capability.GetAccessMode().GetMode()
	return mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

func required(field, value string) error {
	if value == "" {
		return status.Errorf(codes.InvalidArgument, "%s is required", field)
	}
	return nil
}

// checkVolumePath checks that a call names a volume and a path.
func checkVolumePath(volumeID, field, path string) error {
	if err := required("volume_id", volumeID); err != nil {
		return err
	}
	return required(field, path)
}

// checkTarget checks the fields that every call which mounts or unmounts has.
func checkTarget(volumeID, field, path string) error {
	if err := checkVolumePath(volumeID, field, path); err != nil {
		return err
	}
	return checkPath(field, path)
}

func checkPath(field, path string) error {
	if !filepath.IsAbs(path) || filepath.Clean(path) == "/" {
		return status.Errorf(codes.InvalidArgument, "%s is %q, but must be an absolute path below the root", field, path)
	}
	return nil
}

func checkCapability(capability *csi.VolumeCapability) error {
	switch {
	case capability == nil:
		return status.Error(codes.InvalidArgument, "volume_capability is required")
	case capability.GetBlock() == nil && capability.GetMount() == nil:
		return status.Error(codes.InvalidArgument, "volume_capability must ask for either block or mount access")
	case capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_UNKNOWN:
		return status.Error(codes.InvalidArgument, "volume_capability must have an access mode")
	}
	return nil
}

func checkPublish(req *csi.NodePublishVolumeRequest) error {
	if err := checkTarget(req.GetVolumeId(), "target_path", req.GetTargetPath()); err != nil {
		return err
	}
	if err := checkCapability(req.GetVolumeCapability()); err != nil {
		return err
	}

	if isSet(req.GetVolumeContext(), ephemeralKey) {
		err := fault.Errorf("inline CSI volumes are not supported").
			WithFix("use a generic ephemeral volume, with a volumeClaimTemplate")
		return status.Error(codes.Unimplemented, err.Error())
	}
	if req.GetStagingTargetPath() == "" {
		err := fault.Errorf("staging_target_path is required").WithFix("call NodeStageVolume first")
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return checkPath("staging_target_path", req.GetStagingTargetPath())
}

func checkRange(r *csi.CapacityRange) error {
	minimum, limit := r.GetRequiredBytes(), r.GetLimitBytes()
	if minimum < 0 || limit < 0 {
		return status.Error(codes.InvalidArgument, "capacity_range must not be negative")
	}
	if limit > 0 && limit < minimum {
		return status.Errorf(codes.OutOfRange, "capacity_range requires %d bytes but allows only %d", minimum, limit)
	}
	return nil
}
