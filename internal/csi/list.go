package csi

import (
	"context"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/volume"
)

func (c *Controller) ListVolumes(ctx context.Context, req *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	volumes, next, err := c.page(ctx, c.cloudNames, req.GetStartingToken(), int(req.GetMaxEntries()))
	if err != nil {
		return nil, err
	}
	response := &spec.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &spec.ListVolumesResponse_Entry{
			Volume: describe(v), Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
		})
	}
	return response, nil
}

// page lists volumes across clouds. A token is "MARKER" in the unnamed cloud and "MARKER:CLOUD" in any other.
func (c *Controller) page(ctx context.Context, clouds []string, token string, limit int) (all []volume.Volume, next string, err error) {
	if limit < 0 {
		return nil, "", invalidf("max_entries is %d, but must not be negative", limit)
	}
	marker, startCloud, _ := strings.Cut(token, ":")
	if token != "" {
		start := slices.Index(clouds, startCloud)
		if start < 0 {
			return nil, "", status.Errorf(codes.Aborted, "starting_token %q is not from this driver; list again from the start", token)
		}
		clouds = clouds[start:]
	}
	for _, name := range clouds {
		if limit > 0 && len(all) == limit {
			return all, ":" + name, nil
		}
		found, more, err := c.options.Clouds[name].List(ctx, marker, max(limit-len(all), 0))
		if err != nil {
			return nil, "", statusOf(err)
		}
		if all, marker = append(all, found...), ""; more {
			if next = all[len(all)-1].ID; name != "" {
				next += ":" + name
			}
			return all, next, nil
		}
	}
	return all, "", nil
}

func describe(v volume.Volume) *spec.Volume {
	return &spec.Volume{VolumeId: v.ID, CapacityBytes: v.GiB * volume.GiB}
}

func (c *Controller) ControllerGetVolume(ctx context.Context, req *spec.ControllerGetVolumeRequest) (*spec.ControllerGetVolumeResponse, error) {
	v, err := c.find(ctx, c.cloudNames, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeResponse{
		Volume: describe(v), Status: &spec.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
	}, nil
}

// find looks in each of the clouds. The volume is missing only if all of them say so.
func (c *Controller) find(ctx context.Context, clouds []string, id string) (volume.Volume, error) {
	if err := require(field{"volume_id", id != ""}); err != nil {
		return volume.Volume{}, err
	}
	if len(clouds) > 1 { // each cloud that lacks the volume would take a second to prove it
		for _, name := range clouds {
			if v, found := c.options.Clouds[name].Peek(ctx, id); found {
				return v, nil
			}
		}
	}

	var failure error
	for _, name := range clouds {
		v, err := c.options.Clouds[name].Get(ctx, id)
		if err == nil {
			return v, nil
		}
		if failure == nil || !isNotFound(err) {
			failure = err
		}
	}
	return volume.Volume{}, statusOf(failure)
}

// cloudsFor returns the cloud that a secret names, or all if it names none.
func (c *Controller) cloudsFor(secrets map[string]string) ([]string, error) {
	if secrets["cloud"] == "" {
		return c.cloudNames, nil
	}
	_, err := c.accept(secrets)
	return []string{secrets["cloud"]}, err
}

func (c *Controller) ControllerGetVolumeHealth(ctx context.Context, req *spec.ControllerGetVolumeHealthRequest) (*spec.ControllerGetVolumeHealthResponse, error) {
	clouds, err := c.cloudsFor(req.GetSecrets())
	if err != nil {
		return nil, err
	}
	v, err := c.find(ctx, clouds, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: healthOf(v)}, nil
}

// ControllerListVolumeHealth leaves out healthy volumes, so a page may be short or empty and still have a next one.
func (c *Controller) ControllerListVolumeHealth(ctx context.Context, req *spec.ControllerListVolumeHealthRequest) (*spec.ControllerListVolumeHealthResponse, error) {
	clouds, err := c.cloudsFor(req.GetSecrets())
	if err != nil {
		return nil, err
	}
	volumes, next, err := c.page(ctx, clouds, req.GetStartingToken(), int(req.GetMaxEntries()))
	if err != nil {
		return nil, err
	}
	response := &spec.ControllerListVolumeHealthResponse{NextToken: next}
	for _, v := range volumes {
		if health := healthOf(v); len(health.GetHealthStatuses()) > 0 {
			response.Entries = append(response.Entries, health)
		}
	}
	return response, nil
}

func healthOf(v volume.Volume) *spec.VolumeHealth {
	health := &spec.VolumeHealth{VolumeId: v.ID}
	if ailment, sick := volume.Diagnose(v); sick {
		entry := &spec.VolumeHealth_VolumeHealthEntry{Status: spec.VolumeHealthErrorType_DEGRADED, Reason: ailment.Reason, Message: ailment.Err.Error()}
		if ailment.Inaccessible {
			entry.Status = spec.VolumeHealthErrorType_INACCESSIBLE
		}
		health.HealthStatuses = append(health.HealthStatuses, entry)
	}
	return health
}
