package sim

// This file holds the quirks of Contrail's Neutron plugin. Most of them concern writes that overlap in time.
//
// Overlap is detected with the counter Cloud.writes. A request notes the counter when it arrives, and acts once its
// latency has passed. A resource whose count is higher by then was written while the request was under way.

func (c *Cloud) countWrite() uint64 {
	c.writes++
	return c.writes
}

// loseOverlappedSubnets does what Contrail did before it had a lock for each network: it writes back
// the list of subnets as it was when the request arrived.
func (c *Cloud) loseOverlappedSubnets(r *call, network *Network, added *Subnet) {
	if !c.opts.ContrailPlugin {
		return
	}
	for _, subnet := range where(c.subnetsOf(network), func(s *Subnet) bool { return s.written > r.arrival }) {
		_ = c.removeSubnet(subnet) // a subnet that has a port already is kept
	}
	added.written = c.countWrite()
	r.arrival = added.written // the subnets of one bulk request do not overlap each other
}

// lockRules fails as Contrail's lock on a group does when another request has held it meanwhile.
func (c *Cloud) lockRules(r *call, group *SecurityGroup, verb string) error {
	if !c.opts.ContrailPlugin {
		return nil
	}
	if group.written > r.arrival && group.writer != r {
		return badRequest(kindRule, "Security Group Rule could not be %s, Try again", verb)
	}
	group.written, group.writer = c.countWrite(), r
	return nil
}

// ruleFilter makes Contrail list every rule of the project, whatever was asked.
func (c *Cloud) ruleFilter(string, []string) func(*SecurityGroupRule) bool {
	if c.opts.ContrailPlugin {
		return everything
	}
	return nil
}

// fillContrailDefaults fills in what stock Neutron leaves null in a rule.
func fillContrailDefaults(rule object) {
	for name, value := range (object{"protocol": "any", "port_range_min": 0, "port_range_max": 65535}) {
		if rule[name] == nil {
			rule[name] = value
		}
	}
}
