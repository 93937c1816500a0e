package sim_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
)

const (
	lbaas   = "/load-balancer/v2.0/lbaas"
	member  = `{"address": "10.0.0.5", "protocol_port": 1}`
	member2 = `{"address": "10.0.0.6", "protocol_port": 1}`
	onePool = `, "listeners": [{"protocol": "TCP", "protocol_port": 80,
		"default_pool": {"name": "p", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [` + member + `]}}]`
)

func (c client) createLoadBalancer(status int, phrase, more string) string {
	c.t.Helper()
	answer := c.expect(status, phrase, "POST "+lbaas+"/loadbalancers",
		`{"loadbalancer": {"vip_subnet_id": %q %s}}`, c.Seed().SubnetID, more)
	return decode[struct{ LoadBalancer struct{ ID string } }](c.t, answer).LoadBalancer.ID
}

func (c client) activeLoadBalancer(more string) sim.LoadBalancer {
	c.t.Helper()
	id := c.createLoadBalancer(201, "", more)
	c.Settle()
	return c.LoadBalancer(id)
}

// statuses gives those of a load balancer, its first pool, and that pool's members.
func (c client) statuses(id string) string {
	lb := c.LoadBalancer(id)
	pool := lb.Pool(lb.Listener("TCP", 80).DefaultPoolID)
	all := []string{lb.ProvisioningStatus, pool.ProvisioningStatus}
	for _, m := range pool.Members {
		all = append(all, m.ProvisioningStatus)
	}
	return fmt.Sprint(all)
}

func TestWorkTakesTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{Durations: sim.LabDurations()})
		id := c.createLoadBalancer(201, "", onePool)
		time.Sleep(11 * time.Second)
		same(t, "while creating", c.statuses(id), "[PENDING_CREATE PENDING_CREATE PENDING_CREATE]")
		time.Sleep(time.Minute)
		lb := c.LoadBalancer(id)
		same(t, "time of the last change", lb.UpdatedAt.Sub(lb.CreatedAt), 12*time.Second)

		c.expect(202, "", "PUT "+lbaas+"/pools/"+lb.Pools[0].ID+"/members", `{"members": [%s]}`, member2)
		same(t, "during a batch", c.statuses(id), "[PENDING_UPDATE PENDING_UPDATE PENDING_DELETE PENDING_CREATE]")
		time.Sleep(2 * time.Second)
		same(t, "after it", c.statuses(id), "[ACTIVE ACTIVE ACTIVE]")
	})
}

func TestFailedWorkLeavesItsSubjectInError(t *testing.T) {
	c := newClient(t, sim.Options{})
	c.FailNext(sim.CreateLoadBalancer)
	broken := c.activeLoadBalancer(onePool).ID
	same(t, "after a failed create", c.statuses(broken), "[ERROR ERROR ERROR]")
	c.expect(409, "Invalid state ERROR", "PUT "+lbaas+"/loadbalancers/"+broken, `{"loadbalancer": {}}`)
	c.FailNext(sim.DeleteLoadBalancer)
	for _, left := range []int{1, 0} {
		c.expect(204, "", "DELETE "+lbaas+"/loadbalancers/"+broken+"?cascade=true", "")
		c.Settle()
		same(t, "load balancers", len(c.LoadBalancers()), left)
	}

	lb := c.activeLoadBalancer(onePool)
	c.FailNext(sim.ChangeLoadBalancer)
	c.expect(201, "", "POST "+lbaas+"/pools/"+lb.Pools[0].ID+"/members", `{"member": %s}`, member2)
	c.Settle()
	same(t, "after a failed change", c.statuses(lb.ID), "[ACTIVE ACTIVE ACTIVE ERROR]")
}

func TestStalledWorkStaysPendingUntilReleased(t *testing.T) {
	c := newClient(t, sim.Options{})
	c.StallNext(sim.CreateLoadBalancer)
	lb := c.activeLoadBalancer(onePool)
	same(t, "stalled", c.statuses(lb.ID), "[PENDING_CREATE PENDING_CREATE PENDING_CREATE]")
	c.SetProvisioningStatus(lb.ID, "ACTIVE")
	same(t, "released", c.statuses(lb.ID), "[ACTIVE ACTIVE ACTIVE]")

	members := "PUT " + lbaas + "/pools/" + lb.Pools[0].ID + "/members"
	c.SetProvisioningStatus(lb.Pools[0].ID, "PENDING_UPDATE")
	c.expect(409, "Pool "+lb.Pools[0].ID+" is immutable", members, `{"members": []}`)
	c.expect(200, "", "PUT "+lbaas+"/loadbalancers/"+lb.ID, `{"loadbalancer": {"name": "a"}}`)
	c.Settle()
	same(t, "with a stuck pool", c.statuses(lb.ID), "[ACTIVE PENDING_UPDATE ACTIVE]")
	c.SetProvisioningStatus(lb.Pools[0].ID, "ACTIVE")
	c.expect(202, "", members, `{"members": []}`)
}

