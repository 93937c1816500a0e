package volume

import "context"

// This file lets the doctor ask what Create would do, without creating anything.

// CheckType fails as Create would for a volume type that the project lacks.
func (s *Service) CheckType(ctx context.Context, nameOrID string) error {
	_, err := s.findType(ctx, nameOrID)
	return err
}

// ZoneFor returns the Cinder zone that Create would ask for, for a node in nodeZone. Empty leaves it to Cinder.
// The error is ErrExhausted if no volume can serve that node.
func (s *Service) ZoneFor(ctx context.Context, nodeZone string) (string, error) {
	z, err := s.readZones(ctx, true)
	if err != nil {
		return "", err
	}
	return z.choose(Placement{Requisite: []string{nodeZone}}, "", s.options.BlockStorage.IgnoreVolumeAZ)
}
