package csi

import (
	"cmp"
	"context"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"cleat/internal/csi/nodeservice"
	"cleat/internal/volume"
)

// CreateVolume returns the volume of the request's name once it is usable, and creates it unless it exists.
func (c *Controller) CreateVolume(
	ctx context.Context, req *spec.CreateVolumeRequest,
) (*spec.CreateVolumeResponse, error) {
	cloud, err := c.cloudFor(req.GetSecrets(),
		textField("name", req.GetName()),
		field{name: "volume_capabilities", present: len(req.GetVolumeCapabilities()) > 0})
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
	want.Hints, err = c.schedulerHints(ctx, cloud, req.GetParameters())
	if err != nil {
		return nil, err
	}

	created, err := cloud.Create(ctx, want)
	if err != nil {
		return nil, statusOf(err)
	}

	// The context tells the node service what to expect on the disk.
	volumeContext := hintsContext(want.Hints)
	switch {
	case req.GetVolumeContentSource() != nil:
		volumeContext[nodeservice.ResizeRequiredKey] = "true"
	case unwiped:
		volumeContext[nodeservice.InitialContentKey] = nodeservice.ContentUnwiped
	case created.Encrypted:
		volumeContext[nodeservice.InitialContentKey] = nodeservice.ContentEncrypted
	}

	return &spec.CreateVolumeResponse{Volume: &spec.Volume{
		VolumeId:           created.ID,
		CapacityBytes:      created.GiB * volume.GiB,
		VolumeContext:      volumeContext,
		ContentSource:      req.GetVolumeContentSource(),
		AccessibleTopology: c.accessibleFrom(created.NodeZone, req.GetAccessibilityRequirements()),
	}}, nil
}

// volumeSpec translates a request, apart from the scheduler hints.
func (c *Controller) volumeSpec(req *spec.CreateVolumeRequest) (volume.Spec, error) {
	want, notes, err := volumeParameters(req.GetParameters())
	if err != nil {
		return want, err
	}
	c.logIgnored(req.GetName(), notes)
	want.Name = req.GetName()
	want.Size = sizeOf(req.GetCapacityRange())

	// A VolumeAttributesClass overrides the type, and can add encryption but not take it away.
	attributes, err := mutableParameters(req.GetMutableParameters())
	if err != nil {
		return want, err
	}
	want.Type = cmp.Or(attributes.Type, want.Type)
	if attributes.Encrypted != nil && *attributes.Encrypted {
		want.Encrypted = true
	}

	if err := checkComplete(req.GetVolumeCapabilities()...); err != nil {
		return want, err
	}
	want.Shared, err = needsMultiattach(req.GetVolumeCapabilities())
	if err != nil {
		return want, invalidArgument(err)
	}

	want.WithTopology = c.options.WithTopology
	if want.WithTopology {
		asked := req.GetAccessibilityRequirements()
		want.Placement.Preferred = zonesOf(asked.GetPreferred()...)
		want.Placement.Requisite = zonesOf(asked.GetRequisite()...)
	}

	source := req.GetVolumeContentSource()
	if source == nil {
		return want, nil
	}
	want.SnapshotID = source.GetSnapshot().GetSnapshotId()
	want.SourceID = source.GetVolume().GetVolumeId()
	return want, require(textField("the ID in volume_content_source", cmp.Or(want.SnapshotID, want.SourceID)))
}

func sizeOf(capacity *spec.CapacityRange) volume.SizeRange {
	return volume.SizeRange{Required: capacity.GetRequiredBytes(), Limit: capacity.GetLimitBytes()}
}

// hintsContext starts a volume's context with the IDs of the volumes that its scheduler hints name.
func hintsContext(hints volume.Hints) map[string]string {
	volumeContext := map[string]string{}
	if len(hints.SameHost) > 0 {
		volumeContext[volume.AffinityKey] = strings.Join(hints.SameHost, ",")
	}
	if len(hints.DifferentHost) > 0 {
		volumeContext[volume.AntiAffinityKey] = strings.Join(hints.DifferentHost, ",")
	}
	return volumeContext
}

// GetCapacity reports what the quota leaves. The call has no secret, so it reports the most that any cloud has.
func (c *Controller) GetCapacity(ctx context.Context, req *spec.GetCapacityRequest) (*spec.GetCapacityResponse, error) {
	want, _, err := volumeParameters(req.GetParameters())
	if err != nil {
		return nil, err
	}

	zones := zonesOf(req.GetAccessibleTopology())
	if c.options.WithTopology && len(zones) > 0 {
		want.WithTopology = true
		want.Placement.Requisite = zones
	}

	shared, impossible := needsMultiattach(req.GetVolumeCapabilities())
	if impossible != nil {
		return &spec.GetCapacityResponse{MaximumVolumeSize: wrapperspb.Int64(0)}, nil
	}
	want.Shared = shared

	var available, largest int64
	for _, name := range c.cloudNames {
		capacity, err := c.options.Clouds[name].Capacity(ctx, want)
		if err != nil {
			return nil, statusOf(err)
		}
		available = max(available, capacity.Available)
		largest = max(largest, capacity.LargestVolume)
	}
	return &spec.GetCapacityResponse{AvailableCapacity: available, MaximumVolumeSize: wrapperspb.Int64(largest)}, nil
}
