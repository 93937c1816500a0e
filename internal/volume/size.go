package volume

import (
	"context"
	"errors"
	"math"

	"cleat/internal/openstack"
)

// SizeRange is the range of bytes that a volume may have. Zero leaves an end open.
type SizeRange struct {
	Required, Limit int64
}

// smallestGiB returns the smallest size in whole GiB that is in the range and not below minimum.
func (r SizeRange) smallestGiB(minimum int64) (int64, error) {
	if r.Required < 0 || r.Limit < 0 {
		return 0, errorf(ErrInvalid,
			"a size must not be negative, but %d bytes are required and the limit is %d", r.Required, r.Limit)
	}

	gib := r.Required / GiB
	if r.Required%GiB > 0 {
		gib++
	}
	gib = max(gib, minimum)

	if gib > math.MaxInt32 {
		return 0, errorf(ErrOutOfRange, "%d GiB is more than Cinder can hold in one volume", gib)
	}
	if !r.contains(gib) {
		return 0, errorf(ErrOutOfRange, "the volume needs %d GiB, which is above the limit of %d bytes; "+
			"Cinder's sizes are whole GiB, and a copy is no smaller than its source", gib, r.Limit)
	}
	return gib, nil
}

func (r SizeRange) contains(gib int64) bool {
	bytes := gib * GiB
	withinLimit := r.Limit == 0 || bytes <= r.Limit
	return bytes >= r.Required && withinLimit
}

// Expand grows a volume, attached or not. One that is large enough is left as it is.
func (s *Service) Expand(ctx context.Context, id string, size SizeRange) (Volume, error) {
	gib, err := size.smallestGiB(1)
	if err != nil {
		return Volume{}, err
	}
	end, err := s.begin("volume " + id)
	if err != nil {
		return Volume{}, err
	}
	defer end()

	v, err := s.Get(ctx, id)
	if err != nil || v.GiB >= gib {
		return v, err
	}
	// The work that is awaited here may be an earlier call's expansion.
	v, err = s.awaitUsable(ctx, v, "expand")
	if err != nil || v.GiB >= gib {
		return v, err
	}

	if err := s.requestExtend(ctx, v, gib); err != nil {
		return v, err
	}
	return s.awaitExtended(ctx, v, gib)
}

func (s *Service) requestExtend(ctx context.Context, v Volume, gib int64) error {
	const offlineFix = "stop the pods that use it, and it will be expanded while detached"
	attached := v.Status == statusInUse
	if attached && s.options.BlockStorage.IgnoreVolumeMicroversion {
		return faultf(ErrBlocked,
			"volume %s is attached, and [BlockStorage] ignore-volume-microversion rules out expanding it so", v.ID).
			WithFix(offlineFix)
	}

	err := write(ctx, func(ctx context.Context) error { return s.cloud.ExtendVolume(ctx, v, gib) })
	switch {
	case attached && isKind(err, ErrDenied):
		return replaceFix(ErrBlocked, err, offlineFix)
	case errors.Is(err, openstack.ErrTooOld):
		return faultf(ErrBlocked, "volume %s: %w", v.ID, err).WithFix(offlineFix)
	case cloudSays(err, "greater than current size"): // an earlier call has grown it, and the read was behind
		return nil
	case isRefusedForStatus(err):
		return concurrentOperation(err)
	}
	return explainRefusedSize(err)
}

func (s *Service) awaitExtended(ctx context.Context, v Volume, gib int64) (Volume, error) {
	v, err := s.awaitEffect(ctx, v, func(v Volume) bool { return v.GiB >= gib })
	if err != nil {
		return v, err
	}
	if v.GiB >= gib && isUsable(v) {
		s.log.Info("Expanded a volume", "volume", v.ID, "GiB", v.GiB)
		return v, nil
	}

	reason := s.cinderReason(ctx, v.ID)
	failure := errorf(ErrFailed, "volume %s did not grow to %d GiB: %s", v.ID, gib, reason)
	if isUsable(v) {
		return v, failure
	}
	return v, faultf(ErrFailed, "%w; its status is %s", failure, v.Status).WithFix(adminFix)
}

// explainRefusedSize tells a volume that is too large in itself from a quota that is full: Cinder answers 413 to both.
func explainRefusedSize(err error) error {
	const fix = "ask for a size within that limit, or ask the cloud's operator to change it"
	if cloudSays(err, "larger than maximum allowed limit", "maximum allowable size", "minimum required size") {
		return replaceFix(ErrOutOfRange, err, fix)
	}
	return err
}
