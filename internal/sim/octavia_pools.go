package sim

import (
	"cmp"
	"net/http"
	"slices"
)

// Pool is an Octavia pool with its members and monitor.
type Pool struct {
	Provisioned
	Description    string `json:"description" sim:"post,put"`
	LoadBalancerID string `json:"loadbalancer_id" sim:"post,hide,uuid"`
	Protocol       string `json:"protocol" sim:"post,need,in=TCP|HTTP|HTTPS|PROXY|PROXYV2|UDP|SCTP"`

	Algorithm string `json:"lb_algorithm" sim:"post,put,need,in=ROUND_ROBIN|LEAST_CONNECTIONS|SOURCE_IP|SOURCE_IP_PORT"`

	SessionPersistence *SessionPersistence `json:"session_persistence" sim:"post,put"`
	Members            []*Member           `json:"members" sim:"hide"`
	Monitor            *Monitor            `json:"healthmonitor" sim:"hide"`

	lb *LoadBalancer
	// lastPut says which attributes the last update had.
	lastPut struct{ persistence, adminState bool }
}

// SessionPersistence keeps a client with one member.
type SessionPersistence struct {
	Type        string `json:"type"`
	CookieName  string `json:"cookie_name" sim:"null"`
	Timeout     int    `json:"persistence_timeout" sim:"null"`
	Granularity string `json:"persistence_granularity" sim:"null"`
}

// listeners returns those that have the pool as their default, or in a policy that is enabled and has a rule.
func (p *Pool) listeners() []*Listener {
	sendsHere := func(policy *L7Policy) bool {
		return policy.RedirectPoolID == p.ID && policy.AdminStateUp && len(policy.Rules) > 0
	}
	return where(p.lb.Listeners, func(l *Listener) bool {
		return l.DefaultPoolID == p.ID || slices.ContainsFunc(l.Policies, sendsHere)
	})
}

func (c *Cloud) pools() octaviaCollection[Pool, *Pool] {
	return octaviaCollection[Pool, *Pool]{
		cloud: c, name: "pool", path: "/pools",
		of: func(_ *call, lb *LoadBalancer) []*Pool { return lb.Pools },
		relations: func(p *Pool, shown object) {
			shown["loadbalancers"], shown["listeners"] = references(p.lb), references(p.listeners()...)
			shown["members"], shown["healthmonitor_id"] = references(p.Members...), nil
			if p.Monitor != nil {
				shown["healthmonitor_id"] = p.Monitor.ID
			}
		},
		create: c.createPool, update: c.updatePool, remove: c.removePool,
	}
}

func (c *Cloud) removePool(_ *call, pool *Pool) error {
	user := first(pool.lb.Policies(), func(policy *L7Policy) bool { return policy.RedirectPoolID == pool.ID })
	if user != nil {
		return refuse(http.StatusConflict, "Pool %s is in use by L7 policy %s", pool.ID, user.ID)
	}
	return c.changeChild(pool.lb, asParts(pool.listeners()), pool, pendingDelete)
}

func (c *Cloud) newPool(lb *LoadBalancer, attrs attributes) (*Pool, error) {
	pool := &Pool{LoadBalancerID: lb.ID, lb: lb}
	if err := c.fillPart(pool, lb.ProjectID, attrs); err != nil {
		return nil, err
	}
	return pool, c.checkPool(pool)
}

func (c *Cloud) checkPool(pool *Pool) error {
	return cmp.Or(c.checkValueVersion("protocol", pool.Protocol), c.checkValueVersion("lb_algorithm", pool.Algorithm),
		pool.checkPersistence(), pool.checkProvider())
}

