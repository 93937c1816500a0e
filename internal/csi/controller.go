package csi

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	return &Controller{options: options, cloudNames: slices.Sorted(maps.Keys(options.Clouds))}
}

func (*Controller) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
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

// field is a part of a request that must be there.
type field struct {
	name    string
	present bool
}

func require(fields ...field) error {
	for _, f := range fields {
		if !f.present {
			return invalidf("%s is required", f.name)
		}
	}
	return nil
}

// accept checks a request's required fields, and returns the cloud that its secret names.
func (c *Controller) accept(secrets map[string]string, fields ...field) (*volume.Service, error) {
	if err := require(fields...); err != nil {
		return nil, err
	}
	cloud, ok := c.options.Clouds[secrets["cloud"]]
	if !ok {
		// What the Secret holds is not shown: a mistaken key could be a password.
		return nil, invalidf("the key cloud of the call's Secret must be one of %q, the clouds of --cloud-name; "+
			"check the Secrets that the StorageClass or VolumeSnapshotClass refers to", c.cloudNames)
	}
	return cloud, nil
}

func invalidf(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// statusOf translates an error of package volume. The sidecars take Unavailable, DeadlineExceeded and Aborted to mean
// that work may be going on, and any other code to mean that nothing is left behind.
func statusOf(err error) error {
	if err == nil {
		return nil
	}
	code, known := map[error]codes.Code{
		volume.ErrNotFound:    codes.NotFound,
		volume.ErrInvalid:     codes.InvalidArgument,
		volume.ErrOutOfRange:  codes.OutOfRange,
		volume.ErrExists:      codes.AlreadyExists,
		volume.ErrBlocked:     codes.FailedPrecondition,
		volume.ErrExhausted:   codes.ResourceExhausted,
		volume.ErrBusy:        codes.Aborted,
		volume.ErrBadMarker:   codes.Aborted,
		volume.ErrUnfinished:  codes.DeadlineExceeded,
		volume.ErrUnavailable: codes.Unavailable,
		volume.ErrDenied:      codes.PermissionDenied,
	}[volume.KindOf(err)]
	if !known {
		code = codes.Internal
	}
	return status.Error(code, err.Error())
}

func isNotFound(err error) bool { return status.Code(statusOf(err)) == codes.NotFound }
