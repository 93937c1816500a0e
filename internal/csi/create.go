package csi

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"unicode"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cleat/internal/csi/nodeservice"
	"cleat/internal/volume"
)

func (c *Controller) CreateVolume(ctx context.Context, req *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	cloud, err := c.accept(req.GetSecrets(), field{"name", req.GetName() != ""}, field{"volume_capabilities", len(req.GetVolumeCapabilities()) > 0})
	if err != nil {
		return nil, err
	}
	want, err := c.volumeSpec(req)
	if err != nil {
		return nil, err
	}
	unwiped, err := boolParameter(req.GetParameters(), "unwiped-backend")
	if err != nil {
		return nil, err
	}
	volumeContext := map[string]string{}
	if want.Hints, err = c.hints(ctx, cloud, req.GetParameters(), volumeContext); err != nil {
		return nil, err
	}
	created, err := cloud.Create(ctx, want)
	if err != nil {
		return nil, statusOf(err)
	}
	switch { // what the node should expect on the disk
	case req.GetVolumeContentSource() != nil:
		volumeContext[nodeservice.ResizeRequiredKey] = "true"
	case unwiped:
		volumeContext[nodeservice.InitialContentKey] = nodeservice.ContentUnwiped
	case created.Encrypted:
		volumeContext[nodeservice.InitialContentKey] = nodeservice.ContentEncrypted
	}
	return &spec.CreateVolumeResponse{Volume: &spec.Volume{
		VolumeId: created.ID, CapacityBytes: created.GiB * volume.GiB, VolumeContext: volumeContext,
		ContentSource:      req.GetVolumeContentSource(),
		AccessibleTopology: c.accessibleFrom(created.NodeZone, req.GetAccessibilityRequirements()),
	}}, nil
}

func (c *Controller) volumeSpec(req *spec.CreateVolumeRequest) (volume.Spec, error) {
	want, notes, err := volumeParameters(req.GetParameters())
	if err != nil {
		return want, err
	}
	c.logIgnored(req.GetName(), notes)
	change, err := mutableParameters(req.GetMutableParameters())
	if err != nil {
		return want, err
	}
	if err := checkComplete(req.GetVolumeCapabilities()...); err != nil {
		return want, err
	}
	if want.Shared, err = needsSharing(req.GetVolumeCapabilities()); err != nil {
		return want, invalidf("%v", err)
	}
	source := req.GetVolumeContentSource()
	want.SnapshotID, want.SourceID = source.GetSnapshot().GetSnapshotId(), source.GetVolume().GetVolumeId()
	want.Name, want.Size, want.Type = req.GetName(), sizeOf(req.GetCapacityRange()), cmp.Or(change.Type, want.Type)
	if change.Encrypted != nil && *change.Encrypted {
		want.Encrypted = true
	}
	if want.Pinned = c.options.WithTopology; want.Pinned {
		asked := req.GetAccessibilityRequirements()
		want.Placement.Preferred, want.Placement.Requisite = zonesOf(asked.GetPreferred()...), zonesOf(asked.GetRequisite()...)
	}
	return want, require(field{"the ID in volume_content_source", source == nil || want.SnapshotID+want.SourceID != ""})
}

func sizeOf(capacity *spec.CapacityRange) volume.Size {
	return volume.Size{Required: capacity.GetRequiredBytes(), Limit: capacity.GetLimitBytes()}
}

// hints reads the claim's annotations, and notes in volumeContext which volumes they stand for.
func (c *Controller) hints(ctx context.Context, cloud *volume.Service, parameters, volumeContext map[string]string) (hints volume.Hints, err error) {
	namespace, name := parameters[claimNamespaceKey], parameters[claimNameKey]
	if c.options.ClaimAnnotations == nil || namespace == "" || name == "" {
		return hints, nil
	}
	annotations, err := c.options.ClaimAnnotations(ctx, namespace, name)
	if err != nil {
		return hints, status.Errorf(codes.Unavailable, "read the annotations of PersistentVolumeClaim %s/%s: %v", namespace, name, err)
	}
	for key, ids := range map[string]*[]string{"affinity": &hints.SameHost, "anti-affinity": &hints.DifferentHost} {
		annotation := DriverName + "/" + key
		references := strings.FieldsFunc(annotations[annotation], func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if *ids, err = cloud.Resolve(ctx, references); err != nil {
			return hints, statusOf(fmt.Errorf("annotation %s of PersistentVolumeClaim %s/%s: %w", annotation, namespace, name, err))
		}
		if len(*ids) > 0 {
			volumeContext[key] = strings.Join(*ids, ",")
		}
	}
	return hints, nil
}

// GetCapacity reports what the quota leaves. The call has no secret, so of several clouds the roomiest answers.
func (c *Controller) GetCapacity(ctx context.Context, req *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	want, _, err := volumeParameters(req.GetParameters())
	if err != nil {
		return nil, err
	}
	if zones := zonesOf(req.GetAccessibleTopology()); c.options.WithTopology && len(zones) > 0 {
		want.Pinned, want.Placement.Requisite = true, zones
	}
	var most volume.Capacity
	shared, impossible := needsSharing(req.GetVolumeCapabilities())
	if want.Shared = shared; impossible == nil {
		for _, name := range c.cloudNames {
			room, err := c.options.Clouds[name].Capacity(ctx, want)
			if err != nil {
				return nil, statusOf(err)
			}
			most = volume.Capacity{Available: max(most.Available, room.Available), LargestVolume: max(most.LargestVolume, room.LargestVolume)}
		}
	}
	return &spec.GetCapacityResponse{AvailableCapacity: most.Available, MaximumVolumeSize: wrapperspb.Int64(most.LargestVolume)}, nil
}
