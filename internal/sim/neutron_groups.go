package sim

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// SecurityGroup is a Neutron security group.
type SecurityGroup struct {
	Standard
	Name     string              `json:"name" sim:"post,put"`
	Stateful bool                `json:"stateful" sim:"post,put"`
	Rules    []SecurityGroupRule `json:"security_group_rules"`

	written uint64 // the cloud's count of writes when a rule last came or went
	writer  *call  // the request that did that
}

// SecurityGroupRule is one rule of a group.
type SecurityGroupRule struct {
	Standard
	SecurityGroupID string `json:"security_group_id" sim:"post,need"`
	Direction       string `json:"direction" sim:"post,need,in=ingress|egress"`
	EtherType       string `json:"ethertype" sim:"post,in=IPv4|IPv6"`
	Protocol        string `json:"protocol" sim:"post,null"`
	PortRangeMin    int    `json:"port_range_min" sim:"post,null,min=0,max=65535"`
	PortRangeMax    int    `json:"port_range_max" sim:"post,null,min=0,max=65535"`
	RemoteIPPrefix  string `json:"remote_ip_prefix" sim:"post,null"`
	RemoteGroupID   string `json:"remote_group_id" sim:"post,null"`

	requestID string // of the request that made it
}

const (
	defaultGroupName = "default"
	kindRule         = "security_group_rule"
)

// SecurityGroups returns the groups of all projects with their rules, oldest first, but for each
// project's default group.
func (c *Cloud) SecurityGroups() []SecurityGroup {
	defer c.lock()()
	groups := c.neutron.groups.where(func(g *SecurityGroup) bool { return g.Name != defaultGroupName })
	return each(groups, func(g *SecurityGroup) SecurityGroup { return clone(*c.withRules(g)) })
}

func (c *Cloud) groups() neutronCollection[SecurityGroup, *SecurityGroup] {
	return neutronCollection[SecurityGroup, *SecurityGroup]{
		cloud: c, name: "security_group", table: &c.neutron.groups,
		notFoundType:   "SecurityGroupNotFound",
		notFoundFormat: "Security group %s does not exist",
		quota:          func() int { return c.opts.Quotas.SecurityGroups },
		view:           c.withRules, create: c.createGroup, remove: c.removeGroup,
		update: func(_ *call, old, group *SecurityGroup, _ attributes) error {
			if (old.Name == defaultGroupName) != (group.Name == defaultGroupName) {
				return refuseAs(http.StatusConflict, "SecurityGroupCannotUpdateDefault",
					"Updating default security group not allowed.")
			}
			if old.Stateful != group.Stateful && c.groupInUse(group) {
				return refuseAs(http.StatusConflict, "SecurityGroupInUse", "Security Group %s in use.", group.ID)
			}
			return nil
		},
	}
}

func (c *Cloud) rules() neutronCollection[SecurityGroupRule, *SecurityGroupRule] {
	return neutronCollection[SecurityGroupRule, *SecurityGroupRule]{
		cloud: c, name: kindRule, table: &c.neutron.rules,
		notFoundType:   "SecurityGroupRuleNotFound",
		notFoundFormat: "Security group rule %s does not exist",
		quota:          func() int { return c.opts.Quotas.SecurityGroupRules },
		create:         c.createRule, filter: c.ruleFilter,
		beforeDelete: func(r *call, rule *SecurityGroupRule) error {
			return c.lockRules(r, c.neutron.groups.mustGet(rule.SecurityGroupID), "deleted")
		},
		remove: func(rule *SecurityGroupRule) error {
			c.neutron.rules.remove(rule.ID)
			c.bumpRevision(&c.neutron.groups.mustGet(rule.SecurityGroupID).Standard)
			return nil
		},
	}
}

func (c *Cloud) rulesOf(groupID string) []*SecurityGroupRule {
	return c.neutron.rules.where(func(r *SecurityGroupRule) bool { return r.SecurityGroupID == groupID })
}

