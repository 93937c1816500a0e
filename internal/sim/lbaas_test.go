package sim_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"cleat/internal/sim"
)

const oldLBaaS = neutron + "/lbaas"

func TestOnlyTheLBaaSProfilesHaveLBaaS(t *testing.T) {
	for _, opts := range []sim.Options{{}, sim.NoLoadBalancers()} {
		newClient(t, opts).expect(404, "NeutronError", "GET "+oldLBaaS+"/loadbalancers", "")
	}
	for _, opts := range []sim.Options{sim.NoLoadBalancers(), sim.LBaaS(), sim.EarlyLBaaS(), sim.Contrail()} {
		catalog := newClient(t, opts).expect(200, "neutron", "GET /identity/v3/auth/catalog", "")
		if strings.Contains(catalog, "octavia") {
			t.Errorf("Octavia is in %s", catalog)
		}
	}
}

// lbaasTree is the IDs of a load balancer and its children, which are made in the order that every cloud accepts.
type lbaasTree struct{ loadBalancer, listener, pool, monitor string }

func (c client) lbaasTree() (tree lbaasTree) {
	tree.loadBalancer = c.create(oldLBaaS+"/loadbalancers", `{"loadbalancer": {"vip_subnet_id": %q}}`, c.Seed().SubnetID)
	tree.listener = c.create(oldLBaaS+"/listeners",
		`{"listener": {"loadbalancer_id": %q, "protocol": "TCP", "protocol_port": 443}}`, tree.loadBalancer)
	tree.pool = c.create(oldLBaaS+"/pools",
		`{"pool": {"listener_id": %q, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"}}`, tree.listener)
	c.create(oldLBaaS+"/pools/"+tree.pool+"/members",
		`{"member": {"address": "10.0.0.9", "protocol_port": 6443, "subnet_id": %q}}`, c.Seed().SubnetID)
	tree.monitor = c.create(oldLBaaS+"/healthmonitors",
		`{"healthmonitor": {"pool_id": %q, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 2}}`, tree.pool)
	return tree
}

func TestALoadBalancersLifeOnLBaaS(t *testing.T) {
	for _, opts := range []sim.Options{sim.LBaaS(), sim.EarlyLBaaS(), sim.Contrail()} {
		synctest.Test(t, func(t *testing.T) {
			c := newClient(t, opts)
			before := c.Resources("")
			tree := c.lbaasTree()
			loadBalancer := oldLBaaS + "/loadbalancers/" + tree.loadBalancer
			vip := neutron + "/ports/" + c.LoadBalancer(tree.loadBalancer).VIPPortID
			c.expect(200, "neutron:LOADBALANCERV2", "PUT "+vip, `{"port": {"security_groups": []}}`)
			c.expect(409, "ServicePortInUse", "DELETE "+vip, "")
			c.expect(200, tree.monitor, "GET "+loadBalancer+"/statuses", "")
			c.expect(200, `"member":{"limit":-1,"reserved":0,"used":1}`, "GET "+c.quotaDetails(), "")

			c.expect(200, "PENDING_UPDATE", "PUT "+loadBalancer, `{"loadbalancer": {"name": "api"}}`)
			c.expect(409, "Invalid state PENDING_UPDATE of loadbalancer resource "+tree.loadBalancer,
				"DELETE "+oldLBaaS+"/healthmonitors/"+tree.monitor, "")
			c.Settle()
			c.expect(409, "EntityInUse", "DELETE "+loadBalancer+"?cascade=true", "")
			c.expect(409, "EntityInUse", "DELETE "+oldLBaaS+"/pools/"+tree.pool, "")
			for _, path := range []string{
				"/healthmonitors/" + tree.monitor,
				"/pools/" + tree.pool,
				"/listeners/" + tree.listener,
				"/loadbalancers/" + tree.loadBalancer,
			} {
				c.expect(204, "", "DELETE "+oldLBaaS+path, "")
				c.Settle()
				c.expect(404, "EntityNotFound", "GET "+oldLBaaS+path, "")
			}
			same(t, "the project", c.Resources(""), before)
		})
	}
}

