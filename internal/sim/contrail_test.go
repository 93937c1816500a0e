package sim_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
)

const neutron = "/network/v2.0"

// kops builds a cluster's network in the order and manner of kops, and notes what goes wrong.
type kops struct {
	client
	mu     sync.Mutex
	faults []string
}

func (k *kops) fail(format string, args ...any) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.faults = append(k.faults, fmt.Sprintf(format, args...))
}

// write tries five times, whatever the status, and returns the ID of what it made.
func (k *kops) write(method, path, format string, args ...any) string {
	for try := 1; ; try++ {
		status, answer, err := k.try(method, path, fmt.Sprintf(format, args...))
		if err == nil && status < 300 {
			var made map[string]struct{ ID string }
			_ = json.Unmarshal([]byte(answer), &made) // a router interface has no envelope
			for _, resource := range made {
				return resource.ID
			}
			return ""
		}
		if try == 5 {
			k.fail("%d %s %v", status, answer, err)
			return ""
		}
		time.Sleep(time.Second << (try - 1))
	}
}

// ensureRule trusts the cloud's filters to find the one rule that it means.
func (k *kops) ensureRule(group string, port string) {
	query := url.Values{
		"security_group_id": {group},
		"direction":         {"ingress"},
		"protocol":          {"tcp"},
		"port_range_min":    {port},
		"port_range_max":    {port},
	}

	_, answer, _ := k.try("GET", neutron+"/security-group-rules?"+query.Encode(), "")
	switch found := strings.Count(answer, `"direction"`); {
	case found > 1:
		k.fail("found multiple SecurityGroupRules")
	case found == 0:
		k.write("POST", neutron+"/security-group-rules", `{"security_group_rule": {"security_group_id": %q,
			"direction": "ingress", "protocol": "tcp", "port_range_min": %s, "port_range_max": %[2]s}}`, group, port)
	}
}

// inParallel runs tasks together, and waits for the slowest.
func inParallel(tasks ...func()) {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(task)
	}
	running.Wait()
}

func (k *kops) build(lbaasPath string) {
	var network, router, group, loadBalancer string
	var subnets [2]string
	inParallel(
		func() { network = k.write("POST", neutron+"/networks", `{"network": {"name": "dev"}}`) },
		func() {
			group = k.write("POST", neutron+"/security-groups", `{"security_group": {"name": "masters.dev"}}`)
		},
		func() {
			router = k.write("POST", neutron+"/routers",
				`{"router": {"external_gateway_info": {"network_id": %q}}}`, k.Seed().PublicNetworkID)
		})

	subnet := func(i int) func() {
		return func() {
			time.Sleep(time.Duration(1-i) * time.Millisecond) // the utility subnet happens to go first
			subnets[i] = k.write("POST", neutron+"/subnets",
				`{"subnet": {"network_id": %q, "cidr": "10.1.%d.0/24", "ip_version": 4}}`, network, i)
		}
	}

	inParallel(subnet(0), subnet(1), func() { k.ensureRule(group, "22") }, func() { k.ensureRule(group, "443") })
	connect := func(i int) func() {
		return func() {
			k.write("PUT", neutron+"/routers/"+router+"/add_router_interface", `{"subnet_id": %q}`, subnets[i])
		}
	}

	inParallel(connect(0), connect(1), func() {
		loadBalancer = k.write("POST", lbaasPath+"/loadbalancers",
			`{"loadbalancer": {"name": "api.dev", "vip_subnet_id": %q}}`, subnets[0])
	})
	pool := k.write("POST", lbaasPath+"/pools",
		`{"pool": {"loadbalancer_id": %q, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}}`, loadBalancer)
	if pool != "" {
		k.write("POST", lbaasPath+"/listeners",
			`{"listener": {"loadbalancer_id": %q, "default_pool_id": %q, "protocol": "TCP", "protocol_port": 443}}`,
			loadBalancer, pool)
	}
}

