package infra

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/diff"
	"cleat/internal/openstack"
)

const (
	sshPort          = 22
	kubeletPort      = 10250
	nodeExporterPort = 9100
	vxlanPort        = 8472 // of the pod network
	firstNodePort    = 30000
	lastNodePort     = 32767

	// The metrics of the controller manager, cleat's controller and the scheduler have these three ports in a row.
	controllerManagerPort = 10257
	schedulerPort         = 10259
	// The driver's controller serves its metrics on the Node's address only if it is given hostNetwork.
	csiMetricsPort    = 9810
	backupMetricsPort = 9811

	// These are for pod networks other than Flannel.
	bgpPort          = 179
	ciliumHealthPort = 4240
	hubblePort       = 4244
	typhaPort        = 5473
	ipInIP           = "4" // a protocol, by its number, since not every Neutron knows its name
)

// rule is an IPv4 rule of a security group, in a form that can be compared. Its text is stored in the record.
type rule struct {
	egress    bool
	protocol  string // "" for any
	low, high int    // zero for any port
	// from is a range, the key of a security group, or "" for anywhere.
	from string
}

func (r rule) String() string {
	direction := "in"
	if r.egress {
		direction = "out"
	}
	return fmt.Sprintf("%s %s %d-%d %s", direction, r.protocol, r.low, r.high, r.from)
}

func ruleTexts(rules []rule) []string {
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.String()
	}
	return texts
}

// fromRange returns a range as rule.from has it.
func fromRange(prefix netip.Prefix) string {
	if !prefix.IsValid() || prefix.Bits() == 0 {
		return ""
	}
	return prefix.Masked().String()
}

