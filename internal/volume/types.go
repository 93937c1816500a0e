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

// Room is what the quota leaves, in bytes. math.MaxInt64 means no limit.
type Room struct {
	Available, LargestVolume int64
}

// Room returns what is left for volumes like the one described; only its type, sharing and placement count.
func (s *Service) Room(ctx context.Context, spec Spec) (Room, error) {
	volumeType, err := s.findType(ctx, spec.Type)
	if isKind(err, ErrInvalid) || err == nil && spec.Shared && deniesMultiattach(volumeType) {
		return Room{}, nil
	}
	if err != nil {
		return Room{}, err
	}
	z, err := s.zonesFor(ctx, spec.Pinned)
	if err != nil {
		return Room{}, err
	}
	if _, err := z.choose(spec.Placement, "", s.options.BlockStorage.IgnoreVolumeAZ); isKind(err, ErrExhausted) {
		return Room{}, nil
	}
	quotas, err := s.quotas.Get(ctx, 0)
	if err != nil {
		return Room{}, err
	}
	return roomIn(quotas, volumeType.Name), nil
}

func roomIn(quotas map[string]openstack.VolumeQuota, typeName string) Room {
	left := func(name string) int64 {
		quota, ok := quotas[name]
		if !ok || quota.Limit < 0 {
			return math.MaxInt64
		}
		return min(max(quota.Limit-quota.InUse-quota.Reserved, 0), math.MaxInt64/GiB) * GiB
	}
	if left("volumes") == 0 || left("volumes_"+typeName) == 0 {
		return Room{}
	}
	available := min(left("gigabytes"), left("gigabytes_"+typeName))
	return Room{available, min(available, left("per_volume_gigabytes"))}
}

// Retype changes a volume's type. Without migrate, Cinder refuses a type that needs another back end.
func (s *Service) Retype(ctx context.Context, id, nameOrID string, migrate bool) error {
	end, err := s.begin("volume " + id)
	if err != nil {
		return err
	}
	defer end()
	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	volumeType, err := s.findType(ctx, nameOrID)
	if err != nil {
		return err
	}
	if lacksName(volumeType) {
		return errorf(ErrInvalid, "the cloud hides its volume types, so a change to %s could not be verified; give the type's name", nameOrID)
	}
	if v, err = s.usable(ctx, v, "retype"); err != nil || hasType(v, volumeType) {
		return err
	}
	policy, fix := "never", "; if the type is on another back end, set migration-policy to on-demand"
	if migrate {
		policy, fix = "on-demand", ""
	}
	if err := write(ctx, func(ctx context.Context) error {
		return s.cloud.RetypeVolume(ctx, v.ID, volumeType.Name, policy)
	}); err != nil {
		return err
	}
	if v, err = s.awaitVolume(ctx, v, isSettled); err != nil {
		return err
	}
	if !hasType(v, volumeType) || !isUsable(v) {
		return errorf(ErrBlocked, "volume %s did not become type %q, and is %s with type %q: %s%s",
			v.ID, volumeType.Name, v.Status, v.Type, s.explanation(ctx, v.ID), fix)
	}
	s.log.Info("Changed a volume's type", "volume", v.ID, "type", v.Type)
	return nil
}
