package inventory

import (
	"context"
	"maps"
	"slices"
	"time"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// CheckGroupAbsent fails if a security group that the last list lacked may exist after all, so that no duplicate is
// made.
// onPorts are the groups of the ports that would have it. It costs no request if the list has all of those.
func (n *Network) CheckGroupAbsent(ctx context.Context, name string, onPorts []string) error {
	const fix = "if this repeats, tell the cloud's operator"
	all, err := n.groups.Get(ctx, topologyMaxAge)
	if err != nil {
		return err
	}

	known := map[string]string{} // names by ID
	for _, group := range all {
		known[group.ID] = group.Name
	}

	for _, id := range onPorts {
		if _, ok := known[id]; !ok {
			group, err := n.cloud.SecurityGroup(ctx, id)
			if err != nil && !isHidden(err) {
				return err
			}
			known[id] = group.Name
		}
		if known[id] == name {
			return fault.Errorf("it exists as %s, but Neutron's list lacked it", id).WithFix(fix)
		}
	}

	// Neutron gives every project a default group, so an empty list is wrong.
	if len(all) == 0 && len(onPorts) > 0 {
		return fault.Errorf("the list of security groups is empty, although a Node's port has %s", onPorts[0]).WithFix(fix)
	}
	return nil
}

// SecurityGroupsOn returns, by ID, the groups that the ports have. It leaves out those that the project may not read.
func (n *Network) SecurityGroupsOn(
	ctx context.Context, ports []openstack.Port, maxAge time.Duration,
) (map[string]openstack.SecurityGroup, error) {
	var ids []string
	for _, port := range ports {
		ids = append(ids, port.SecurityGroups...)
	}
	return n.SecurityGroupsByID(ctx, ids, maxAge)
}

// SecurityGroupsByID returns those of the groups that the project may read.
func (n *Network) SecurityGroupsByID(
	ctx context.Context, ids []string, maxAge time.Duration,
) (map[string]openstack.SecurityGroup, error) {
	missing := map[string]bool{}
	for _, id := range ids {
		missing[id] = true
	}
	found := map[string]openstack.SecurityGroup{}
	if len(missing) == 0 {
		return found, nil
	}

	listed, err := n.groups.Get(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	for _, group := range listed {
		if missing[group.ID] {
			found[group.ID] = group
			delete(missing, group.ID)
		}
	}
	if len(missing) == 0 {
		return found, nil
	}

	// The list has neither the groups that other projects share, nor those that are newer than itself.
	unlisted, err := n.groupsByID.Get(ctx, slices.Collect(maps.Keys(missing))...)
	if err != nil {
		return nil, err
	}
	for id, group := range unlisted {
		if missing[id] {
			found[id] = group
		}
	}
	return found, nil
}

func newGroupsByID(ctx context.Context, cloud *openstack.Client) *Batch[string, map[string]openstack.SecurityGroup] {
	return NewBatch(ctx, func(ctx context.Context, ids []string) (map[string]openstack.SecurityGroup, error) {
		found := map[string]openstack.SecurityGroup{}
		for _, id := range ids {
			group, err := cloud.SecurityGroup(ctx, id)
			switch {
			case err == nil:
				found[id] = group
			case !isHidden(err):
				return nil, err
			}
		}
		return found, nil
	}).spaced()
}

// isHidden reports whether err is one of Neutron's answers for a group of another project.
func isHidden(err error) bool {
	return openstack.Is(err, openstack.NotFound) || openstack.Is(err, openstack.Denied)
}

// CreateSecurityGroup returns the new group, with the rules that Neutron gave it.
func (n *Network) CreateSecurityGroup(
	ctx context.Context, group openstack.NewSecurityGroup,
) (openstack.SecurityGroup, error) {
	extensions, err := n.extensions.Get(ctx, topologyMaxAge)
	if err != nil {
		return openstack.SecurityGroup{}, err
	}
	return n.cloud.CreateSecurityGroup(ctx, group, extensions)
}
