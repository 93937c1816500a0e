package csi

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/volume"
)

// ControllerPublishVolume attaches a volume to the node's server.
func (c *Controller) ControllerPublishVolume(
	ctx context.Context, req *spec.ControllerPublishVolumeRequest,
) (*spec.ControllerPublishVolumeResponse, error) {
	capability := req.GetVolumeCapability()
	cloud, err := c.cloudFor(req.GetSecrets(),
		textField("volume_id", req.GetVolumeId()),
		textField("node_id", req.GetNodeId()),
		field{name: "volume_capability", present: capability != nil})
	if err != nil {
		return nil, err
	}

	if err := checkComplete(capability); err != nil {
		return nil, err
	}

	device, err := cloud.Attach(ctx, req.GetVolumeId(), req.GetNodeId(), isMultiNode(capability))
	if err != nil {
		return nil, statusOf(err)
	}

	// CreateVolume refuses this mode, but volumes that cinder-csi-plugin created with it must go on working.
	if isSharedWritableFilesystem(capability) {
		c.options.Log.Warn("Attached a filesystem that several nodes may write to; "+
			"unless it is made for that, it will be corrupted",
			"volume", req.GetVolumeId(), "server", req.GetNodeId(), "fsType", capability.GetMount().GetFsType())
	}
	return &spec.ControllerPublishVolumeResponse{PublishContext: map[string]string{"DevicePath": device}}, nil
}

// ControllerExpandVolume grows a volume in Cinder.
func (c *Controller) ControllerExpandVolume(
	ctx context.Context, req *spec.ControllerExpandVolumeRequest,
) (*spec.ControllerExpandVolumeResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(),
		textField("volume_id", req.GetVolumeId()),
		field{name: "capacity_range", present: req.GetCapacityRange() != nil})
	if err != nil {
		return nil, err
	}

	v, err := cloud.Expand(ctx, req.GetVolumeId(), sizeOf(req.GetCapacityRange()))
	if err != nil {
		return nil, statusOf(err)
	}

	// The node is called for a raw block volume too, since only the node can tell that the guest sees the new size.
	return &spec.ControllerExpandVolumeResponse{CapacityBytes: v.GiB * volume.GiB, NodeExpansionRequired: true}, nil
}

// ControllerModifyVolume retypes a volume as its VolumeAttributesClass asks.
func (c *Controller) ControllerModifyVolume(
	ctx context.Context, req *spec.ControllerModifyVolumeRequest,
) (*spec.ControllerModifyVolumeResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(), textField("volume_id", req.GetVolumeId()))
	if err != nil {
		return nil, err
	}

	change, err := mutableParameters(req.GetMutableParameters())
	if err != nil {
		return nil, err
	}
	if err := cloud.Retype(ctx, req.GetVolumeId(), change); err != nil {
		return nil, statusOf(err)
	}
	return &spec.ControllerModifyVolumeResponse{}, nil
}

// ControllerUnpublishVolume detaches a volume from the node's server, or from all if the request names no node.
func (c *Controller) ControllerUnpublishVolume(
	ctx context.Context, req *spec.ControllerUnpublishVolumeRequest,
) (*spec.ControllerUnpublishVolumeResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(), textField("volume_id", req.GetVolumeId()))
	if err != nil {
		return nil, err
	}

	if err := cloud.Detach(ctx, req.GetVolumeId(), req.GetNodeId()); err != nil {
		return nil, statusOf(err)
	}
	return &spec.ControllerUnpublishVolumeResponse{}, nil
}

// DeleteVolume succeeds once the volume is gone, also if it already was.
func (c *Controller) DeleteVolume(
	ctx context.Context, req *spec.DeleteVolumeRequest,
) (*spec.DeleteVolumeResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(), textField("volume_id", req.GetVolumeId()))
	if err != nil {
		return nil, err
	}

	if err := cloud.Delete(ctx, req.GetVolumeId()); err != nil {
		return nil, statusOf(err)
	}
	return &spec.DeleteVolumeResponse{}, nil
}
