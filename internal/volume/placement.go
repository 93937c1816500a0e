package volume

import (
	"context"
	"slices"
	"time"

	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/openstack"
)

// catalogAge is how long zones and volume types are remembered.
const catalogAge = time.Minute

// Placement says where a volume may lie. Its lists hold zones as nodes report them.
type Placement struct {
	// Zone is a Cinder zone that the user chose.
	Zone string
	// Preferred is in order of preference. If Requisite is not empty, the volume must serve one of its zones.
	Preferred, Requisite []string
}

func (p Placement) wanted() []string { return slices.Concat(p.Preferred, p.Requisite) }

func (p Placement) allows(label string) bool {
	return len(p.Requisite) == 0 || slices.Contains(p.Requisite, label)
}

// ZoneLabel returns a zone's name as Nodes carry it.
func ZoneLabel(zone string) string { return node.LabelValue(zone) }

// zones are a cloud's zones. If it hides either list, all zones are taken to correspond.
type zones struct {
	storage, compute []string
	hidden           bool
}

// zoneReader serves one shared read, so its calls never overlap.
type zoneReader struct {
	cloud *openstack.Client
	last  zones
}

// read does not take one empty list for hidden zones, since a volume would be pinned to a wrong zone for good.
func (r *zoneReader) read(ctx context.Context) (zones, error) {
	var z zones
	verdict, err := inventory.Absence(ctx, func(ctx context.Context) (listed bool, err error) {
		z.storage, err = r.cloud.ZoneNames(ctx, openstack.Cinder)
		if err != nil {
			return false, err
		}
		z.compute, err = r.cloud.ZoneNames(ctx, openstack.Nova)
		return len(z.storage) > 0 && len(z.compute) > 0, err
	}, nil)

	switch {
	case verdict.Gone && len(r.last.storage) > 0:
		return r.last, nil
	case verdict.Gone || isKind(err, ErrDenied):
		return zones{hidden: true}, nil
	case err != nil:
		return zones{}, err
	}
	r.last = z
	return z, nil
}

// pin returns the zone of the nodes that a storage zone serves. It is empty for a zone that no server is in,
// which must serve them all.
func (z zones) pin(zone string, p Placement) string {
	if z.hidden || slices.Contains(z.compute, zone) || slices.Contains(p.wanted(), ZoneLabel(zone)) {
		return ZoneLabel(zone)
	}
	return ""
}

// serves reports whether a volume in a storage zone meets the placement.
func (z zones) serves(zone string, p Placement) bool {
	pin := z.pin(zone, p)
	return pin == "" || p.allows(pin)
}

// choose returns the Cinder zone to ask for; empty leaves it to Cinder. source is the zone of what is copied, if any.
// anywhere says that volumes attach across zones.
func (z zones) choose(p Placement, source string, anywhere bool) (string, error) {
	switch {
	case p.Zone != "" && !anywhere && !z.serves(p.Zone, p):
		return "", errorf(ErrExhausted, "the parameter availability asks for zone %q, but the volume is needed in %q; "+
			"set allowedTopologies to match, or [BlockStorage] ignore-volume-az if volumes attach across zones", p.Zone, p.Requisite)
	case p.Zone != "":
		return p.Zone, nil
	case source != "" && (anywhere || z.serves(source, p)):
		return source, nil
	case len(p.wanted()) == 0:
		return "", nil
	case z.hidden:
		return p.wanted()[0], nil
	}

	shared := slices.DeleteFunc(slices.Clone(z.storage), func(zone string) bool { return slices.Contains(z.compute, zone) })
	for _, label := range p.wanted() {
		if i := slices.IndexFunc(z.storage, func(zone string) bool { return ZoneLabel(zone) == label }); i >= 0 {
			return z.storage[i], nil
		}
		if len(shared) == 1 { // it serves the pod where it is, which the next zone on the list would not
			return shared[0], nil
		}
	}
	if len(shared) == len(z.storage) || anywhere || len(p.Requisite) == 0 {
		return "", nil
	}
	return "", errorf(ErrExhausted, "the volume is needed in zone %q, but Cinder has only %q; "+
		"set the parameter availability, and [BlockStorage] ignore-volume-az if volumes attach across zones", p.Requisite, z.storage)
}

// zonesFor reads the zones, unless the request has no use for them.
func (s *Service) zonesFor(ctx context.Context, pinned bool) (zones, error) {
	if !pinned {
		return zones{hidden: true}, nil
	}
	z, err := s.zones.Get(ctx, catalogAge)
	if err != nil { // zones seldom change, and Nova's outage need not stop Cinder's work
		z, err = s.zones.Get(ctx, 24*time.Hour)
	}
	if err != nil {
		return z, errorf(ErrUnavailable, "could not learn the cloud's zones: %w", err)
	}
	return z, nil
}
