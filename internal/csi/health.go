package csi

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"cleat/internal/volume"
)

// ControllerGetVolumeHealth reports what Cinder's status says is wrong with a volume.
func (c *Controller) ControllerGetVolumeHealth(
	ctx context.Context, req *spec.ControllerGetVolumeHealthRequest,
) (*spec.ControllerGetVolumeHealthResponse, error) {
	clouds, err := c.cloudNamesFor(req.GetSecrets())
	if err != nil {
		return nil, err
	}
	v, err := c.findVolume(ctx, clouds, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &spec.ControllerGetVolumeHealthResponse{VolumeHealth: healthOf(v)}, nil
}

// ControllerListVolumeHealth leaves out healthy volumes, so a page may be short or empty and still have a next one.
func (c *Controller) ControllerListVolumeHealth(
	ctx context.Context, req *spec.ControllerListVolumeHealthRequest,
) (*spec.ControllerListVolumeHealthResponse, error) {
	clouds, err := c.cloudNamesFor(req.GetSecrets())
	if err != nil {
		return nil, err
	}
	volumes, next, err := c.listPage(ctx, clouds, req.GetStartingToken(), int(req.GetMaxEntries()))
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

// cloudNamesFor returns the cloud that a secret names, or all if it names none.
func (c *Controller) cloudNamesFor(secrets map[string]string) ([]string, error) {
	if secrets["cloud"] == "" {
		return c.cloudNames, nil
	}
	_, err := c.cloudFor(secrets)
	return []string{secrets["cloud"]}, err
}

func healthOf(v volume.Volume) *spec.VolumeHealth {
	health := &spec.VolumeHealth{VolumeId: v.ID}
	problem, found := volume.Diagnose(v)
	if !found {
		return health
	}

	severity := spec.VolumeHealthErrorType_DEGRADED
	if problem.Inaccessible {
		severity = spec.VolumeHealthErrorType_INACCESSIBLE
	}
	health.HealthStatuses = []*spec.VolumeHealth_VolumeHealthEntry{
		{Status: severity, Reason: problem.Reason, Message: problem.Err.Error()},
	}
	return health
}
