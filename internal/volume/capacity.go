package volume

import (
	"context"
	"math"

	"cleat/internal/openstack"
)

// Capacity is what the quota leaves, in bytes. math.MaxInt64 means no limit.
type Capacity struct {
	Available, LargestVolume int64
}

// Capacity returns what is left for volumes like the one described; only its type, sharing and placement count.
// It is zero for a volume that cannot be created.
func (s *Service) Capacity(ctx context.Context, spec Spec) (Capacity, error) {
	volumeType, err := s.findType(ctx, spec.Type)
	if isKind(err, ErrInvalid) {
		return Capacity{}, nil
	}
	if err != nil {
		return Capacity{}, err
	}
	if spec.Shared && lacksMultiattach(volumeType) {
		return Capacity{}, nil
	}

	z, err := s.readZones(ctx, spec.WithTopology)
	if err != nil {
		return Capacity{}, err
	}
	_, err = z.choose(spec.Placement, "", s.options.BlockStorage.IgnoreVolumeAZ)
	if isKind(err, ErrExhausted) {
		return Capacity{}, nil
	}

	quotas, err := s.quotas.Get(ctx, 0)
	if err != nil {
		return Capacity{}, err
	}
	return capacityIn(quotas, volumeType.Name), nil
}

func capacityIn(quotas map[string]openstack.VolumeQuota, typeName string) Capacity {
	// left takes every quota for one of GiB. Of a count of volumes it only matters whether it is zero.
	left := func(name string) int64 {
		quota, ok := quotas[name]
		if !ok || quota.Limit < 0 {
			return math.MaxInt64
		}
		free := max(quota.Limit-quota.InUse-quota.Reserved, 0)
		return min(free, math.MaxInt64/GiB) * GiB
	}

	if left("volumes") == 0 || left("volumes_"+typeName) == 0 {
		return Capacity{}
	}
	available := min(left("gigabytes"), left("gigabytes_"+typeName))
	return Capacity{Available: available, LargestVolume: min(available, left("per_volume_gigabytes"))}
}
