package lb

import (
	"context"
	"fmt"
	"slices"

	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// This file keeps an owner's security group from being made twice, or left behind, when a read lacks it.

// groups returns the owner's security groups, freshly read. It looks again if one that it should have is missing.
func (r *reader) groups(ctx context.Context, s subject) ([]openstack.SecurityGroup, error) {
	knownIDs := r.memory.sightings.of(s.uid()).groupIDs
	var groups []openstack.SecurityGroup
	lookUp := func(ctx context.Context) (foundAll bool, err error) {
		groups, err = r.listGroupsWith(ctx, s.identity.Names.Group(), knownIDs)
		return len(groups) >= max(1, len(knownIDs)), err
	}

	var err error
	shouldHaveOne := r.managesGroups && s.want.Record.HasStatus
	if shouldHaveOne || len(knownIDs) > 0 {
		_, err = inventory.Absence(ctx, lookUp, nil)
	} else {
		_, err = lookUp(ctx)
	}
	if err != nil {
		return nil, err
	}

	var ids []string
	for _, group := range groups {
		ids = append(ids, group.ID)
	}
	r.memory.sightings.update(s.uid(), func(seen *sighting) { seen.groupIDs = ids })
	return groups, nil
}

// listGroupsWith lists the groups of one name, and asks by its ID for each known one that the list lacks.
func (r *reader) listGroupsWith(
	ctx context.Context, name string, knownIDs []string,
) ([]openstack.SecurityGroup, error) {
	groups, err := r.clients.network.SecurityGroupsNamed(ctx, name, 0)
	if err != nil {
		return nil, err
	}

	for _, id := range knownIDs {
		if slices.ContainsFunc(groups, func(listed openstack.SecurityGroup) bool { return listed.ID == id }) {
			continue
		}
		group, err := r.clients.api.SecurityGroup(ctx, id)
		switch {
		case err == nil:
			groups = append(groups, group)
		case !openstack.Is(err, openstack.NotFound):
			return nil, err
		}
	}
	return groups, nil
}

// mayLackGroups reports whether a read of security groups has failed for a right that the credential need not have,
// because manage-security-groups is off.
func (r *reader) mayLackGroups(readErr error) bool {
	return !r.managesGroups && openstack.Is(readErr, openstack.Denied)
}

// confirmGroupAbsent is for an owner whose security group no list has shown. It fails if the group was just created,
// or if one of the groups on the Nodes' ports turns out to be it.
func (r *reader) confirmGroupAbsent(ctx context.Context, uid, name string, idsOnPorts []string) error {
	if _, isNew := r.memory.newGroups.Get(uid); isNew {
		return waitError{fmt.Errorf("it was asked for less than %s ago, and Neutron does not show it yet", inventory.MaxLag)}
	}
	return r.clients.network.CheckGroupAbsent(ctx, name, idsOnPorts)
}
