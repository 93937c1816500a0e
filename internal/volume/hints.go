package volume

import (
	"context"
	"slices"
)

// The scheduler hints have these keys in a volume's context, and after the driver's name in a claim's annotations.
const (
	AffinityKey     = "affinity"
	AntiAffinityKey = "anti-affinity"
)

// Resolve turns the IDs or names of volumes into the IDs that Hints takes.
func (s *Service) Resolve(ctx context.Context, references []string) ([]string, error) {
	const maxReferences = 64 // each costs a request
	if len(references) > maxReferences {
		return nil, faultf(ErrInvalid, "it lists %d volumes", len(references)).WithFix("give at most %d", maxReferences)
	}

	var ids []string
	for _, reference := range references {
		id, err := s.resolveOne(ctx, reference)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(ids, id) { // Cinder refuses a hint that repeats an ID
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func (s *Service) resolveOne(ctx context.Context, idOrName string) (string, error) {
	if err := checkName(idOrName); err != nil {
		return "", err
	}

	v, err := s.Get(ctx, idOrName)
	if !isGone(err) {
		return v.ID, err
	}

	named, err := s.volumes.named.Get(ctx, idOrName)
	switch {
	case err != nil:
		return "", err
	case len(named) == 0:
		return "", errorf(ErrInvalid, "no volume has the ID or name %q", idOrName)
	case len(named) > 1:
		return "", faultf(ErrInvalid, "%d volumes are named %q", len(named), idOrName).WithFix("give an ID")
	}
	return named[0].ID, nil
}
