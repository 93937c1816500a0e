package csi

import (
	"context"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/fault"
)

// checkComplete refuses a capability that lacks one of its two parts.
func checkComplete(capabilities ...*spec.VolumeCapability) error {
	for _, capability := range capabilities {
		mode := capability.GetAccessMode().GetMode()
		_, known := spec.VolumeCapability_AccessMode_Mode_name[int32(mode)]
		hasType := capability.GetAccessType() != nil
		hasMode := known && mode != spec.VolumeCapability_AccessMode_UNKNOWN

		err := require(
			field{name: "a volume capability's access type, block or mount,", present: hasType},
			field{name: "a volume capability's access mode", present: hasMode})
		if err != nil {
			return err
		}
	}
	return nil
}

func isMultiNode(capability *spec.VolumeCapability) bool {
	return slices.Contains([]spec.VolumeCapability_AccessMode_Mode{
		spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		spec.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
		spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	}, capability.GetAccessMode().GetMode())
}

// isSharedWritableFilesystem reports whether one node would write to a filesystem that another has mounted.
func isSharedWritableFilesystem(capability *spec.VolumeCapability) bool {
	return capability.GetMount() != nil && isMultiNode(capability) &&
		capability.GetAccessMode().GetMode() != spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// needsMultiattach reports whether the capabilities need a multiattach volume, or says why no volume can have them.
func needsMultiattach(capabilities []*spec.VolumeCapability) (bool, error) {
	if slices.ContainsFunc(capabilities, isSharedWritableFilesystem) {
		return false, fault.Errorf("a filesystem that one node writes while another has it mounted gets corrupted").
			WithFix("use ReadWriteOnce, or volumeMode Block on a multiattach type")
	}
	return slices.ContainsFunc(capabilities, isMultiNode), nil
}

// ValidateVolumeCapabilities says whether an existing volume can be used in the given ways.
func (c *Controller) ValidateVolumeCapabilities(
	ctx context.Context, req *spec.ValidateVolumeCapabilitiesRequest,
) (*spec.ValidateVolumeCapabilitiesResponse, error) {
	capabilities := req.GetVolumeCapabilities()
	cloud, err := c.cloudFor(req.GetSecrets(),
		textField("volume_id", req.GetVolumeId()),
		field{name: "volume_capabilities", present: len(capabilities) > 0})
	if err != nil {
		return nil, err
	}

	v, err := cloud.Get(ctx, req.GetVolumeId())
	if err != nil {
		return nil, statusOf(err)
	}
	if err := checkComplete(capabilities...); err != nil {
		return nil, err
	}

	shared, refusal := needsMultiattach(capabilities)
	if shared && !v.Multiattach {
		refusal = fmt.Errorf("volume %s has type %q, which does not allow several nodes at once", v.ID, v.Type)
	}
	if refusal != nil {
		return &spec.ValidateVolumeCapabilitiesResponse{Message: refusal.Error()}, nil
	}
	return &spec.ValidateVolumeCapabilitiesResponse{
		Confirmed: &spec.ValidateVolumeCapabilitiesResponse_Confirmed{
			VolumeCapabilities: capabilities,
			VolumeContext:      req.GetVolumeContext(),
		},
	}, nil
}
