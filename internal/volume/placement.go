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

// zones are the availability zones of Cinder and of Nova, whose names need not be the same.
type zones struct {
	storage, compute []string
	// hidden is set if either list is unknown. Each zone is then taken to have the same name in both services.
	hidden bool
}

// zoneReader remembers the last complete reading. It serves one shared read, so its calls never overlap.
type zoneReader struct {
	cloud *openstack.Client
	last  zones
}

// read takes the zones for hidden only if a list is forbidden, or is empty twice and always has been. A wrong answer
// would tie a volume to a wrong zone for good, since a PersistentVolume's node affinity cannot be changed.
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

// nodeZone returns the zone of the nodes that can attach a volume in a storage zone. It is empty for a storage zone
// that no server is in, since such a zone must serve all nodes.
func (z zones) nodeZone(storageZone string, p Placement) string {
	label := ZoneLabel(storageZone)
	if z.hidden || slices.Contains(z.compute, storageZone) || slices.Contains(p.wanted(), label) {
		return label
	}
	return ""
}

// serves reports whether a volume in a storage zone meets the placement.
func (z zones) serves(storageZone string, p Placement) bool {
	nodeZone := z.nodeZone(storageZone, p)
	return nodeZone == "" || p.allows(nodeZone)
}

const crossZoneFix = "[BlockStorage] ignore-volume-az if volumes attach across zones"

// choose returns the Cinder zone to ask for; empty leaves it to Cinder. sourceZone is that of what is copied, if any.
// crossZoneAttach says that a server in any zone can attach a volume.
func (z zones) choose(p Placement, sourceZone string, crossZoneAttach bool) (string, error) {
	fits := func(zone string) bool { return crossZoneAttach || z.serves(zone, p) }

	switch {
	case p.Zone != "" && !fits(p.Zone):
		return "", faultf(ErrExhausted,
			"the parameter availability asks for zone %q, but the volume is needed in %q", p.Zone, p.Requisite).
			WithFix("set allowedTopologies to match, or %s", crossZoneFix)
	case p.Zone != "":
		return p.Zone, nil
	case sourceZone != "" && fits(sourceZone):
		return sourceZone, nil
	case len(p.wanted()) == 0:
		return "", nil
	case z.hidden:
		return p.wanted()[0], nil
	}
	return z.chooseByTopology(p, crossZoneAttach)
}

// chooseByTopology returns the storage zone for the first of the wanted node zones that has one.
func (z zones) chooseByTopology(p Placement, crossZoneAttach bool) (string, error) {
	hasServers := func(zone string) bool { return slices.Contains(z.compute, zone) }
	servingAll := slices.DeleteFunc(slices.Clone(z.storage), hasServers)

	for _, label := range p.wanted() {
		i := slices.IndexFunc(z.storage, func(zone string) bool { return ZoneLabel(zone) == label })
		if i >= 0 {
			return z.storage[i], nil
		}
		// A zone that serves all nodes also serves the preferred one, which the next wanted zone would not.
		if len(servingAll) == 1 {
			return servingAll[0], nil
		}
	}

	anyZoneFits := len(servingAll) == len(z.storage) || crossZoneAttach || len(p.Requisite) == 0
	if anyZoneFits {
		return "", nil
	}
	return "", faultf(ErrExhausted, "the volume is needed in zone %q, but Cinder has only %q", p.Requisite, z.storage).
		WithFix("set the parameter availability, and %s", crossZoneFix)
}

// readZones reads the zones, unless the request has no use for them.
func (s *Service) readZones(ctx context.Context, withTopology bool) (zones, error) {
	if !withTopology {
		return zones{hidden: true}, nil
	}

	z, err := s.zones.Get(ctx, catalogAge)
	if err != nil {
		// Zones seldom change, so an old reading keeps an outage of Nova from stopping Cinder's work.
		z, err = s.zones.Get(ctx, 24*time.Hour)
	}
	if err != nil {
		return z, errorf(ErrUnavailable, "could not learn the cloud's zones: %w", err)
	}
	return z, nil
}
