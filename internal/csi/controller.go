package csi

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/fault"
	"cleat/internal/volume"
)

// ControllerOptions are the parts of a Controller.
type ControllerOptions struct {
	// Clouds holds each cloud by its name, which is empty for [Global].
	Clouds       map[string]*volume.Service
	WithTopology bool
	// IgnoreVolumeAZ reports the topology that was asked for in place of the volume's zone.
	IgnoreVolumeAZ bool
	// ClaimAnnotations reads a PersistentVolumeClaim's annotations; one that is missing has none.
	// Nil turns scheduler hints off.
	ClaimAnnotations func(ctx context.Context, namespace, name string) (map[string]string, error)
	Log              *slog.Logger
}

// Controller is the CSI controller service.
type Controller struct {
	spec.UnimplementedControllerServer
	options    ControllerOptions
	cloudNames []string // sorted
}

// NewController returns the controller service for some clouds.
func NewController(options ControllerOptions) *Controller {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	return &Controller{options: options, cloudNames: slices.Sorted(maps.Keys(options.Clouds))}
}

// ControllerGetCapabilities lists the optional calls that the service has.
func (*Controller) ControllerGetCapabilities(
	context.Context, *spec.ControllerGetCapabilitiesRequest,
) (*spec.ControllerGetCapabilitiesResponse, error) {
	response := &spec.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []spec.ControllerServiceCapability_RPC_Type{
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		spec.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES,
		spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		spec.ControllerServiceCapability_RPC_GET_VOLUME,
		spec.ControllerServiceCapability_RPC_GET_CAPACITY,
		spec.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		spec.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		spec.ControllerServiceCapability_RPC_CLONE_VOLUME,
		spec.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		spec.ControllerServiceCapability_RPC_MODIFY_VOLUME,
		spec.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		spec.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		spec.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
	} {
		response.Capabilities = append(response.Capabilities, &spec.ControllerServiceCapability{
			Type: &spec.ControllerServiceCapability_Rpc{Rpc: &spec.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}

// cloudFor checks a request's required fields, and returns the cloud that its secret names.
func (c *Controller) cloudFor(secrets map[string]string, required ...field) (*volume.Service, error) {
	if err := require(required...); err != nil {
		return nil, err
	}

	cloud, ok := c.options.Clouds[secrets["cloud"]]
	if !ok && len(secrets) == 0 {
		problem := fault.Errorf(
			"the call has no Secret, so it is for [Global], but --cloud-name lists only %q", c.cloudNames)
		return nil, invalidArgument(problem.WithFix(
			"add an empty --cloud-name= to serve [Global] too, or use a class whose Secrets name a cloud"))
	}
	if !ok {
		// What the Secret holds is not shown: a mistaken key could be a password.
		problem := fault.Errorf(
			"the key cloud of the call's Secret must be one of %q, the clouds of --cloud-name", c.cloudNames)
		return nil, invalidArgument(
			problem.WithFix("check the Secrets that the StorageClass or VolumeSnapshotClass refers to"))
	}
	return cloud, nil
}
