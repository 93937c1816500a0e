package volume

import (
	"context"
	"slices"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// RetypeSpec describes a change of a volume's type.
type RetypeSpec struct {
	// Type is a volume type's name or ID. Empty keeps the present one.
	Type string
	// Migrate lets Cinder move the data. Without it, Cinder refuses a type that needs another back end.
	Migrate bool
	// Encrypted says whether the volume must be encrypted afterwards. With nil, it must if it is now.
	Encrypted *bool
}

func (c RetypeSpec) needsEncryption(v Volume) bool {
	if c.Encrypted == nil {
		return v.Encrypted
	}
	return *c.Encrypted
}

// Retype changes a volume's type.
func (s *Service) Retype(ctx context.Context, id string, change RetypeSpec) error {
	end, err := s.begin("volume " + id)
	if err != nil {
		return err
	}
	defer end()

	v, err := s.Get(ctx, id)
	if err != nil {
		return err
	}
	volumeType, err := s.findType(ctx, change.Type)
	if err != nil {
		return err
	}
	if lacksName(volumeType) {
		return faultf(ErrInvalid,
			"the cloud hides its volume types, so a change to %s could not be verified", change.Type).
			WithFix("give the type's name")
	}

	v, err = s.awaitUsable(ctx, v, "retype")
	if err != nil {
		return err
	}

	if change.needsEncryption(v) {
		if err := s.checkEncrypts(ctx, v, volumeType); err != nil {
			return err
		}
	}
	if hasType(v, volumeType) {
		return nil
	}
	return s.retype(ctx, v, volumeType, change.Migrate)
}

// checkEncrypts fails unless v is sure to be encrypted under a type. Cinder tells only administrators which types
// encrypt, and a retype to one that does not writes the data out in the clear. So a type is trusted only if the project
// has an encrypted volume of it.
func (s *Service) checkEncrypts(ctx context.Context, v Volume, t openstack.VolumeType) error {
	if hasType(v, t) {
		if v.Encrypted {
			return nil
		}
		return faultf(ErrBlocked, "volume %s must be encrypted, but its type %q does not encrypt", v.ID, v.Type).
			WithFix("set the parameter type to one that does")
	}

	all, err := s.volumes.all.Get(ctx)
	if err != nil {
		return errorf(ErrUnavailable, "could not learn whether volume type %q encrypts: %w", t.Name, err)
	}
	if slices.ContainsFunc(all, func(other Volume) bool { return hasType(other, t) && other.Encrypted }) {
		return nil
	}
	return faultf(ErrBlocked,
		"volume %s must be encrypted, and no volume of the project shows that type %q encrypts", v.ID, t.Name).
		WithFix("if it does, create one volume of that type first; " +
			`to do without encryption, set encrypted: "false" in the VolumeAttributesClass`)
}

// retype sends the request and waits for its result.
func (s *Service) retype(ctx context.Context, before Volume, t openstack.VolumeType, migrate bool) error {
	policy := "never"
	if migrate {
		policy = "on-demand"
	}
	refusal := write(ctx, func(ctx context.Context) error {
		return s.cloud.RetypeVolume(ctx, before.ID, t.Name, policy)
	})

	// Cinder answers so, among other causes, if an earlier call has begun the same retype and no read shows that yet.
	mayBeRepeated := cloudSays(refusal, "retype needs volume", "must be different")
	if refusal != nil && !mayBeRepeated {
		return refusal
	}

	isRetyped := func(v Volume) bool { return hasType(v, t) && isUsable(v) }
	v, err := s.awaitEffect(ctx, before, isRetyped)
	changedMeanwhile := v.GiB != before.GiB || v.Status != before.Status || !v.Updated.Equal(before.Updated.Time)
	switch {
	case err != nil:
		return err
	case isRetyped(v):
		s.log.Info("Changed a volume's type", "volume", v.ID, "type", v.Type)
		return nil
	case refusal != nil && changedMeanwhile:
		return concurrentOperation(refusal)
	case refusal != nil:
		return refusal
	}

	reason := s.cinderReason(ctx, v.ID)
	failure := errorf(ErrBlocked, "volume %s did not become type %q, and is %s with type %q: %s",
		v.ID, t.Name, v.Status, v.Type, reason)
	if migrate {
		return failure
	}
	return fault.Wrap(failure).WithFix("if the type is on another back end, set migration-policy to on-demand")
}