func (c *Cloud) withRules(group *SecurityGroup) *SecurityGroup {
	full := *group
	full.Rules = each(c.rulesOf(group.ID), func(r *SecurityGroupRule) SecurityGroupRule { return *r })
	return &full
}

func (c *Cloud) defaultGroup(projectID string) *SecurityGroup {
	return c.neutron.groups.first(func(g *SecurityGroup) bool {
		return g.ProjectID == projectID && g.Name == defaultGroupName
	})
}

func (c *Cloud) addDefaultGroup(projectID string) {
	group := &SecurityGroup{Standard: c.newStandard(projectID), Name: defaultGroupName, Stateful: !c.opts.StatelessGroups}
	group.Description = "Default security group"
	c.storeGroup(group)
	c.allowAll(group, "ingress", group.ID)
}

func (c *Cloud) storeGroup(group *SecurityGroup) *SecurityGroup {
	c.allowAll(group, "egress", "")
	return c.neutron.groups.add(group.ID, group)
}

func (c *Cloud) allowAll(group *SecurityGroup, direction, remoteGroupID string) {
	for _, etherType := range []string{"IPv4", "IPv6"} {
		rule := &SecurityGroupRule{
			Standard: c.newStandard(group.ProjectID), SecurityGroupID: group.ID,
			Direction: direction, EtherType: etherType, RemoteGroupID: remoteGroupID,
		}
		c.neutron.rules.add(rule.ID, rule)
	}
}

func (c *Cloud) createGroup(r *call, attrs attributes) (*SecurityGroup, error) {
	group := &SecurityGroup{Stateful: !c.opts.StatelessGroups}
	if err := c.groups().fill(r, group, attrs); err != nil {
		return nil, err
	}
	if strings.EqualFold(group.Name, defaultGroupName) {
		return nil, refuseAs(http.StatusConflict, "SecurityGroupDefaultAlreadyExists",
			"Default security group already exists.")
	}
	if err := c.rules().checkQuota(group.ProjectID, 2); err != nil {
		return nil, err
	}
	return c.storeGroup(group), nil
}

func (c *Cloud) groupInUse(group *SecurityGroup) bool {
	return c.neutron.ports.first(func(p *Port) bool { return slices.Contains(p.SecurityGroups, group.ID) }) != nil
}

// checkOneKindOfGroup refuses a port that has both stateful and stateless groups.
func (c *Cloud) checkOneKindOfGroup(port *Port) error {
	kinds := map[bool]bool{}
	for _, id := range port.SecurityGroups {
		kinds[c.neutron.groups.mustGet(id).Stateful] = true
	}
	if len(kinds) > 1 {
		return refuseAs(http.StatusConflict, "SecurityGroupConflict",
			"Error Cannot apply both stateful and stateless security groups on the same port at the same time while "+
				"attempting the operation.")
	}
	return nil
}

func (c *Cloud) removeGroup(group *SecurityGroup) error {
	if c.groupInUse(group) {
		return refuseAs(http.StatusConflict, "SecurityGroupInUse", "Security Group %s in use.", group.ID)
	}
	if group.Name == defaultGroupName {
		return refuseAs(http.StatusConflict, "SecurityGroupCannotRemoveDefault",
			"Insufficient rights for removing default security group.")
	}

	for _, rule := range c.neutron.rules.rows {
		if rule.SecurityGroupID == group.ID || rule.RemoteGroupID == group.ID {
			c.neutron.rules.remove(rule.ID)
		}
	}
	c.neutron.groups.remove(group.ID)
	return nil
}

