package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
)

// LoadBalancer is an Octavia load balancer with all its children.
type LoadBalancer struct {
	Provisioned
	Description       string          `json:"description" sim:"post,put"`
	Provider          string          `json:"provider" sim:"post"`
	VIPAddress        string          `json:"vip_address" sim:"post"`
	VIPPortID         string          `json:"vip_port_id" sim:"post,uuid"`
	VIPSubnetID       string          `json:"vip_subnet_id" sim:"post,uuid"`
	VIPNetworkID      string          `json:"vip_network_id" sim:"post,uuid"`
	AdditionalVIPs    []AdditionalVIP `json:"additional_vips" sim:"post,since=26"`
	FlavorID          string          `json:"flavor_id" sim:"post,null,uuid,since=6"`
	AvailabilityZone  string          `json:"availability_zone" sim:"post,null,since=14"`
	VIPSecurityGroups []string        `json:"vip_sg_ids" sim:"post,since=29"`
	Listeners         []*Listener     `json:"listeners" sim:"hide"`
	Pools             []*Pool         `json:"pools" sim:"hide"`

	ownsPort bool
	work     *octaviaWork
}

// LoadBalancers returns the load balancers of all projects with their children, oldest first.
func (c *Cloud) LoadBalancers() []LoadBalancer {
	defer c.lock()()
	return c.octavia.loadBalancers.snapshot()
}

// LoadBalancer returns a load balancer that must exist.
func (c *Cloud) LoadBalancer(id string) LoadBalancer {
	defer c.lock()()
	return clone(*c.octavia.loadBalancers.mustGet(id))
}

// Listener returns the listener with a protocol and port, or nil.
func (lb *LoadBalancer) Listener(protocol string, port int) *Listener {
	return first(lb.Listeners, func(l *Listener) bool { return l.Protocol == protocol && l.ProtocolPort == port })
}

// Pool returns the pool with an ID, such as a listener's DefaultPoolID, or nil.
func (lb *LoadBalancer) Pool(id string) *Pool {
	return first(lb.Pools, func(p *Pool) bool { return p.ID == id })
}

func (lb *LoadBalancer) parts() []part {
	parts := append([]part{lb}, asParts(lb.Listeners)...)
	for _, policy := range lb.Policies() {
		parts = append(append(parts, policy), asParts(policy.Rules)...)
	}
	for _, pool := range lb.Pools {
		parts = append(append(parts, pool), asParts(pool.Members)...)
		if pool.Monitor != nil {
			parts = append(parts, pool.Monitor)
		}
	}
	return parts
}

func (c *Cloud) loadBalancers() octaviaCollection[LoadBalancer, *LoadBalancer] {
	return octaviaCollection[LoadBalancer, *LoadBalancer]{
		cloud: c, name: "loadbalancer", path: "/loadbalancers",
		of: func(_ *call, lb *LoadBalancer) []*LoadBalancer { return []*LoadBalancer{lb} },
		relations: func(lb *LoadBalancer, shown object) {
			shown["listeners"], shown["pools"] = references(lb.Listeners...), references(lb.Pools...)
		},
		create: c.createLoadBalancer, update: c.updateLoadBalancer, remove: c.removeLoadBalancer,
	}
}

// showTree is the answer to a create, which has the children in full, but for the monitors.
func (c *Cloud) showTree(lb *LoadBalancer) object {
	shown := c.loadBalancers().show(lb)
	shown["listeners"] = append([]object{}, each(lb.Listeners, func(listener *Listener) object {
		full := c.listeners().show(listener)
		delete(full, "loadbalancers")
		return full
	})...)

	shown["pools"] = append([]object{}, each(lb.Pools, func(pool *Pool) object {
		full := c.pools().show(pool)
		full["members"] = append([]object{}, each(pool.Members, c.members().show)...)
		delete(full, "healthmonitor_id")
		delete(full, "loadbalancers")
		return full
	})...)
	return shown
}

// takeAttribute moves a nested value out of a request's attributes.
func takeAttribute(attrs attributes, name string, value any) error {
	raw := attrs[name]
	delete(attrs, name)
	if raw != nil && json.Unmarshal(raw, value) != nil {
		return invalidValue(name, string(raw), "Wrong type")
	}
	return nil
}

func (c *Cloud) createLoadBalancer(r *call, attrs attributes) (*LoadBalancer, error) {
	lb := &LoadBalancer{Provider: c.opts.DefaultProvider}
	var listeners, pools []attributes
	listenersErr := takeAttribute(attrs, "listeners", &listeners)
	poolsErr := takeAttribute(attrs, "pools", &pools)
	fillErr := c.fillPart(lb, r.project(), attrs)
	if err := cmp.Or(listenersErr, poolsErr, fillErr); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkLoadBalancer(r, lb), c.checkOctaviaQuota(lb.ProjectID, []part{lb})); err != nil {
		return nil, err
	}
	if c.opts.SerialProvider && len(listeners)+len(pools) > 0 {
		return nil, notImplemented(lb, "This provider does not support creating fully populated load balancers.")
	}
	if err := c.allocateVIP(r, lb); err != nil {
		return nil, err
	}

	err := c.populate(r, lb, listeners, pools)
	if err == nil {
		err = c.checkOctaviaQuota(lb.ProjectID, lb.parts())
	}

	if err != nil {
		// Octavia makes the VIP port before it looks at what the children mean, and does not take it back.
		if refused, ok := errors.AsType[*refusal](err); ok && refused.kind == malformed {
			c.releaseVIP(lb)
		}
		return nil, err
	}
	c.startOctaviaWork(lb, CreateLoadBalancer, &octaviaWork{subjects: lb.parts()})
	return c.octavia.loadBalancers.add(lb.ID, lb), nil
}

