package sim

import (
	"cmp"
	"net/http"
)

const ownerLBaaS = "neutron:LOADBALANCERV2"

func (c *Cloud) routeLBaaS(s *service) {
	loadBalancers := lbaasKind[LoadBalancer, *LoadBalancer]{
		octaviaCollection: c.loadBalancers(),
		shape:             c.loadBalancerShape,
		blockingChild:     func(lb *LoadBalancer) part { return cmp.Or(lb.parts()[1:]...) },
	}

	loadBalancers.create = c.createLBaaSLoadBalancer
	loadBalancers.route(s)
	lbaasKind[Listener, *Listener]{
		octaviaCollection: c.listeners(),
		shape:             c.listenerShape,
		blockingChild:     c.unsharedPool,
	}.route(s)

	lbaasKind[Pool, *Pool]{octaviaCollection: c.pools(), shape: c.poolShape, blockingChild: monitorOf}.route(s)
	lbaasKind[Member, *Member]{octaviaCollection: c.members(), shape: c.memberShape}.route(s)
	lbaasKind[Monitor, *Monitor]{octaviaCollection: c.monitors(), shape: c.monitorShape}.route(s)

	statuses := loadBalancers.withNeutronErrors(loadBalancers.onOne(showStatuses))
	s.handle("GET /v2.0/lbaas/loadbalancers/{id}/statuses", c.ifExtension(extensionLBaaS, statuses))
	s.handle("PUT /v2.0/lbaas/pools/{pool}/members", func(*call) (reply, error) {
		return reply{}, refuse(http.StatusNotFound, "The resource could not be found.")
	})
}

// unsharedPool returns the pool that belongs to a listener, or nil. With shared pools, none does.
func (c *Cloud) unsharedPool(l *Listener) part {
	if l.DefaultPoolID == "" || c.hasExtension(extensionSharedPools) {
		return nil
	}
	return l.lb.Pool(l.DefaultPoolID)
}

func monitorOf(p *Pool) part {
	if p.Monitor == nil {
		return nil
	}
	return p.Monitor
}

// since returns attribute names to append to a list of lbaasShape, if the cloud has the extension that added them.
func (c *Cloud) since(extension, names string) string {
	if c.hasExtension(extension) {
		return " " + names
	}
	return ""
}

func (c *Cloud) loadBalancerShape() lbaasShape {
	return lbaasShape{
		required: "vip_subnet_id", fixed: "vip_address provider", changeable: "name description",
		readOnly: "vip_port_id provisioning_status operating_status listeners" + c.since(extensionSharedPools, "pools"),
	}
}

// listenerShape has no provisioning_status. Of all the kinds, only a load balancer shows one.
func (c *Cloud) listenerShape() lbaasShape {
	shape := lbaasShape{
		required: "loadbalancer_id protocol protocol_port", hidden: "loadbalancer_id", readOnly: "loadbalancers",
		changeable: "name description connection_limit default_tls_container_ref sni_container_refs" +
			c.since(extensionSharedPools, "default_pool_id"),
	}
	if !c.hasExtension(extensionSharedPools) {
		shape.readOnly += " default_pool_id"
	}
	return shape
}

func (c *Cloud) poolShape() lbaasShape {
	shape := lbaasShape{
		required:   "protocol lb_algorithm",
		changeable: "name description lb_algorithm session_persistence",
		hidden:     "listener_id loadbalancer_id",
		fixed:      c.since(extensionSharedPools, "listener_id loadbalancer_id"),
		readOnly:   "listeners members healthmonitor_id" + c.since(extensionSharedPools, "loadbalancers"),
	}
	if !c.hasExtension(extensionSharedPools) {
		shape.required += " listener_id"
	}
	return shape
}

// memberShape and monitorShape have a name only from the release that added shared pools.
func (c *Cloud) memberShape() lbaasShape {
	return lbaasShape{
		required:   "address protocol_port subnet_id",
		changeable: "weight" + c.since(extensionSharedPools, "name"),
	}
}

func (c *Cloud) monitorShape() lbaasShape {
	return lbaasShape{
		required: "pool_id type delay timeout max_retries", hidden: "pool_id", readOnly: "pools",
		changeable: "delay timeout max_retries http_method url_path expected_codes" +
			c.since(extensionSharedPools, "name") + c.since(extensionRetriesDown, "max_retries_down"),
	}
}

// createLBaaSLoadBalancer leaves the VIP port in the project's default security group, which admits no client.
func (c *Cloud) createLBaaSLoadBalancer(r *call, attrs attributes) (*LoadBalancer, error) {
	provider := "haproxy"
	if c.opts.ContrailPlugin {
		provider = "opencontrail"
	}
	if asked := cmp.Or(stringAttribute(attrs, "provider"), provider); asked != provider {
		return nil, refuseAs(http.StatusBadRequest, "ServiceProviderNotFound",
			"Service provider '%s' could not be found for service type LOADBALANCERV2", asked)
	}

	delete(attrs, "provider")
	_, err := c.subnets().find(r, stringAttribute(attrs, "vip_subnet_id"))
	if err = cmp.Or(err, c.ports().checkQuota(r.project(), 1)); err != nil {
		return nil, err
	}

	lb, err := c.createLoadBalancer(r, attrs)
	if err != nil {
		return nil, err
	}

	port := c.neutron.ports.mustGet(lb.VIPPortID)
	lb.Provider = provider
	port.Name, port.DeviceOwner, port.DeviceID = "loadbalancer-"+lb.ID, ownerLBaaS, lb.ID
	port.AdminStateUp, port.SecurityGroups = true, []string{c.defaultGroup(lb.ProjectID).ID}
	return lb, nil
}

// showStatuses gives the tree of statuses, the only place where those of the children appear.
func showStatuses(_ *call, lb *LoadBalancer) (reply, error) {
	status := func(p part) object {
		state := p.provisioned()
		return object{
			"id":                  state.ID,
			"provisioning_status": state.ProvisioningStatus,
			"operating_status":    state.OperatingStatus,
		}
	}

	tree := status(lb)
	tree["listeners"] = append([]object{}, each(lb.Listeners, func(l *Listener) object {
		shown := status(l)
		shown["pools"] = []object{}
		if pool := lb.Pool(l.DefaultPoolID); pool != nil {
			below := status(pool)
			below["members"] = append([]object{}, each(asParts(pool.Members), status)...)
			below["healthmonitor"] = object{}
			if pool.Monitor != nil {
				below["healthmonitor"] = status(pool.Monitor)
			}
			shown["pools"] = []object{below}
		}
		return shown
	})...)
	return okay(object{"statuses": object{"loadbalancer": tree}})
}

// lbaasQuotaUsages are the quotas that Neutron has only with LBaaS.
func (c *Cloud) lbaasQuotaUsages(projectID string) []quotaUsage {
	if !c.hasExtension(extensionLBaaS) {
		return nil
	}
	used, q := map[string]int{}, c.opts.Quotas
	for _, p := range c.partsIn(projectID) {
		used[lbaasName(title(p))]++
	}

	limits := map[string]int{
		"loadbalancer":  q.LoadBalancers,
		"listener":      q.Listeners,
		"pool":          q.Pools,
		"member":        q.Members,
		"healthmonitor": q.Monitors,
	}

	var all []quotaUsage
	for name, limit := range limits {
		all = append(all, quotaUsage{name: name, limit: limit, used: used[name]})
	}
	return all
}