func TestOlderVersionsRefuseNewerFields(t *testing.T) {
	c := newClient(t, sim.Options{})
	c.AddLoadBalancerZone("z")
	listener := func(more string) string { return `, "listeners": [{"protocol_port": 1, ` + more + `}]` }
	for since, more := range map[int]string{
		1:  listener(`"protocol": "TCP", "timeout_client_data": 1`),
		5:  `, "tags": ["a"]`,
		6:  `, "flavor_id": "` + c.AddLoadBalancerFlavor("f") + `"`,
		12: listener(`"protocol": "TCP", "allowed_cidrs": ["10.0.0.0/8"]`),
		14: `, "availability_zone": "z"`,
		16: `, "pools": [{"protocol": "UDP", "lb_algorithm": "ROUND_ROBIN",
			"healthmonitor": {"type": "HTTP", "delay": 1, "timeout": 1, "max_retries": 1}}]`,
		22: `, "pools": [{"protocol": "PROXYV2", "lb_algorithm": "ROUND_ROBIN"}]`,
		23: listener(`"protocol": "SCTP"`),
		26: `, "additional_vips": [{"subnet_id": "` + c.Seed().SubnetV6ID + `"}]`,
	} {
		for minor, status := range map[int]int{since - 1: 400, since: 201} {
			c.Configure(func(o *sim.Options) { o.OctaviaVersion = fmt.Sprint("2.", minor) })
			c.createLoadBalancer(status, "", more)
		}
	}
}

func TestOVNRefusesWhatItDoesNotSupport(t *testing.T) {
	c := newClient(t, sim.Options{DefaultProvider: "ovn"})
	pool := func(more string) string {
		return `, "pools": [{"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"` + more + `}]`
	}
	c.createLoadBalancer(201, `"provider":"ovn"`, pool(`, "members": [`+member+`]`))
	for phrase, more := range map[string]string{
		"ROUND_ROBIN algorithm": onePool,
		"HTTP protocol":         `, "listeners": [{"protocol": "HTTP", "protocol_port": 1}]`,
		"allowed_cidrs": `, "listeners": [{"protocol": "TCP", "protocol_port": 1,
			"allowed_cidrs": ["10.0.0.0/8"]}]`,
		"HTTP health monitor": pool(`, "healthmonitor": {"type": "HTTP", "delay": 1, "timeout": 1, "max_retries": 1}`),
		"mixing":              pool(`, "members": [{"address": "fd00::1", "protocol_port": 1}]`),
	} {
		c.createLoadBalancer(501, phrase, more)
	}
}

func TestASerialProviderRefusesPopulatedCreatesAndBatches(t *testing.T) {
	c := newClient(t, sim.Options{})
	pool := c.activeLoadBalancer(onePool).Pools[0].ID
	c.Configure(func(o *sim.Options) { o.SerialProvider = true })
	c.createLoadBalancer(501, "fully populated", onePool)
	c.createLoadBalancer(201, "", "")
	c.expect(501, "batch", "PUT "+lbaas+"/pools/"+pool+"/members", `{"members": []}`)
	c.expect(201, "", "POST "+lbaas+"/pools/"+pool+"/members", `{"member": %s}`, member2)
}

func TestOctaviaQuotas(t *testing.T) {
	c := newClient(t, sim.Options{Quotas: sim.Quotas{Members: 1}})
	members := "PUT " + lbaas + "/pools/" + c.activeLoadBalancer(onePool).Pools[0].ID + "/members"
	c.createLoadBalancer(403, "Quota has been met for resources: Member", onePool)
	c.expect(403, "Member", members+"?additive_only=true", `{"members": [%s]}`, member2)
	c.expect(202, "", members, `{"members": [%s]}`, member2)
}

func TestCertificatesMustBeReadable(t *testing.T) {
	c := newClient(t, sim.Options{})
	terminating := func(secret sim.Secret) string {
		return `, "listeners": [{"protocol": "TERMINATED_HTTPS", "protocol_port": 443,
			"default_tls_container_ref": "` + secret.Ref(sim.BaseURL) + `"}]`
	}
	own, foreign := c.AddContainer(sim.Secret{}), c.AddSecret(sim.Secret{ProjectID: c.AddProject("other").ID})
	c.createLoadBalancer(201, "", terminating(own))
	c.createLoadBalancer(400, "Could not retrieve certificate", terminating(foreign))
	c.DeleteSecret(own.ID)
	c.createLoadBalancer(400, "Could not retrieve certificate", terminating(own))
	c.Configure(func(o *sim.Options) { o.ExternalCertificates = true })
	c.createLoadBalancer(201, "", terminating(own))
}
