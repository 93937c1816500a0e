package lb

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// The port of a refused create is deleted only after a wait. A tag on it lets the next controller finish that work.

// tagPortsOf records a refused request on those of the ports, given by their load balancer's ID, that seem to be its.
// A failure is only logged, since the tag matters only if the controller stops.
func (m *Manager) tagPortsOf(ctx context.Context, refused refusedCreate, ports map[string]openstack.Port) {
	var unused []openstack.Port
	for id, port := range ports {
		b, err := m.cloud.LoadBalancer(ctx, id)
		if b == nil && err == nil {
			unused = append(unused, port)
		}
	}
	if !m.refused.accountFor(unused) {
		return
	}

	tag := fmt.Sprintf(refusedFormat, shortHash(refused.uid), refused.from, refused.until)
	for _, port := range unused {
		if slices.ContainsFunc(port.Tags, isMark) {
			continue
		}
		if err := m.cloud.AddPortTag(ctx, port.ID, tag); err != nil {
			m.log.Warn("Could not tag the port of a load balancer that Octavia refused", "port", port.ID, "err", err)
		}
	}
}

// recallRefusal takes up a Service's refused request that an earlier controller has recorded on a port.
func (m *Manager) recallRefusal(uid string, port openstack.Port) {
	format := strings.Replace(refusedFormat, "%s", shortHash(uid), 1)
	for _, tag := range port.Tags {
		recalled := refusedCreate{uid: uid, networkID: port.NetworkID, answered: m.started, taggedPortID: port.ID}
		if _, err := fmt.Sscanf(tag, format, &recalled.from, &recalled.until); err != nil {
			continue
		}

		known := m.refused.where(func(r refusedCreate) bool {
			return r.taggedPortID == port.ID || r.taggedPortID == "" && r.mayHaveMade(port)
		})
		if len(known) == 0 {
			m.refused.add(recalled)
		}
	}
}
