package csi

import (
	"context"
	"slices"
	"strings"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cleat/internal/fault"
	"cleat/internal/volume"
)

// ListVolumes lists the volumes of all clouds, each with the servers that have it.
func (c *Controller) ListVolumes(ctx context.Context, req *spec.ListVolumesRequest) (*spec.ListVolumesResponse, error) {
	volumes, next, err := c.listPage(ctx, c.cloudNames, req.GetStartingToken(), int(req.GetMaxEntries()))
	if err != nil {
		return nil, err
	}

	response := &spec.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &spec.ListVolumesResponse_Entry{
			Volume: describeVolume(v),
			Status: &spec.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
		})
	}
	return response, nil
}

// listPage lists up to limit volumes across clouds, and returns the token of the next page if there may be one.
func (c *Controller) listPage(
	ctx context.Context, clouds []string, token string, limit int,
) (page []volume.Volume, next string, err error) {
	if err := checkMaxEntries(limit); err != nil {
		return nil, "", err
	}
	clouds, marker, err := resumeAt(token, clouds)
	if err != nil {
		return nil, "", err
	}

	for _, name := range clouds {
		if limit > 0 && len(page) == limit {
			return page, ":" + name, nil // the start of this cloud
		}

		found, more, err := c.options.Clouds[name].List(ctx, marker, max(limit-len(page), 0))
		if err != nil {
			return nil, "", statusOf(err)
		}
		page = append(page, found...)
		if more {
			return page, pageToken(page[len(page)-1].ID, name), nil
		}
		marker = ""
	}
	return page, "", nil
}

// pageToken is "MARKER" in the unnamed cloud and "MARKER:CLOUD" in any other.
func pageToken(marker, cloud string) string {
	if cloud == "" {
		return marker
	}
	return marker + ":" + cloud
}

// resumeAt reads a token. It returns the clouds that are still to be listed, and the marker in the first of them.
func resumeAt(token string, clouds []string) (remaining []string, marker string, err error) {
	if token == "" {
		return clouds, "", nil
	}

	marker, cloud, _ := strings.Cut(token, ":")
	start := slices.Index(clouds, cloud)
	if start < 0 {
		err := fault.Errorf("starting_token %q is not from this driver", token).WithFix("list again from the start")
		return nil, "", status.Error(codes.Aborted, err.Error())
	}
	return clouds[start:], marker, nil
}

func describeVolume(v volume.Volume) *spec.Volume {
	return &spec.Volume{VolumeId: v.ID, CapacityBytes: v.GiB * volume.GiB}
}

// ControllerGetVolume has no secret, so it looks in every cloud.
func (c *Controller) ControllerGetVolume(
	ctx context.Context, req *spec.ControllerGetVolumeRequest,
) (*spec.ControllerGetVolumeResponse, error) {
	v, err := c.findVolume(ctx, c.cloudNames, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeResponse{
		Volume: describeVolume(v),
		Status: &spec.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: v.Servers()},
	}, nil
}

// findVolume looks in each of the clouds. The volume is missing only if all of them say so.
func (c *Controller) findVolume(ctx context.Context, clouds []string, id string) (volume.Volume, error) {
	if err := require(textField("volume_id", id)); err != nil {
		return volume.Volume{}, err
	}

	// Each cloud that lacks the volume would take a second to prove it, so all are first asked without proof.
	if len(clouds) > 1 {
		for _, name := range clouds {
			v, found := c.options.Clouds[name].Peek(ctx, id)
			if found {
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