func (c *Cloud) checkLoadBalancer(r *call, lb *LoadBalancer) error {
	lists := func(items []object, key, value string) bool {
		return value == "" || slices.ContainsFunc(items, func(item object) bool { return item[key] == value })
	}
	switch {
	case !r.owns(lb.ProjectID):
		return forbidden()
	case !lists(c.octavia.flavors, "id", lb.FlavorID):
		return validationFailure("Invalid flavor_id.")
	case !lists(c.octavia.zones, "name", lb.AvailabilityZone):
		return validationFailure("Invalid availability zone.")
	}
	return c.checkProvider(lb)
}

// populate builds the children that a create names. A listener's pool may be only a name, if it is
// defined elsewhere in the request.
func (c *Cloud) populate(r *call, lb *LoadBalancer, listeners, pools []attributes) error {
	poolNames := make([]string, len(listeners))
	for i, listener := range listeners {
		pool, name, err := takeDefaultPool(listener)
		if err != nil {
			return err
		}
		poolNames[i] = name
		if len(pool) > 1 {
			pools = append(pools, pool)
		}
	}

	for _, attrs := range pools {
		if err := c.populatePool(r, lb, attrs); err != nil {
			return err
		}
	}

	if _, twice := duplicate(each(lb.Pools, func(p *Pool) string { return p.Name })); twice {
		return validationFailure("Pool names must be unique when creating a fully populated loadbalancer.")
	}
	for i, attrs := range listeners {
		if err := c.populateListener(r, lb, attrs, poolNames[i]); err != nil {
			return err
		}
	}
	return nil
}

// takeDefaultPool moves the default pool out of the attributes of a listener in a populated create.
// The pool is nil if the listener has none.
func takeDefaultPool(listener attributes) (pool attributes, name string, err error) {
	if err := takeAttribute(listener, "default_pool", &pool); err != nil {
		return nil, "", err
	}
	name = stringAttribute(pool, "name")
	if pool != nil && name == "" {
		return nil, "", validationFailure("Pools must be named when creating a fully populated loadbalancer.")
	}
	return pool, name, nil
}

func (c *Cloud) populatePool(r *call, lb *LoadBalancer, attrs attributes) error {
	var members []attributes
	var monitor attributes
	if err := takeAttribute(attrs, "members", &members); err != nil {
		return err
	}
	if err := takeAttribute(attrs, "healthmonitor", &monitor); err != nil {
		return err
	}

	pool, err := c.newPool(lb, attrs)
	if err != nil {
		return err
	}

	lb.Pools = append(lb.Pools, pool)
	if monitor != nil {
		pool.Monitor, err = c.newMonitor(pool, monitor)
		if err != nil {
			return err
		}
	}

	for _, attrs := range members {
		member, err := c.newMember(r, pool, attrs)
		if err = cmp.Or(err, member.checkUnique(pool.Members)); err != nil {
			return err
		}
		pool.Members = append(pool.Members, member)
	}
	return nil
}

func (c *Cloud) populateListener(r *call, lb *LoadBalancer, attrs attributes, poolName string) error {
	if poolName != "" {
		pool := first(lb.Pools, func(p *Pool) bool { return p.Name == poolName })
		if pool == nil {
			return validationFailure("Pool '%s' was referenced but no full definition was found.", poolName)
		}
		attrs["default_pool_id"] = must(json.Marshal(pool.ID))
	}

	listener, err := c.newListener(lb, attrs)
	if err != nil {
		return err
	}
	if err := c.checkListener(r, listener, attrs); err != nil {
		return err
	}
	lb.Listeners = append(lb.Listeners, listener)
	return nil
}

func invalidState(lb *LoadBalancer) error {
	return &refusal{
		status:    http.StatusConflict,
		kind:      refusedBusy,
		message:   "Invalid state " + lb.ProvisioningStatus + " of loadbalancer resource " + lb.ID,
		subjectID: lb.ID,
	}
}

func (c *Cloud) updateLoadBalancer(_ *call, lb, changed *LoadBalancer, _ attributes) error {
	if lb.ProvisioningStatus != statusActive {
		return invalidState(lb)
	}
	*lb = *changed
	c.setPartStatus(lb, pendingUpdate)
	c.startOctaviaWork(lb, ChangeLoadBalancer, &octaviaWork{subjects: []part{lb}})
	return nil
}

func (c *Cloud) removeLoadBalancer(r *call, lb *LoadBalancer) error {
	cascade, _ := strconv.ParseBool(r.URL.Query().Get("cascade")) // anything else is false
	switch {
	case !cascade && len(lb.parts()) > 1:
		return validationFailure("Cannot delete Load Balancer %s - it has children", lb.ID)
	case lb.ProvisioningStatus != statusActive && lb.ProvisioningStatus != statusError:
		return invalidState(lb)
	}
	c.setPartStatus(lb, pendingDelete)
	c.startOctaviaWork(lb, DeleteLoadBalancer, &octaviaWork{subjects: []part{lb}})
	return nil
}
