package volume

import (
	"context"
	"slices"
	"strings"
	"time"

	"cleat/internal/openstack"
)

// findType resolves a type's name or ID. If the cloud hides its types, it is left to Cinder to check the name.
func (s *Service) findType(ctx context.Context, nameOrID string) (openstack.VolumeType, error) {
	if nameOrID == "" {
		return openstack.VolumeType{}, nil
	}

	// A type that the cached list lacks may be new, so the list is then read afresh.
	var types []openstack.VolumeType
	for _, maxAge := range []time.Duration{catalogAge, 0} {
		var err error
		types, err = s.types.Get(ctx, maxAge)
		if isKind(err, ErrDenied) {
			return openstack.VolumeType{ID: nameOrID, Name: nameOrID}, nil
		}
		if err != nil {
			return openstack.VolumeType{}, errorf(ErrUnavailable, "could not look up volume type %q: %w", nameOrID, err)
		}
		if i := indexOfType(types, nameOrID); i >= 0 {
			return types[i], nil
		}
	}
	return openstack.VolumeType{}, unknownType(nameOrID, types)
}

// indexOfType prefers an exact match to a name in another case, which Cinder's database usually accepts too.
func indexOfType(types []openstack.VolumeType, nameOrID string) int {
	isExact := func(t openstack.VolumeType) bool { return t.ID == nameOrID || t.Name == nameOrID }
	if i := slices.IndexFunc(types, isExact); i >= 0 {
		return i
	}
	return slices.IndexFunc(types, func(t openstack.VolumeType) bool { return strings.EqualFold(t.Name, nameOrID) })
}

func unknownType(nameOrID string, types []openstack.VolumeType) error {
	if len(types) == 0 { // Cinder always has its default type, so the list is at fault
		return faultf(ErrUnavailable, "could not look up volume type %q: Cinder lists no types at all", nameOrID).
			WithFix(tryAgain)
	}

	names := make([]string, len(types))
	for i, t := range types {
		names[i] = t.Name
	}
	slices.Sort(names)
	return faultf(ErrInvalid, "the project has no volume type %q", nameOrID).
		WithFix("set the parameter type to one of %q", names)
}

// hasType accepts any volume if no type was asked for.
func hasType(v Volume, t openstack.VolumeType) bool {
	return t.ID == "" || v.Type == t.Name || v.Type == t.ID
}

// lacksName reports whether a type was given by ID on a cloud that hides its types. Volumes show only the name.
func lacksName(t openstack.VolumeType) bool { return t.Name == t.ID && isID(t.ID) }

// lacksMultiattach reports whether the type is known to lack multiattach. Clouds before Xena show users no extra specs.
func lacksMultiattach(t openstack.VolumeType) bool {
	return t.ExtraSpecs != nil && !strings.EqualFold(t.ExtraSpecs["multiattach"], "<is> True")
}