func (c *Cloud) createRule(r *call, attrs attributes) (*SecurityGroupRule, error) {
	rule := &SecurityGroupRule{EtherType: "IPv4", requestID: r.header.Get("X-Openstack-Request-Id")}
	if err := c.rules().fill(r, rule, attrs); err != nil {
		return nil, err
	}

	group, err := c.groups().find(r, rule.SecurityGroupID)
	if err != nil {
		return nil, err
	}
	if _, err := c.groups().find(r, rule.RemoteGroupID); err != nil && rule.RemoteGroupID != "" {
		return nil, err
	}

	rule.Protocol = strings.ToLower(rule.Protocol)
	if err := rule.checkPorts(); err != nil {
		return nil, err
	}
	if err := rule.checkRemote(); err != nil {
		return nil, err
	}
	if err := c.lockRules(r, group, "created"); err != nil {
		return nil, err
	}

	existing := first(c.rulesOf(group.ID), func(r *SecurityGroupRule) bool { return r.effect() == rule.effect() })
	if existing != nil {
		if existing.requestID == rule.requestID {
			return nil, refuseAs(http.StatusConflict, "DuplicateSecurityGroupRuleInPost",
				"Duplicate Security Group Rule in POST.")
		}
		return nil, refuseAs(http.StatusConflict, "SecurityGroupRuleExists",
			"Security group rule already exists. Rule id is %s.", existing.ID)
	}
	c.bumpRevision(&group.Standard)
	return c.neutron.rules.add(rule.ID, rule), nil
}

// protocolNumber returns "" for any protocol, and false for one that Neutron does not know.
func (r *SecurityGroupRule) protocolNumber() (string, bool) {
	if n, err := strconv.Atoi(r.Protocol); err == nil {
		return r.Protocol, n >= 0 && n <= 255
	}
	number, ok := map[string]string{
		"": "", "icmp": "1", "ipip": "4", "tcp": "6", "udp": "17", "gre": "47", "esp": "50", "ah": "51",
		"icmpv6": "58", "ipv6-icmp": "58", "vrrp": "112", "sctp": "132",
	}[r.Protocol]
	return number, ok
}

func (r *SecurityGroupRule) checkPorts() error {
	number, known := r.protocolNumber()
	switch {
	case !known:
		return refuseAs(http.StatusBadRequest, "SecurityGroupRuleInvalidProtocol",
			"Security group rule protocol %s not supported.", r.Protocol)
	case r.PortRangeMin == 0 && r.PortRangeMax == 0, number == "1", number == "58":
		return nil
	case number == "":
		return refuseAs(http.StatusBadRequest, "SecurityGroupProtocolRequiredWithPorts",
			"Must also specify protocol if port range is given.")
	case r.PortRangeMin == 0 || r.PortRangeMin > r.PortRangeMax:
		return refuseAs(http.StatusBadRequest, "SecurityGroupInvalidPortRange",
			"For TCP/UDP protocols, port_range_min must be <= port_range_max")
	}
	return nil
}

func (r *SecurityGroupRule) checkRemote() error {
	if r.RemoteIPPrefix == "" {
		return nil
	}
	prefix, ok := parseRange(r.RemoteIPPrefix)
	switch {
	case !ok:
		return refuseAs(http.StatusBadRequest, "InvalidCIDR", "Invalid CIDR %s given as IP prefix.", r.RemoteIPPrefix)
	case r.RemoteGroupID != "":
		return refuseAs(http.StatusBadRequest, "SecurityGroupMultipleRemoteEntites",
			"Only one of remote_ip_prefix or remote_group_id or remote_address_group_id may be provided.")
	case r.EtherType != "IPv"+strconv.Itoa(ipVersion(r.RemoteIPPrefix)):
		return refuseAs(http.StatusBadRequest, "SecurityGroupRuleParameterConflict",
			"Conflicting value ethertype %s for CIDR %s", r.EtherType, r.RemoteIPPrefix)
	}
	r.RemoteIPPrefix = prefix.String()
	return nil
}

// effect is equal for two rules of a group that Neutron takes for duplicates.
func (r *SecurityGroupRule) effect() [7]string {
	prefix := r.RemoteIPPrefix
	if prefix == "0.0.0.0/0" || prefix == "::/0" {
		prefix = ""
	}
	number, _ := r.protocolNumber()
	return [7]string{
		r.Direction, r.EtherType, number, strconv.Itoa(r.PortRangeMin), strconv.Itoa(r.PortRangeMax), prefix, r.RemoteGroupID,
	}
}