// quotaDetails turns the extension on, and returns its path.
func (c client) quotaDetails() string {
	c.Configure(func(o *sim.Options) { o.Extensions = append(o.Extensions, "quota_details") })
	return neutron + "/quotas/" + c.Seed().ProjectID + "/details"
}

func TestWhatLBaaSLacks(t *testing.T) {
	c := newClient(t, sim.LBaaS())
	tree := c.lbaasTree()
	const loadBalancer = `{"loadbalancer": {"vip_subnet_id": %q, %s}}`
	c.expect(400, "Unrecognized attribute(s) 'tags'",
		"POST "+oldLBaaS+"/loadbalancers", loadBalancer, c.Seed().SubnetID, `"tags": []`)
	c.expect(400, "'listeners' not allowed in POST",
		"POST "+oldLBaaS+"/loadbalancers", loadBalancer, c.Seed().SubnetID, `"listeners": []`)
	c.expect(400, "ServiceProviderNotFound",
		"POST "+oldLBaaS+"/loadbalancers", loadBalancer, c.Seed().SubnetID, `"provider": "amphora"`)
	c.expect(400, "Unrecognized attribute(s) 'allowed_cidrs'",
		"PUT "+oldLBaaS+"/listeners/"+tree.listener,
		`{"listener": {"allowed_cidrs": []}}`)
	c.expect(400, "Invalid input for lb_algorithm",
		"PUT "+oldLBaaS+"/pools/"+tree.pool, `{"pool": {"lb_algorithm": "SOURCE_IP_PORT"}}`)
	c.expect(404, "NeutronError", "PUT "+oldLBaaS+"/pools/"+tree.pool+"/members", `{"members": []}`)
	c.expect(400, "Required attribute 'subnet_id'",
		"POST "+oldLBaaS+"/pools/"+tree.pool+"/members",
		`{"member": {"address": "10.0.0.8", "protocol_port": 1}}`)
	c.expect(200, `"pools":[]`, "GET "+oldLBaaS+"/pools?loadbalancer_id="+tree.pool, "")
	c.expect(200, `"name":"probe"`, "PUT "+oldLBaaS+"/healthmonitors/"+tree.monitor,
		`{"healthmonitor": {"name": "probe", "max_retries_down": 2}}`)
	c.Configure(func(o *sim.Options) { o.Quotas.LoadBalancers = 1 })
	c.expect(409, "Quota exceeded for resources: ['loadbalancer']",
		"POST "+oldLBaaS+"/loadbalancers", loadBalancer, c.Seed().SubnetID, `"name": "b"`)
	status, _ := c.Do(c.AddProject("other").ID, sim.Neutron, "GET", "/v2.0/lbaas/loadbalancers/"+tree.loadBalancer, "")
	same(t, "another project's read", status, 404)
}

func TestWhatContrailsLBaaSLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Contrail())
		tree := c.lbaasTree()
		c.expect(400, "'default_pool_id' not allowed in POST", "POST "+oldLBaaS+"/listeners",
			`{"listener": {"loadbalancer_id": %q, "protocol": "TCP", "protocol_port": 80, "default_pool_id": %q}}`,
			tree.loadBalancer, tree.pool)
		c.expect(400, "Unrecognized attribute(s) 'max_retries_down, name'", "PUT "+oldLBaaS+"/healthmonitors/"+tree.monitor,
			`{"healthmonitor": {"name": "probe", "max_retries_down": 2}}`)
		c.expect(409, "EntityInUse", "DELETE "+oldLBaaS+"/listeners/"+tree.listener, "")
		c.expect(200, tree.listener, "GET "+oldLBaaS+"/listeners?loadbalancer_id="+tree.pool, "")
		c.expect(200, `"listeners":[]`, "GET "+oldLBaaS+"/listeners?protocol_port=1", "")
		pools := c.expect(200, tree.listener, "GET "+oldLBaaS+"/pools?loadbalancer_id="+tree.pool, "")
		if strings.Contains(pools, tree.loadBalancer) {
			t.Errorf("a pool names its load balancer: %s", pools)
		}
	})
}
