package contract

import (
	"fmt"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
)

func TestSecurityGroups(t *testing.T) {
	c := connect(t)
	n := c.neutron
	group := must(groups.Create(t.Context(), n.ServiceClient, groups.CreateOpts{Name: uniqueName()}).Extract())(t)
	path := "security-groups/" + group.ID
	n.deleteLater(path)
	n.get(path).has("security_group.security_group_rules.*.direction", `["egress", "egress"]`).
		has("security_group.security_group_rules.*.protocol", "[null, null]")
	checkRules(n, group.ID)

	port := c.port(c.private, "")
	n.put("ports/"+port.ID, `{"port": {"security_groups": [%q]}}`, group.ID).is(200)
	n.delete(path).is(409, "SecurityGroupInUse")
	n.put("ports/"+port.ID, `{"port": {"security_groups": []}}`).is(200)
	n.delete(path).is(204)
	n.get("security-group-rules?security_group_id="+group.ID).has("security_group_rules", "[]")
	n.delete(path).is(404, "SecurityGroupNotFound")
	n.post("security-groups", `{"security_group": {"name": "default"}}`).is(409, "SecurityGroupDefaultAlreadyExists")
}

func TestAPortHasGroupsOfOneKind(t *testing.T) {
	c := connect(t)
	n := c.neutron
	create := func(stateful bool) string {
		id := n.post("security-groups", `{"security_group": {"name": %q, "stateful": %t}}`, uniqueName(), stateful).is(201).
			has("security_group.stateful", "%t", stateful).text("security_group.id")
		n.deleteLater("security-groups/" + id)
		return id
	}
	stateful, stateless := create(true), create(false)

	const both, makeStateful = `{"port": {"security_groups": [%q, %q]}}`, `{"security_group": {"stateful": %t}}`
	path := "ports/" + c.port(c.private, "").ID
	n.put(path, both, stateful, stateless).is(409, "SecurityGroupConflict")
	n.put("security-groups/"+stateless, makeStateful, true).is(200)
	n.put(path, both, stateful, stateless).is(200)
	n.put("security-groups/"+stateless, makeStateful, false).is(409, "SecurityGroupInUse")
}

func checkRules(n api, groupID string) {
	const list, one, bulk = "security-group-rules", `{"security_group_rule": %s}`, `{"security_group_rules": [%s, %s]}`
	rule := func(protocol string, port int, more string) string {
		return fmt.Sprintf(`{"security_group_id": %q, "direction": "ingress", "protocol": %q,
			"port_range_min": %d, "port_range_max": %d %s}`, groupID, protocol, port, port, more)
	}
	id := n.post(list, one, rule("TCP", 80, "")).is(201).has("security_group_rule.protocol", `"tcp"`).
		has("security_group_rule.ethertype", `"IPv4"`).text("security_group_rule.id")
	n.post(list, one, rule("6", 80, `, "remote_ip_prefix": "0.0.0.0/0"`)).is(409, "SecurityGroupRuleExists", id)
	n.post(list, one, rule("tcp", 80, `, "description": "differs"`)).is(409, "SecurityGroupRuleExists")
	n.post(list, one, rule("tcp", 81, `, "remote_ip_prefix": "fd00::/64"`)).is(400, "SecurityGroupRuleParameterConflict")
	n.post(list, one, rule("carrier-pigeon", 81, "")).is(400, "SecurityGroupRuleInvalidProtocol")
	n.post(list, one, rule("tcp", 70000, "")).is(400)

	n.post(list, bulk, rule("udp", 53, ""), rule("tcp", 80, "")).is(409, "SecurityGroupRuleExists")
	n.post(list, bulk, rule("udp", 53, ""), rule("udp", 53, "")).is(409, "DuplicateSecurityGroupRuleInPost")
	n.post(list, bulk, rule("udp", 53, ""), rule("sctp", 53, `, "remote_ip_prefix": "10.1.2.3/8"`)).is(201).
		has("security_group_rules.*.remote_ip_prefix", `[null, "10.1.2.3/8"]`)
	n.delete(list + "/" + id).is(204)
	n.delete(list+"/"+id).is(404, "SecurityGroupRuleNotFound")
	n.get(list+"?direction=ingress&security_group_id="+groupID).has("security_group_rules.*.port_range_min", "[53, 53]")
}