func TestKopsMeetsThreeErrorsOnContrailAndNoneElsewhere(t *testing.T) {
	reported := []string{
		"found multiple SecurityGroupRules", "SubnetNotFound", "Unrecognized attribute(s) 'loadbalancer_id'",
	}
	for name, test := range map[string]struct {
		opts      sim.Options
		lbaasPath string
		want      []string
	}{
		"default":     {opts: sim.Options{}, lbaasPath: lbaas, want: nil},
		"slow":        {opts: sim.Options{Latency: sim.Latency{Write: time.Second}}, lbaasPath: lbaas, want: nil},
		"LBaaS":       {opts: sim.LBaaS(), lbaasPath: neutron + "/lbaas", want: nil},
		"early LBaaS": {opts: sim.EarlyLBaaS(), lbaasPath: neutron + "/lbaas", want: reported[2:]},
		"Contrail":    {opts: sim.Contrail(), lbaasPath: neutron + "/lbaas", want: reported},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := &kops{client: newClient(t, test.opts)}
				k.build(test.lbaasPath)
				for i, fault := range k.faults {
					known := slices.IndexFunc(reported, func(phrase string) bool { return strings.Contains(fault, phrase) })
					if known >= 0 {
						k.faults[i] = reported[known]
					}
				}
				same(t, "errors", slices.Compact(k.faults), test.want)
			})
		})
	}
}

func TestContrailTakesWritesOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Contrail())
		network := c.create(neutron+"/networks", `{"network": {}}`)
		for i := range 3 {
			c.create(neutron+"/subnets", `{"subnet": {"network_id": %q, "cidr": "10.1.%d.0/24", "ip_version": 4}}`, network, i)
		}
		subnets := c.expect(200, "", "GET "+neutron+"/subnets?network_id="+network, "")
		same(t, "subnets", strings.Count(subnets, `"cidr"`), 3)

		one := c.create(neutron+"/security-groups", `{"security_group": {}}`)
		two := c.create(neutron+"/security-groups", `{"security_group": {}}`)
		const rule = `{"security_group_rule": {"security_group_id": %q, "direction": "ingress", "protocol": %q}}`
		var outcomes [3]string
		write := func(i int, group, protocol string) func() {
			return func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				status, answer, _ := c.try("POST", neutron+"/security-group-rules", fmt.Sprintf(rule, group, protocol))
				outcomes[i] = fmt.Sprint(status, strings.Contains(answer, "Try again"))
			}
		}

		inParallel(write(0, one, "tcp"), write(1, one, "udp"), write(2, two, "tcp"))
		same(t, "overlapping rules", outcomes, [3]string{"201 false", "400 true", "201 false"})
		c.expect(201, `"port_range_max":65535,"port_range_min":0`, "POST "+neutron+"/security-group-rules", rule, one, "udp")
		c.expect(200, `"protocol":"any"`, "GET "+neutron+"/security-groups/"+one, "")
	})
}

func TestCloudsWithoutTagsOrDescriptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Contrail())
		const floating = `{"floatingip": {"floating_network_id": %q, "description": "mine"}}`
		c.expect(400, "Unrecognized attribute(s) 'description'",
			"POST "+neutron+"/floatingips", floating, c.Seed().PublicNetworkID)
		c.expect(201, "mine", "POST "+neutron+"/networks", `{"network": {"description": "mine"}}`)
		c.expect(404, "", "PUT "+neutron+"/networks/"+c.Seed().NetworkID+"/tags/a", "")
		c.expect(200, "private", "GET "+neutron+"/networks?tags=a", "")

		c = newClient(t, sim.Options{Extensions: sim.ExtensionsWithout("standard-attr-tag", "standard-attr-description")})
		c.expect(400, "Unrecognized attribute(s) 'description'",
			"POST "+neutron+"/networks", `{"networks": [{"description": "mine"}]}`)
		c.expect(400, "Unrecognized attribute(s) 'tags'", "POST "+neutron+"/networks", `{"network": {"tags": []}}`)
		c.expect(400, "invalid attribute for filtering", "GET "+neutron+"/networks?tags=a", "")
		group := c.expect(201, "mine", "POST "+neutron+"/security-groups", `{"security_group": {"description": "mine"}}`)
		same(t, "descriptions in a group and its rules", strings.Count(group, `"description"`), 1)
	})
}
