package infra

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// The keys of the security groups. The last is for the port of a Neutron load balancer; Octavia has its own.
const (
	controlPlaneGroup = kindGroup + "/control-plane"
	nodeGroup         = kindGroup + "/nodes"
	loadBalancerGroup = kindGroup + "/api"
)

const (
	sshPort = 22
	// accessLimited is what the steps give that change who may reach the API.
	accessLimited = "access limited"
)

func groupOfRole(role spec.Role) string {
	if role == spec.ControlPlane {
		return controlPlaneGroup
	}
	return nodeGroup
}

// rule is an IPv4 rule in one spelling. Its text is stored in the record.
type rule struct {
	egress    bool
	protocol  string // "" for any
	low, high int    // zero for any
	// from is a range, the key of a security group, or "" for anywhere.
	from string
}

func (r rule) String() string {
	return fmt.Sprintf("%s %s %d-%d %s", map[bool]string{false: "in", true: "out"}[r.egress], r.protocol, r.low, r.high, r.from)
}

func fromRange(prefix netip.Prefix) string {
	if !prefix.IsValid() || prefix.Bits() == 0 {
		return ""
	}
	return prefix.Masked().String()
}

// ruleOf undoes the spellings of Contrail and of protocol numbers. ok is false for a rule of a form that cleat never makes.
func ruleOf(found openstack.Rule, record *state.Record) (r rule, ok bool) {
	r = rule{found.Direction == "egress", strings.ToLower(found.Protocol), found.PortMin, found.PortMax, fromRange(found.Remote)}
	if name, alias := map[string]string{"any": "", "1": "icmp", "6": "tcp", "17": "udp"}[r.protocol]; alias {
		r.protocol = name
	}
	if r.low <= 1 && r.high == 65535 {
		r.low, r.high = 0, 0
	}
	if found.RemoteGroup != "" {
		r.from = found.RemoteGroup
		for _, key := range []string{controlPlaneGroup, nodeGroup} {
			if record.Resources[key].ID == found.RemoteGroup {
				r.from = key
			}
		}
	}
	return r, found.EtherType != "IPv6" && found.RemoteAddressGroup == ""
}

func (r rule) request(groupID string, record *state.Record) openstack.Rule {
	request := openstack.Rule{
		GroupID: groupID, Direction: map[bool]string{false: "ingress", true: "egress"}[r.egress], EtherType: "IPv4",
		Protocol: r.protocol, PortMin: r.low, PortMax: r.high, RemoteGroup: record.Resources[r.from].ID,
	}
	request.Remote, _ = netip.ParsePrefix(r.from)
	return request
}

