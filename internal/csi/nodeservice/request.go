package nodeservice

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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

// freshContent takes a value that it does not know for the strictest.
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
	return mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

func required(field, value string) error {
	if value == "" {
		return status.Errorf(codes.InvalidArgument, "%s is required", field)
	}
	return nil
}

// checkTarget checks the fields that every call which mounts or unmounts has.
func checkTarget(volumeID, field, path string) error {
	if err := cmp.Or(required("volume_id", volumeID), required(field, path)); err != nil {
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
	if err := cmp.Or(checkTarget(req.GetVolumeId(), "target_path", req.GetTargetPath()), checkCapability(req.GetVolumeCapability())); err != nil {
		return err
	}
	if isSet(req.GetVolumeContext(), ephemeralKey) {
		return status.Error(codes.Unimplemented, "inline CSI volumes are not supported: use a generic ephemeral volume, with a volumeClaimTemplate")
	}
	if req.GetStagingTargetPath() == "" {
		return status.Error(codes.FailedPrecondition, "staging_target_path is required: call NodeStageVolume first")
	}
	return checkPath("staging_target_path", req.GetStagingTargetPath())
}

func checkRange(r *csi.CapacityRange) error {
	least, most := r.GetRequiredBytes(), r.GetLimitBytes()
	if least < 0 || most < 0 {
		return status.Error(codes.InvalidArgument, "capacity_range must not be negative")
	}
	if most > 0 && most < least {
		return status.Errorf(codes.OutOfRange, "capacity_range requires %d bytes but allows only %d", least, most)
	}
	return nil
}
