package lb

import (
	"fmt"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// noteLimits tells of the requests that are passed over while the rest is served. It plans no operation.
func noteLimits(snap *snapshot, plan *Plan, holds *holds) {
	n := limitNoter{snap: snap, plan: plan, holds: holds}
	n.noteMissingFeatures()
	n.noteSourceRanges()
	if snap.wanted.usesNodes() {
		n.noteNodes()
		n.notePods()
	}
	n.notePools()
	n.noteFamilies()
	n.noteMemberSubnets()
	if snap.wanted.inherited {
		holds.offer(snap.want.Predecessor.Gains)
	}
	if snap.exists() && !snap.relation.Role.Guest {
		n.noteFixedFields()
		n.noteFloatingSource()
	}
}

type limitNoter struct {
	snap  *snapshot
	plan  *Plan
	holds *holds
}

func (n limitNoter) noteMissingFeatures() {
	placement, features := n.snap.want.Placement, n.snap.features
	if placement.Zone != "" && !features.zones() {
		n.plan.notice(reasonZoneIgnored, "The availability zone %q is not used: %s has none", placement.Zone, features)
	}
	if placement.FlavorID != "" && !features.flavors() {
		n.plan.notice(reasonSettingIgnored, "The flavor %q is not used: %s has none", placement.FlavorID, features)
	}

	setsTimeouts := slices.ContainsFunc(n.snap.want.Listeners, func(l model.Listener) bool { return l.Timeouts != nil })
	if setsTimeouts && !features.timeouts() {
		n.plan.notice(reasonSettingIgnored, "The timeout annotations are not used: %s has no such settings", features)
	}
}

func (n limitNoter) noteSourceRanges() {
	snap := n.snap
	takesOneFamily := snap.features.allowedCIDRs() && !snap.features.mixedCIDRs()
	if len(snap.vips) > 1 && takesOneFamily && snap.sourceRanges().restrict() {
		n.plan.notice(reasonRangesIgnored, "%s takes source ranges of the first family only, so no %s client is admitted",
			snap.features, snap.vips[1].family)
	}
	for _, gap := range snap.rangeCheck.gaps {
		n.plan.notice(reasonRangesIgnored, "%v", gap)
	}
}

func (n limitNoter) noteNodes() {
	snap := n.snap
	selected := snap.nodes.selected
	hasAddress := func(node model.Node) bool { return node.Address(snap.family()).IsValid() }
	runs := func(node model.Node) bool { return hasAddress(node) && !node.ShutOff }
	isShutOff := func(node model.Node) bool { return node.ShutOff }
	anyMonitored := slices.ContainsFunc(snap.wanted.pools, func(pool *wantedPool) bool { return isMonitored(snap, pool) })

	switch {
	case !snap.nodes.anyStays():
		n.plan.notice(reasonNoMembers, "No Node is available for load balancers, so the members stay as they are")
	case len(selected) == 0:
		n.plan.notice(reasonNoMembers, "No Node matches the node-selector %q, so the load balancer has no members",
			snap.want.Nodes.Selector.Text)
	case !slices.ContainsFunc(selected, hasAddress):
		n.plan.notice(reasonNoMembers, "No Node has an %s address, so the members stay as they are", snap.family())
	case !slices.ContainsFunc(selected, runs):
		n.plan.notice(reasonNoMembers, "The servers of all Nodes that can be members are shut off: start one")
	case snap.holdsChanges() && !anyMonitored && slices.ContainsFunc(selected, isShutOff):
		n.holds.offer("send no connections to Nodes whose servers are shut off")
	}
}

// notePods tells of a pool for which no monitor can keep traffic off the Nodes without a pod, if cleat cannot either.
func (n limitNoter) notePods() {
	snap := n.snap
	i := slices.IndexFunc(snap.wanted.pools, func(pool *wantedPool) bool {
		return !snap.features.monitorFindsPods(pool.Transport())
	})
	if !snap.want.Nodes.Local || i < 0 {
		return
	}
	key := snap.wanted.pools[i].Key

	switch {
	case snap.want.Nodes.PodsErr != nil:
		n.plan.notice(reasonEndpointsUnknown, "Port %s loses the traffic that reaches a Node without a pod: no health "+
			"monitor can tell those, and %v. Let the controller list and watch endpointslices of the API group "+
			"discovery.k8s.io, or set externalTrafficPolicy to Cluster", key, snap.want.Nodes.PodsErr)
	case snap.holdsChanges():
		n.holds.offer("send the traffic of port " + key + " only to the Nodes with a ready pod")
	}
}

func (n limitNoter) notePools() {
	for _, pool := range n.snap.wanted.pools {
		if pool.Affinity && n.snap.features.ovn {
			n.plan.notice(reasonSettingIgnored, "spec.sessionAffinity has no effect in the load balancer: the ovn provider "+
				"accepts it, and still spreads a client's connections over the Nodes, each of which chooses a pod of its "+
				"own. Remove it, or use the amphora provider")
		}

		canMonitor := n.snap.features.monitors(pool.Transport())
		switch {
		case !canMonitor && pool.Monitor.Enabled && pool.Monitor.Explicit:
			n.plan.notice(reasonSettingIgnored, "Port %s is served without a health monitor: the ovn provider has none for %s",
				pool.Key, pool.Transport())
		case canMonitor && pool.Monitor.Advised && !isMonitored(n.snap, pool):
			n.holds.offer("add a health monitor, which keeps traffic off the Nodes without a pod")
		}
	}
}

func (n limitNoter) noteFamilies() {
	snap := n.snap
	for _, family := range snap.want.Address.Families {
		if _, served := snap.vips.of(family); served {
			continue
		}

		var cause string
		switch {
		case !snap.features.additionalVIPs():
			cause = fmt.Sprintf("a second address needs Octavia 2.26, and this is %s", snap.features)
		case snap.exists():
			cause = fmt.Sprintf("Octavia fixes the addresses at creation; create the %s again, on a network with a subnet "+
				"of each family", snap.kind())
		default:
			cause = fmt.Sprintf("its network has no %s subnet, or only a network or port was named; add such a subnet, "+
				"name the first family's subnet-id, and create the %s again", family, snap.kind())
		}
		n.plan.notice(reasonSingleStack, "The load balancer has no %s address: %s", family, cause)
	}
}

// noteFixedFields tells of the settings that differ from what Octavia fixed when it created the load balancer.
func (n limitNoter) noteFixedFields() {
	snap := n.snap
	b, placement := snap.loadBalancer, snap.want.Placement

	// The providers other than ovn have aliases, and are treated alike.
	setting, asked := "provider", placement.Provider
	if asked == "" && snap.provider.isConfigured {
		setting, asked = "lb-provider", snap.settings.Provider
	}
	if asksForOVN := asked == providerOVN; asksForOVN != snap.features.ovn {
		n.noteIfDiffers(setting, asked, b.Provider)
	}
	if snap.features.flavors() {
		n.noteIfDiffers("flavor-id", placement.FlavorID, b.FlavorID)
	}
	if snap.features.zones() {
		n.noteIfDiffers("availability-zone", placement.Zone, b.Zone)
	}

	requested := snap.want.Address.Requested
	requestsVIP := requested.IsValid() && !snap.requestedFloatingIP().IsValid()
	if v, ok := snap.vips.of(model.FamilyOf(requested)); ok && requestsVIP {
		n.noteIfDiffers(snap.want.SettingNames.RequestedAddress, requested.String(), v.address.String())
	}

	if placement.PortID != "" {
		n.noteIfDiffers("port-id", placement.PortID, b.PortID)
		return
	}
	n.noteIfDiffers("network-id", placement.NetworkID, b.NetworkID)

	// The cluster's subnet-id is usually IPv4. For an IPv6 load balancer it then only names the network.
	namesVIPSubnet := placement.SubnetIsOwn || snap.vips[0].family == model.IPv4
	hasVIPThere := slices.ContainsFunc(snap.vips, func(v vip) bool { return v.subnetID == placement.SubnetID })
	if namesVIPSubnet && !hasVIPThere {
		n.noteIfDiffers("subnet-id", placement.SubnetID, b.SubnetID)
	}
}

func (n limitNoter) noteIfDiffers(setting, asked, actual string) {
	if asked == "" || asked == actual {
		return
	}
	n.plan.notice(reasonImmutable, "%s is %q, but load balancer %s has %q, and Octavia cannot change that. It stays as "+
		"it is; to apply the setting, create the %s again, which gives it a new load balancer",
		setting, asked, n.snap.loadBalancer.ID, actual, n.snap.kind())
}

// noteFloatingSource tells of a setting that would give a new owner its floating IP from elsewhere.
func (n limitNoter) noteFloatingSource() {
	snap := n.snap
	want, f := snap.want.Address, snap.attachedFloatingIP()
	if f == nil || want.Internal || want.Requested.IsValid() || !snap.identity.WasAllocated(*f, true) {
		return
	}

	if setting := unfitFloatingSetting(want.Floating, *f, snap.subnets); setting != "" {
		n.plan.notice(reasonImmutable, "The floating IP %s does not fit %s, and stays because clients know it. "+
			"To get one that does, make the %s internal and then public again", f.Address, setting, snap.kind())
	}
}

// unfitFloatingSetting quotes the setting that a floating IP does not fit, or returns "".
func unfitFloatingSetting(want model.Floating, f openstack.FloatingIP, subnets subnetList) string {
	wantedSubnet := subnets.byID(want.SubnetID)
	holder := slices.IndexFunc(subnets, func(subnet openstack.Subnet) bool {
		return subnet.NetworkID == f.NetworkID && subnet.CIDR.Contains(f.Address)
	})

	switch {
	case want.NetworkID != "" && want.NetworkID != f.NetworkID:
		return fmt.Sprintf("floating-network-id %q", want.NetworkID)
	case wantedSubnet.ID != "" && !wantedSubnet.CIDR.Contains(f.Address):
		return fmt.Sprintf("floating-subnet-id %q", wantedSubnet.ID)
	case holder >= 0 && !want.Subnets.Matches(subnets[holder].Name, subnets[holder].Tags):
		return want.Subnets.String()
	default:
		return ""
	}
}

func (n limitNoter) noteMemberSubnets() {
	snap := n.snap
	namedID := snap.want.Placement.MemberSubnetID
	if snap.nodes.addressesHeld {
		n.holds.offer("send traffic to the Nodes' addresses on subnet " + namedID)
	}
	if namedID == "" || snap.settings.SerialAPICalls || snap.features.ovn {
		return
	}

	wantedID := snap.memberSubnets[snap.family()].ID
	for _, m := range snap.children.ownMembers {
		id := snap.loadBalancer.SubnetOf(m)
		isElsewhere := id != "" && id != wantedID && model.FamilyOf(m.Address) == snap.family()
		if isElsewhere && !movesToOtherAddress(snap, m) {
			n.plan.notice(reasonImmutable, "member-subnet-id or subnet-id asks for members on subnet %s, but some are on %s, "+
				"and Octavia cannot change that. They stay as they are; new members get the new subnet", wantedID, id)
		}
	}
}

// movesToOtherAddress reports whether a member is replaced by one with another address of its Node.
func movesToOtherAddress(snap *snapshot, m openstack.Member) bool {
	return slices.ContainsFunc(snap.nodes.selected, func(node model.Node) bool {
		isItsNode := slices.Contains(node.Addresses, m.Address)
		return isItsNode && nodeMemberAddress(snap, node, model.FamilyOf(m.Address)) != m.Address
	})
}
