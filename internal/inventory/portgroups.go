package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"

	"cleat/internal/openstack"
)

// PortGroups adds security groups to ports and removes them. A port's list is replaced whole, so the changes
// that callers make at the same time become one write for each port.
type PortGroups struct {
	cloud *openstack.Client
	batch *Batch[groupChange, map[string]error]
}

type groupChange struct {
	portID, groupID string
	add             bool
}

// NewPortGroups returns a PortGroups whose writes run under ctx.
func NewPortGroups(ctx context.Context, cloud *openstack.Client) *PortGroups {
	g := &PortGroups{cloud: cloud}
	g.batch = NewBatch(ctx, g.write)
	return g
}

// Add gives a group to ports. Those that no longer exist are passed over.
func (g *PortGroups) Add(ctx context.Context, groupID string, portIDs []string) error {
	return g.change(ctx, groupID, portIDs, true)
}

// Remove takes a group from ports. Those that no longer exist are passed over.
func (g *PortGroups) Remove(ctx context.Context, groupID string, portIDs []string) error {
	return g.change(ctx, groupID, portIDs, false)
}

func (g *PortGroups) change(ctx context.Context, groupID string, portIDs []string, add bool) error {
	if len(portIDs) == 0 {
		return nil
	}
	changes := make([]groupChange, len(portIDs))
	for i, id := range portIDs {
		changes[i] = groupChange{portID: id, groupID: groupID, add: add}
	}
	failures, err := g.batch.Get(ctx, changes...)
	for _, id := range portIDs {
		if failures[id] != nil {
			return failures[id]
		}
	}
	return err
}

// write returns the failures by port. A port that another writer changed meanwhile is read and written again.
func (g *PortGroups) write(ctx context.Context, changes []groupChange) (map[string]error, error) {
	const attempts = 3
	pending := map[string][]groupChange{}
	for _, c := range changes {
		pending[c.portID] = append(pending[c.portID], c)
	}
	failures := map[string]error{}
	for attempt := 0; attempt < attempts && len(pending) > 0; attempt++ {
		ports, err := g.cloud.PortsByID(ctx, slices.Collect(maps.Keys(pending))...)
		if err != nil {
			return nil, err
		}

		errs := make([]error, len(ports))
		var writes sync.WaitGroup
		for i, port := range ports {
			writes.Go(func() { errs[i] = g.writePort(ctx, port, pending[port.ID]) })
		}
		writes.Wait()

		again := map[string][]groupChange{}
		for i, port := range ports {
			failures[port.ID] = errs[i]
			if openstack.Is(errs[i], openstack.Conflict) {
				again[port.ID] = pending[port.ID]
			}
		}
		pending = again
	}
	return failures, nil
}

func (g *PortGroups) writePort(ctx context.Context, port openstack.Port, changes []groupChange) error {
	groups := append([]string{}, port.SecurityGroups...)
	for _, c := range changes {
		if !c.add {
			groups = slices.DeleteFunc(groups, func(id string) bool { return id == c.groupID })
		} else if !slices.Contains(groups, c.groupID) {
			groups = append(groups, c.groupID)
		}
	}
	if slices.Equal(groups, port.SecurityGroups) {
		return nil
	}
	_, err := g.cloud.UpdatePort(ctx, port, openstack.PortChange{SecurityGroups: &groups})
	return err
}
