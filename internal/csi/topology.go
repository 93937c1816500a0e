package csi

import (
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
)

// ZoneKey is the topology key of a node's availability zone.
const ZoneKey = "topology.cinder.csi.openstack.org/zone"

// zonesOf returns the zones that the topologies name, each once and in their order.
func zonesOf(topologies ...*spec.Topology) []string {
	var zones []string
	for _, topology := range topologies {
		if zone := topology.GetSegments()[ZoneKey]; zone != "" && !slices.Contains(zones, zone) {
			zones = append(zones, zone)
		}
	}
	return zones
}

// accessibleFrom says which nodes can attach a volume that serves nodeZone, or every zone if that is empty.
func (c *Controller) accessibleFrom(nodeZone string, asked *spec.TopologyRequirement) []*spec.Topology {
	switch {
	case !c.options.WithTopology:
		return nil
	case c.options.IgnoreVolumeAZ:
		return asked.GetPreferred()
	case nodeZone != "":
		return []*spec.Topology{{Segments: map[string]string{ZoneKey: nodeZone}}}
	}

	// The zone does not matter, but other keys may be what keeps pods in the volume's cloud.
	var rest []*spec.Topology
	for _, topology := range asked.GetRequisite() {
		segments := maps.Clone(topology.GetSegments())
		delete(segments, ZoneKey)
		if len(segments) == 0 {
			return nil
		}
		isSame := func(t *spec.Topology) bool { return maps.Equal(t.GetSegments(), segments) }
		if !slices.ContainsFunc(rest, isSame) {
			rest = append(rest, &spec.Topology{Segments: segments})
		}
	}
	return rest
}