// normaliseRule undoes the spellings of Contrail and of protocol numbers. ok is false for a rule of a form that cleat
// never makes.
func normaliseRule(found openstack.Rule, record *state.Record) (r rule, ok bool) {
	r = rule{
		egress:   found.Direction == "egress",
		protocol: strings.ToLower(found.Protocol),
		low:      found.PortMin,
		high:     found.PortMax,
		from:     fromRange(found.Remote),
	}
	aliases := map[string]string{"any": "", "1": "icmp", "6": "tcp", "17": "udp", "ipip": ipInIP}
	if name, isAlias := aliases[r.protocol]; isAlias {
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

// request returns the rule as Neutron takes it.
func (r rule) request(groupID string, record *state.Record) openstack.Rule {
	request := openstack.Rule{
		GroupID:     groupID,
		Direction:   "ingress",
		EtherType:   "IPv4",
		Protocol:    r.protocol,
		PortMin:     r.low,
		PortMax:     r.high,
		RemoteGroup: record.Resources[r.from].ID,
	}
	if r.egress {
		request.Direction = "egress"
	}
	request.Remote, _ = netip.ParsePrefix(r.from) // It stays zero if from is no range.
	return request
}

// apiClients returns the ranges from which the API may be reached, in order. nil means from anywhere.
func apiClients(c *spec.Cluster, layout state.Layout) []netip.Prefix {
	ranges := append(spec.Prefixes(c.API.Access), layout.Subnet)
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		return nil
	}

	// Without a load balancer the servers call the floating IP, through the router.
	if layout.Exposure == spec.None && layout.PublicAddress.IsValid() {
		for _, address := range append([]netip.Addr{layout.PublicAddress}, layout.Egress...) {
			ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return slices.Compact(ranges)
}

// wantedRules returns all that the security group with a key must allow.
func wantedRules(key string, c *spec.Cluster, layout state.Layout) []rule {
	rules := []rule{{egress: true}}
	allow := func(protocol string, low, high int, from string) {
		r := rule{protocol: protocol, low: low, high: high, from: from}
		if !slices.Contains(rules, r) {
			rules = append(rules, r)
		}
	}
	allowRange := func(protocol string, low, high int, from netip.Prefix) {
		if from.IsValid() { // the range of a subnet that was not found must not turn into "anywhere"
			allow(protocol, low, high, fromRange(from))
		}
	}

	// The ovn provider keeps the client's address, as does a floating IP. So the limit is on the servers too.
	if key != nodeGroup {
		clients := apiClients(c, layout)
		for _, prefix := range clients {
			allowRange("tcp", APIPort, APIPort, prefix)
		}
		if clients == nil {
			allow("tcp", APIPort, APIPort, "")
		}
	}
	if key == loadBalancerGroup {
		return rules
	}

	// Workers are open to the whole cluster. The control plane, with etcd, is wholly open only to itself.
	allow("", 0, 0, key)
	if key == nodeGroup {
		allow("", 0, 0, controlPlaneGroup)
	} else {
		rules = append(rules, rulesForWorkers(c.Networking)...)
	}

	// The load balancers of Services call from the subnet, as do their health monitors.
	allowRange("tcp", firstNodePort, lastNodePort, layout.Subnet)
	allowRange("udp", firstNodePort, lastNodePort, layout.Subnet)
	for _, prefix := range spec.Prefixes(c.SSH.Access) {
		allowRange("tcp", sshPort, sshPort, prefix)
	}
	return rules
}

// rulesForWorkers returns the rules by which the control plane admits the workers. None has etcd's TCP ports.
func rulesForWorkers(networking spec.Networking) []rule {
	tcp := func(low, high int) rule { return rule{protocol: "tcp", low: low, high: high, from: nodeGroup} }
	rules := []rule{
		tcp(kubeletPort, kubeletPort),
		tcp(nodeExporterPort, nodeExporterPort),
		tcp(controllerManagerPort, schedulerPort),
		tcp(csiMetricsPort, backupMetricsPort),
		{protocol: "udp", low: vxlanPort, high: vxlanPort, from: nodeGroup},
		{protocol: "icmp", from: nodeGroup},
	}
	if networking != spec.NoNetworking {
		return rules
	}

	// VXLAN, Geneve and WireGuard all run over UDP, on ports that differ between pod networks and can be set.
	return append(rules,
		rule{protocol: "udp", from: nodeGroup},
		rule{protocol: ipInIP, from: nodeGroup},
		tcp(bgpPort, bgpPort),
		tcp(ciliumHealthPort, ciliumHealthPort),
		tcp(hubblePort, hubblePort),
		tcp(typhaPort, typhaPort),
	)
}

// diffRules returns the rules to add to a group, and those of cleat's own that are no longer wanted.
func (b *buildPlanner) diffRules(
	key string, group openstack.SecurityGroup, record *state.Record,
) (missing []rule, unwanted []openstack.Rule) {
	wanted := wantedRules(key, b.spec, record.Layout)
	missing = slices.Clone(wanted)
	for _, found := range group.Rules {
		r, ok := normaliseRule(found, record)
		if !ok {
			continue
		}
		missing = slices.DeleteFunc(missing, func(want rule) bool { return want == r })

		// Deleting a rule that a user has added would cut off the traffic that it admits.
		addedByCleat := found.Description == b.provisioner.mark || slices.Contains(record.Resources[key].Rules, r.String())
		if addedByCleat && !slices.Contains(wanted, r) {
			unwanted = append(unwanted, found)
		}
	}
	return missing, unwanted
}

// describeRules returns the detail of a plan's line, like "+tcp/6443 from 192.0.2.0/24".
func describeRules(missing []rule, unwanted []openstack.Rule, record *state.Record) string {
	var parts []string
	describe := func(sign string, r rule) {
		isSameInEveryCluster := r.egress || kindOf(r.from) == kindSecurityGroup
		if isSameInEveryCluster {
			return
		}
		ports := fmt.Sprintf("%s/%d", r.protocol, r.low)
		if r.high != r.low {
			ports += fmt.Sprintf("-%d", r.high)
		}
		parts = append(parts, sign+ports+" from "+cmp.Or(r.from, "anywhere"))
	}

	for _, r := range missing {
		describe("+", r)
	}
	for _, found := range unwanted {
		r, _ := normaliseRule(found, record)
		describe("-", r)
	}
	return strings.Join(parts, ", ")
}

// diffOfRules has a field for each port or range of ports whose rules change, with whom they admit before and after.
func diffOfRules(
	group openstack.SecurityGroup, missing []rule, unwanted []openstack.Rule, record *state.Record,
) (fields diff.Fields) {
	before, after := map[string][]string{}, map[string][]string{}
	note := func(peers map[string][]string, r rule) {
		peers[r.traffic()] = append(peers[r.traffic()], cmp.Or(r.from, "anywhere"))
	}
	for _, found := range group.Rules {
		r, ok := normaliseRule(found, record)
		if !ok {
			continue
		}
		note(before, r)
		if !slices.ContainsFunc(unwanted, func(other openstack.Rule) bool { return other.ID == found.ID }) {
			note(after, r)
		}
	}
	for _, r := range missing {
		note(after, r)
	}

	names := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		fields.Add(name, diff.Set(before[name]), diff.Set(after[name]))
	}
	return fields
}

// traffic says what a rule is about without its range or group, as in "tcp/6443 from".
func (r rule) traffic() string {
	text := cmp.Or(r.protocol, "all traffic")
	if r.low != 0 {
		text += fmt.Sprintf("/%d", r.low)
	}
	if r.high != r.low {
		text += fmt.Sprintf("-%d", r.high)
	}
	if r.egress {
		return text + " to"
	}
	return text + " from"
}
