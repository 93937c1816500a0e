package firewall

import (
	"encoding/json"
	"net/netip"
	"testing"

	"cleat/internal/openstack"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// ruleWith returns an IPv4 ingress rule, with more or other fields as Neutron writes them.
func ruleWith(t *testing.T, fields string) openstack.Rule {
	t.Helper()
	return decode[openstack.Rule](t, `{"direction": "ingress", "ethertype": "IPv4", `+fields+`}`)
}

func webFlow() Flow {
	return Flow{Source: netip.MustParsePrefix("10.0.0.0/20"), Protocol: "TCP", Port: 30080}
}

func TestWhichRulesAdmitAFlow(t *testing.T) {
	for fields, want := range map[string]Verdict{
		`"protocol": null, "remote_ip_prefix": null`: Open,
		`"protocol": "tcp"`:                          Open,
		`"protocol": "6"`:                            Open,
		`"protocol": "0"`:                            Open,
		`"protocol": "any", "port_range_min": 0, "port_range_max": 65535`: Open,
		`"protocol": "udp"`:  Blocked,
		`"protocol": "17"`:   Blocked,
		`"protocol": "icmp"`: Blocked,
		`"protocol": "tcp", "port_range_min": 30080, "port_range_max": 30080`: Open,
		`"protocol": "tcp", "port_range_min": 30000, "port_range_max": 32767`: Open,
		`"protocol": "tcp", "port_range_min": 30081, "port_range_max": 32767`: Blocked,
		`"protocol": "tcp", "port_range_min": 1, "port_range_max": 30079`:     Blocked,
		`"direction": "egress"`:                Blocked,
		`"ethertype": "IPv6"`:                  Blocked,
		`"remote_ip_prefix": "0.0.0.0/0"`:      Open,
		`"remote_ip_prefix": "10.9.9.9/8"`:     Open,
		`"remote_ip_prefix": "10.0.1.0/24"`:    Open,
		`"remote_ip_prefix": "10.0.2.0/24"`:    Blocked,
		`"remote_ip_prefix": "10.0.16.0/20"`:   Blocked,
		`"remote_group_id": "senders"`:         Open,
		`"remote_group_id": "others"`:          Blocked,
		`"remote_address_group_id": "offices"`: Open,
	} {
		flow := webFlow()
		flow.InGroup = func(id string) bool { return id == "senders" }
		flow.NotFrom = func(addresses netip.Prefix) bool { return addresses.String() == "10.0.2.0/24" }

		filter := Filter{Groups: []openstack.SecurityGroup{{}, {Rules: []openstack.Rule{ruleWith(t, fields)}}}}
		if got := filter.Judge(flow); got != want {
			t.Errorf("%s: %s, want %s", fields, got, want)
		}
	}
}

func TestOnlyAPortThatIsKnownToFilterBlocks(t *testing.T) {
	groups := map[string]openstack.SecurityGroup{"shut": {ID: "shut"}}
	for port, want := range map[string]Verdict{
		`{"port_security_enabled": true, "security_groups": ["shut"]}`: Blocked,
		`{"port_security_enabled": true, "security_groups": []}`:       Blocked,
		`{"port_security_enabled": false, "security_groups": []}`:      Open,
		`{"security_groups": ["shut"]}`:                                Blocked,
		`{"security_groups": ["shut", "hidden"]}`:                      Open,
		`{"security_groups": ["shut"], "binding:vnic_type": "normal"}`: Blocked,
		`{"security_groups": ["shut"], "binding:vnic_type": "direct"}`: Open,
		`{}`: Open,
	} {
		if got := FilterOf(decode[openstack.Port](t, port), groups).Judge(webFlow()); got != want {
			t.Errorf("%s: %s, want %s", port, got, want)
		}
	}
}

func TestStatelessGroupsNeedARuleForReplies(t *testing.T) {
	for fields, want := range map[string]Verdict{
		`"protocol": null`:  Open,
		`"protocol": "udp"`: RepliesBlocked,
		`"protocol": "tcp", "port_range_min": 443, "port_range_max": 443`:    RepliesBlocked,
		`"protocol": "tcp", "port_range_min": 1024, "port_range_max": 65535`: Open,
		`"remote_ip_prefix": "192.0.2.0/24"`:                                 RepliesBlocked,
	} {
		rules := []openstack.Rule{ruleWith(t, `"protocol": "tcp"`), ruleWith(t, `"direction": "egress", `+fields)}
		stateless := Filter{Groups: []openstack.SecurityGroup{{Stateful: new(false), Rules: rules}}}
		if got := stateless.Judge(webFlow()); got != want {
			t.Errorf("%s: %s, want %s", fields, got, want)
		}

		stateful := Filter{Groups: []openstack.SecurityGroup{{Rules: rules}}}
		if got := stateful.Judge(webFlow()); got != Open {
			t.Errorf("%s: %s in a stateful group", fields, got)
		}
	}
}

func TestAdviceChangesFewGroupsAndNoneOfAService(t *testing.T) {
	service := openstack.SecurityGroup{ID: "1", Name: "lb-sg-uid-shop-web"}
	all := openstack.SecurityGroup{ID: "3", Name: "all"}

	var advice Advice
	advice.Add(Filter{Groups: []openstack.SecurityGroup{service, all}}, Blocked, webFlow())
	advice.Add(Filter{Groups: []openstack.SecurityGroup{{ID: "2", Name: "some"}, all}}, Blocked, webFlow())

	const want = "openstack security group rule create --ingress --ethertype IPv4 " +
		"--protocol tcp --dst-port 30080 --remote-ip 10.0.0.0/20 3"
	if advice.Commands() != want || advice.Groups() != `"all"` {
		t.Errorf("the advice for %s is: %s", advice.Groups(), advice.Commands())
	}
}

func TestAdviceAvoidsThePodsGroupAndPrefersAnyOtherToDefault(t *testing.T) {
	pods := openstack.SecurityGroup{ID: "1", Name: "k8s-pods-router", Description: "Admits pods " + PodGroupMark}
	standard, nodes := openstack.SecurityGroup{ID: "2", Name: "default"}, openstack.SecurityGroup{ID: "3", Name: "nodes"}
	for want, groups := range map[string][]openstack.SecurityGroup{
		"none":      {pods},
		`"default"`: {pods, standard},
		`"nodes"`:   {pods, standard, nodes},
	} {
		var advice Advice
		advice.Add(Filter{Groups: groups}, RepliesBlocked, webFlow())
		if advice.Groups() != want {
			t.Errorf("the advice is for %s, want %s", advice.Groups(), want)
		}
	}
}
