package volume

import (
	"context"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

const listAgain = "list again from the start"

// List returns the volumes after marker, at most limit unless that is zero. more says that some were left out.
func (s *Service) List(ctx context.Context, marker string, limit int) (found []Volume, more bool, err error) {
	if marker != "" {
		return s.listAfter(ctx, marker, limit)
	}

	// A list may be wrongly empty, so Absence reads an empty one a second time.
	verdict, err := inventory.Absence(ctx, func(ctx context.Context) (bool, error) {
		found, more, err = s.cloud.Volumes(ctx, "", limit)
		return len(found) > 0, err
	}, nil)
	if verdict.Gone {
		err = s.checkNoVolumes(ctx)
	}
	return found, more, err
}

func (s *Service) listAfter(ctx context.Context, marker string, limit int) (found []Volume, more bool, err error) {
	if !isID(marker) {
		return nil, false, faultf(ErrBadMarker, "%q is not a place in the list of volumes", marker).WithFix(listAgain)
	}

	found, more, err = s.cloud.Volumes(ctx, marker, limit)
	if isUnconfirmed404(err) || openstack.Is(err, openstack.Invalid) {
		return nil, false, faultf(ErrBadMarker, "%w", err).WithFix(listAgain)
	}
	return found, more, err
}

// checkNoVolumes fails if a volume that this process has returned to a caller exists, although the list is empty.
// Such a list must not be passed on, because the attacher takes a volume that is not listed for detached.
func (s *Service) checkNoVolumes(ctx context.Context) error {
	known := s.volumes.known.returnedIDs()
	if len(known) == 0 {
		return nil
	}

	_, err := s.Get(ctx, known[0])
	switch {
	case isGone(err):
		return nil
	case err != nil:
		return err
	}
	return faultf(ErrUnavailable, "Cinder lists no volumes, although it has volume %s", known[0]).WithFix(tryAgain)
}
