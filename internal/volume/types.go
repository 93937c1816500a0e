package volume

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"cleat/internal/openstack"
)

// findType resolves a type's name or ID. If the cloud hides its types, Cinder is left to judge the name.
func (s *Service) findType(ctx context.Context, nameOrID string) (openstack.VolumeType, error) {
	if nameOrID == "" {
		return openstack.VolumeType{}, nil
	}
	var names []string
	for _, age := range []time.Duration{catalogAge, 0} {
		types, err := s.types.Get(ctx, age)
		if isKind(err, ErrDenied) {
			return openstack.VolumeType{ID: nameOrID, Name: nameOrID}, nil
		}
		if err != nil {
			return openstack.VolumeType{}, errorf(ErrUnavailable, "could not look up volume type %q: %w", nameOrID, err)
		}
		names = nil
		for _, t := range types {
			if t.ID == nameOrID || t.Name == nameOrID {
				return t, nil
			}
			names = append(names, t.Name)
		}
		// Cinder's database usually ignores case.
		if i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, nameOrID) }); i >= 0 {
			return types[i], nil
		}
	}
	if len(names) == 0 { // Cinder always has its default type
		return openstack.VolumeType{}, errorf(ErrUnavailable, "could not look up volume type %q: Cinder lists no types at all; try again", nameOrID)
	}
	slices.Sort(names)
	return openstack.VolumeType{}, errorf(ErrInvalid, "the project has no volume type %q; set the parameter type to one of %q", nameOrID, names)
}

// hasType accepts any volume if no type was asked for.
func hasType(v Volume, t openstack.VolumeType) bool {
	return t.ID == "" || v.Type == t.Name || v.Type == t.ID
}

// lacksName reports whether a type was given by ID on a cloud that hides its types. Volumes show only the name.
func lacksName(t openstack.VolumeType) bool { return t.Name == t.ID && isID(t.ID) }

// deniesMultiattach reports whether the type is known to lack multiattach. Clouds before Xena show users no extra specs.
func deniesMultiattach(t openstack.VolumeType) bool {
	return t.ExtraSpecs != nil && !strings.EqualFold(t.ExtraSpecs["multiattach"], "<is> True")
}

// Capacity is what the quota leaves, in bytes. math.MaxInt64 means no limit.
type Capacity struct {
	Available, LargestVolume int64
}

// Capacity returns what is left for volumes like the one described; only its type, sharing and placement count.
func (s *Service) Capacity(ctx context.Context, spec Spec) (Capacity, error) {
	volumeType, err := s.findType(ctx, spec.Type)
	if isKind(err, ErrInvalid) || err == nil && spec.Shared && deniesMultiattach(volumeType) {
		return Capacity{}, nil
	}
	if err != nil {
		return Capacity{}, err
	}
	z, err := s.zonesFor(ctx, spec.Pinned)
	if err != nil {
		return Capacity{}, err
	}
	if _, err := z.choose(spec.Placement, "", s.options.BlockStorage.IgnoreVolumeAZ); isKind(err, ErrExhausted) {
		return Capacity{}, nil
	}
	quotas, err := s.quotas.Get(ctx, 0)
	if err != nil {
		return Capacity{}, err
	}
	return capacityIn(quotas, volumeType.Name), nil
}

func capacityIn(quotas map[string]openstack.VolumeQuota, typeName string) Capacity {
	left := func(name string) int64 {
		quota, ok := quotas[name]
		if !ok || quota.Limit < 0 {
			return math.MaxInt64
		}
		return min(max(quota.Limit-quota.InUse-quota.Reserved, 0), math.MaxInt64/GiB) * GiB
	}
	if left("volumes") == 0 || left("volumes_"+typeName) == 0 {
		return Capacity{}
	}
	available := min(left("gigabytes"), left("gigabytes_"+typeName))
	return Capacity{available, min(available, left("per_volume_gigabytes"))}
}