// apiClients are the ranges from which the API may be reached; nil means from anywhere.
func apiClients(c *spec.Cluster, layout state.Layout) []netip.Prefix {
	ranges := append(spec.Prefixes(c.API.Access), layout.Subnet)
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		return nil
	}
	if layout.Exposure == spec.None && layout.PublicAddress.IsValid() { // the servers call the floating IP, through the router
		for _, address := range append([]netip.Addr{layout.PublicAddress}, layout.Egress...) {
			ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

// wantedRules gives all that one of the groups must allow.
func wantedRules(key string, c *spec.Cluster, layout state.Layout) []rule {
	rules := []rule{{egress: true}}
	allow := func(protocol string, low, high int, sources ...string) {
		for _, from := range sources {
			if r := (rule{false, protocol, low, high, from}); !slices.Contains(rules, r) {
				rules = append(rules, r)
			}
		}
	}
	// OVN keeps the client's address, and without a load balancer there is no other, so the limit is on the servers too.
	if key != nodeGroup {
		clients := apiClients(c, layout)
		for _, prefix := range clients {
			allow("tcp", APIPort, APIPort, fromRange(prefix))
		}
		if clients == nil {
			allow("tcp", APIPort, APIPort, "")
		}
	}
	if key == loadBalancerGroup {
		return rules
	}
	// Nodes are open to the whole cluster. The control plane, with etcd, is open only to itself.
	allow("", 0, 0, key)
	if key == nodeGroup {
		allow("", 0, 0, controlPlaneGroup)
	} else {
		allow("tcp", 10250, 10250, nodeGroup) // kubelet
		allow("tcp", 9100, 9100, nodeGroup)   // node-exporter
		allow("udp", 8472, 8472, nodeGroup)   // the pod network
		allow("icmp", 0, 0, nodeGroup)
	}
	// Service load balancers call from the subnet, as do their monitors.
	allow("tcp", 30000, 32767, fromRange(layout.Subnet))
	allow("udp", 30000, 32767, fromRange(layout.Subnet))
	for _, prefix := range spec.Prefixes(c.SSH.Access) {
		allow("tcp", sshPort, sshPort, fromRange(prefix))
	}
	return rules
}

// compareRules returns the rules to add, and those of cleat's own that are no longer wanted.
func (b *builder) compareRules(key string, group openstack.SecurityGroup, record *state.Record) (missing []rule, stale []openstack.Rule) {
	wanted := wantedRules(key, b.spec, record.Layout)
	missing = slices.Clone(wanted)
	for _, found := range group.Rules {
		r, ok := ruleOf(found, record)
		if !ok {
			continue
		}
		missing = slices.DeleteFunc(missing, func(want rule) bool { return want == r })
		addedByCleat := found.Description == b.mark || slices.Contains(record.Resources[key].Rules, r.String())
		if addedByCleat && !slices.Contains(wanted, r) {
			stale = append(stale, found)
		}
	}
	return missing, stale
}

func (b *builder) groupKeys() []string {
	if b.layout.LoadBalancers == string(openstack.Neutron) {
		return []string{controlPlaneGroup, nodeGroup, loadBalancerGroup}
	}
	return []string{controlPlaneGroup, nodeGroup}
}

func (b *builder) planGroups() {
	for _, key := range b.groupKeys() {
		if b.idOf(key) != "" {
			continue
		}
		b.demand["security_group"]++
		b.demand["security_group_rule"]++ // Neutron adds one for IPv6 egress
		b.add(b.creation(key, "", nil, func(ctx context.Context) error {
			_, err := b.create(ctx, key, func() (string, error) {
				wanted := openstack.NewSecurityGroup{Name: b.nameOf(key), Description: "Kubernetes cluster " + b.spec.Name}
				group, err := b.cloud.CreateSecurityGroup(ctx, wanted, b.offer.extensions)
				return group.ID, err
			})
			return err
		}))
	}
}

func (b *builder) planRules() {
	for _, key := range b.groupKeys() {
		group, _ := first(b.groups, func(g openstack.SecurityGroup) bool { return g.ID == b.idOf(key) })
		if len(b.recovered)+len(b.joined) > 0 {
			b.recoverRules(key, group)
		}
		missing, stale := b.compareRules(key, group, b.record)
		groups := []string{key, controlPlaneGroup, nodeGroup}
		needs := slices.Clone(groups)
		readdressed := key == controlPlaneGroup && b.layout.Exposure == spec.None && b.gives(kindFloatingIP) && apiClients(b.spec, *b.layout) != nil
		if readdressed {
			needs = append(needs, kindFloatingIP)
		}
		if len(missing)+len(stale) == 0 && !readdressed {
			continue
		}
		b.demand["security_group_rule"] += int64(len(missing))
		change := Change{Update, "rules of", b.nameOf(key), group.ID, describeRules(missing, stale, b.record)}
		if group.ID == "" {
			change.Action = Create
		}
		s := step{Change: change, needs: needs, parent: key, run: func(ctx context.Context) error { return b.syncRules(ctx, key) }}
		if key != nodeGroup && len(stale) > 0 {
			if readdressed { // the rules for the new address follow it, but the old ones must go first
				b.add(step{Change: change, gives: accessLimited, needs: groups, parent: key, unlisted: true, run: s.run})
			} else {
				s.gives = accessLimited
			}
		}
		b.add(s)
	}
}

// recoverRules records again the rules that the spec asks for. Any other that opens the API or SSH may have been
// cleat's too, under an earlier spec and on a cloud or by a version that did not mark it.
func (b *builder) recoverRules(key string, group openstack.SecurityGroup) {
	wanted := wantedRules(key, b.spec, b.record.Layout)
	recorded := slices.Clone(b.record.Resources[key].Rules)
	for _, found := range group.Rules {
		r, ok := ruleOf(found, b.record)
		guardsAccess := !r.egress && r.low == r.high && (r.low == APIPort || r.low == sshPort)
		switch {
		case !ok || slices.Contains(recorded, r.String()):
		case slices.Contains(wanted, r):
			recorded = append(recorded, r.String())
		case guardsAccess && found.Description != b.mark:
			b.Warnf("rule %s of security group %s admits %s to port %d, which the spec does not: delete it, unless you added it",
				found.ID, group.Name, cmp.Or(r.from, "anyone"), r.low)
		}
	}
	slices.Sort(recorded)
	b.record.Edit(key, func(r *state.Resource) { r.Rules = recorded })
}

// narrowBeforeOpening has the API get its floating IP only after the changes that limit who reaches it.
func (b *builder) narrowBeforeOpening() {
	for i, s := range b.steps {
		if s.gives == kindFloatingIP {
			b.steps[i].needs = append(slices.Clone(s.needs), accessLimited)
		}
	}
}

func describeRules(missing []rule, stale []openstack.Rule, record *state.Record) string {
	var parts []string
	describe := func(sign string, r rule) {
		if strings.HasPrefix(r.from, kindGroup) || r.egress { // the same in every cluster
			return
		}
		ports := fmt.Sprintf("%s/%d", r.protocol, r.low)
		if r.high != r.low {
			ports += fmt.Sprintf("-%d", r.high)
		}
		parts = append(parts, sign+ports+" from "+map[bool]string{true: "anywhere", false: r.from}[r.from == ""])
	}
	for _, r := range missing {
		describe("+", r)
	}
	for _, found := range stale {
		r, _ := ruleOf(found, record)
		describe("-", r)
	}
	return strings.Join(parts, ", ")
}