func (p *Pool) checkPersistence() error {
	sp, datagrams := p.SessionPersistence, transportOf(p.Protocol) != protocolTCP
	switch {
	case sp == nil:
	case sp.Type != "SOURCE_IP" && sp.Type != "HTTP_COOKIE" && sp.Type != "APP_COOKIE":
		return invalidValue("type", sp.Type, "Value should be one of: SOURCE_IP, HTTP_COOKIE, APP_COOKIE")
	case datagrams && sp.Type != "SOURCE_IP":
		return validationFailure("Session persistence of type %s is not supported for UDP/SCTP protocol pools.", sp.Type)
	case !datagrams && sp.Timeout != 0, !datagrams && sp.Granularity != "":
		return validationFailure("persistence_timeout and persistence_granularity is only for UDP and SCTP protocol pools.")
	case sp.CookieName != "" && sp.Type != "APP_COOKIE":
		return validationFailure(`Field "cookie_name" can only be specified with session persistence of type "APP_COOKIE".`)
	case sp.CookieName == "" && sp.Type == "APP_COOKIE":
		return validationFailure(
			`Field "cookie_name" must be specified when using the "APP_COOKIE" session persistence type.`)
	}
	return nil
}

// poolParents finds the load balancer of a new pool, and its listener if it has one.
func (c *Cloud) poolParents(r *call, attrs attributes) (*LoadBalancer, *Listener, error) {
	lbID, listenerID := stringAttribute(attrs, "loadbalancer_id"), stringAttribute(attrs, "listener_id")
	delete(attrs, "listener_id")
	if lbID == "" && listenerID == "" {
		return nil, nil, validationFailure("Must provide at least one of: loadbalancer_id, listener_id")
	}
	if listenerID == "" {
		lb, err := c.loadBalancers().find(r, lbID)
		return lb, nil, err
	}

	listener, err := c.listeners().find(r, listenerID)
	switch {
	case err != nil:
		return nil, nil, err
	case lbID != "" && lbID != listener.lb.ID:
		return nil, nil, refuse(http.StatusNotFound, "Load Balancer %s not found.", lbID)
	}
	return listener.lb, listener, nil
}

func (c *Cloud) createPool(r *call, attrs attributes) (*Pool, error) {
	lb, listener, err := c.poolParents(r, attrs)
	if err != nil {
		return nil, err
	}

	// Octavia accepts these outside a populated create, but makes nothing of them.
	delete(attrs, "members")
	delete(attrs, "healthmonitor")
	pool, err := c.newPool(lb, attrs)
	if err != nil {
		return nil, err
	}

	err = cmp.Or(listener.checkVacant(pool), c.checkOctaviaQuota(lb.ProjectID, []part{pool}), checkMutable(lb))
	if err != nil {
		return nil, err
	}
	if listener != nil {
		listener.DefaultPoolID = pool.ID
	}
	lb.Pools = append(lb.Pools, pool)
	return pool, c.changeChild(lb, asParts(pool.listeners()), pool, pendingCreate)
}

// checkVacant checks that a listener, if there is one, can take a new pool.
func (l *Listener) checkVacant(pool *Pool) error {
	if l == nil {
		return nil
	}
	if err := l.accepts(pool); err != nil || l.DefaultPoolID == "" {
		return err
	}
	return refuse(http.StatusConflict, "This listener already has a default pool")
}

func (c *Cloud) updatePool(_ *call, pool, changed *Pool, attrs attributes) error {
	if sp := changed.SessionPersistence; sp != nil && *sp == (SessionPersistence{}) {
		changed.SessionPersistence = nil
	}
	changed.Algorithm = cmp.Or(changed.Algorithm, pool.Algorithm)
	if err := cmp.Or(c.checkPool(changed), checkMutable(pool.lb)); err != nil {
		return err
	}
	*pool = *changed
	pool.lastPut.persistence, pool.lastPut.adminState = attrs.has("session_persistence"), attrs.has("admin_state_up")
	return c.changeChild(pool.lb, asParts(pool.listeners()), pool, pendingUpdate)
}

// locked lists what work on a pool's members or monitor locks, beside the load balancer.
func (p *Pool) locked() []part { return append(asParts(p.listeners()), p) }

// changePoolChild is commit for a member or monitor, whose pool must not be busy either.
func (c *Cloud) changePoolChild(pool *Pool, child part, status string) error {
	if err := checkMutable(pool); err != nil {
		return err
	}
	return c.changeChild(pool.lb, pool.locked(), child, status)
}
