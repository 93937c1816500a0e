package sim

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
)

// Listener is an Octavia listener.
type Listener struct {
	Provisioned
	Description    string `json:"description" sim:"post,put"`
	LoadBalancerID string `json:"loadbalancer_id" sim:"post,hide,uuid"`
	Protocol       string `json:"protocol" sim:"post,need,in=TCP|HTTP|HTTPS|TERMINATED_HTTPS|UDP|SCTP"`
	ProtocolPort   int    `json:"protocol_port" sim:"post,need,min=1,max=65535"`
	DefaultPoolID  string `json:"default_pool_id" sim:"post,put,null,uuid"`

	ConnectionLimit        int               `json:"connection_limit" sim:"post,put,min=-1"`
	InsertHeaders          map[string]string `json:"insert_headers" sim:"post,put"`
	DefaultTLSContainerRef string            `json:"default_tls_container_ref" sim:"post,put,null"`
	SNIContainerRefs       []string          `json:"sni_container_refs" sim:"post,put"`
	AllowedCIDRs           []string          `json:"allowed_cidrs" sim:"post,put,null,since=12"`

	TimeoutClientData    int `json:"timeout_client_data" sim:"post,put,min=0,max=2147483647,since=1"`
	TimeoutMemberConnect int `json:"timeout_member_connect" sim:"post,put,min=0,max=2147483647,since=1"`
	TimeoutMemberData    int `json:"timeout_member_data" sim:"post,put,min=0,max=2147483647,since=1"`
	TimeoutTCPInspect    int `json:"timeout_tcp_inspect" sim:"post,put,min=0,max=2147483647,since=1"`

	// Policies are in the order of their positions.
	Policies []*L7Policy `json:"l7policies" sim:"hide"`
	// LostCertificate says that a secret was gone at the load balancer's last change, so that the port is closed.
	LostCertificate bool

	lb *LoadBalancer
}

const (
	protocolTCP        = "TCP"
	protocolUDP        = "UDP"
	protocolSCTP       = "SCTP"
	protocolHTTP       = "HTTP"
	protocolHTTPS      = "HTTPS"
	protocolTerminated = "TERMINATED_HTTPS"
)

// transportOf is the layer-4 protocol that carries a listener's or pool's protocol.
func transportOf(protocol string) string {
	if protocol == protocolUDP || protocol == protocolSCTP {
		return protocol
	}
	return protocolTCP
}

func (c *Cloud) listeners() octaviaCollection[Listener, *Listener] {
	return octaviaCollection[Listener, *Listener]{
		cloud: c, name: "listener", path: "/listeners",
		of: func(_ *call, lb *LoadBalancer) []*Listener { return lb.Listeners },
		relations: func(l *Listener, shown object) {
			shown["loadbalancers"], shown["l7policies"] = references(l.lb), references(l.Policies...)
		},
		create: c.createListener, update: c.updateListener,
		remove: func(_ *call, l *Listener) error { return c.changeChild(l.lb, nil, l, pendingDelete) },
	}
}

// changeChild starts work on one child, unless its load balancer is busy.
func (c *Cloud) changeChild(lb *LoadBalancer, parents []part, child part, status string) error {
	if err := checkMutable(lb); err != nil {
		return err
	}
	if status != pendingCreate {
		c.setPartStatus(child, status)
	}
	c.change(lb, parents, child)
	return nil
}

// stringAttribute returns an attribute that is a string, or "" if it is absent or of another type.
func stringAttribute(attrs attributes, name string) string {
	var id string
	_ = json.Unmarshal(attrs[name], &id)
	return id
}

func (c *Cloud) newListener(lb *LoadBalancer, attrs attributes) (*Listener, error) {
	listener := &Listener{LoadBalancerID: lb.ID, lb: lb}
	listener.restoreDefaults(func(string) bool { return true })
	if err := c.fillPart(listener, lb.ProjectID, attrs); err != nil {
		return nil, err
	}
	return listener, c.checkValueVersion("protocol", listener.Protocol)
}

func (l *Listener) restoreDefaults(unset func(name string) bool) {
	restore := func(name string, value *int, usual int) {
		if unset(name) {
			*value = usual
		}
	}
	restore("connection_limit", &l.ConnectionLimit, -1)
	restore("timeout_client_data", &l.TimeoutClientData, 50000)
	restore("timeout_member_connect", &l.TimeoutMemberConnect, 5000)
	restore("timeout_member_data", &l.TimeoutMemberData, 50000)
}

func (c *Cloud) createListener(r *call, attrs attributes) (*Listener, error) {
	if !attrs.given("loadbalancer_id") {
		return nil, rejectOctavia(badAttribute{kind: attributeMissing, name: "loadbalancer_id"})
	}
	lb, err := c.loadBalancers().find(r, stringAttribute(attrs, "loadbalancer_id"))
	if err != nil {
		return nil, err
	}

	var pool attributes // Octavia accepts this outside a populated create, but makes no pool of it
	if err := takeAttribute(attrs, "default_pool", &pool); err != nil {
		return nil, err
	}

	listener, err := c.newListener(lb, attrs)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkOctaviaQuota(lb.ProjectID, []part{listener}), checkMutable(lb)); err != nil {
		return nil, err
	}
	if err := c.checkListener(r, listener, attrs); err != nil {
		return nil, err
	}
	if err := listener.checkPoolAtCreation(); err != nil {
		return nil, err
	}
	lb.Listeners = append(lb.Listeners, listener)
	return listener, c.changeChild(lb, nil, listener, pendingCreate)
}

func (c *Cloud) updateListener(r *call, listener, changed *Listener, attrs attributes) error {
	changed.restoreDefaults(func(name string) bool { return attrs.has(name) && !attrs.given(name) })
	if err := c.checkListener(r, changed, attrs); err != nil {
		return err
	}
	if err := checkMutable(listener.lb); err != nil {
		return err
	}
	*listener = *changed
	return c.changeChild(listener.lb, nil, listener, pendingUpdate)
}

// checkListener also brings the allowed CIDRs into their normal form.
func (c *Cloud) checkListener(r *call, l *Listener, attrs attributes) error {
	if err := cmp.Or(l.checkPool(l.DefaultPoolID), l.checkHeaders(), c.checkTLS(r, l, attrs)); err != nil {
		return err
	}
	other := first(l.lb.Listeners, func(other *Listener) bool {
		samePort := other.ProtocolPort == l.ProtocolPort && transportOf(other.Protocol) == transportOf(l.Protocol)
		return other.ID != l.ID && samePort
	})
	if other != nil {
		return refuse(http.StatusConflict,
			"Another Listener on this Load Balancer is already using protocol %s and protocol_port %d",
			other.Protocol, l.ProtocolPort)
	}
	if err := c.checkCIDRs(l); err != nil {
		return err
	}
	return l.checkProvider()
}

// checkPool checks that the listener can send to a pool, if one is named.
func (l *Listener) checkPool(id string) error {
	if id == "" {
		return nil
	}
	pool := l.lb.Pool(id)
	if pool == nil {
		return refuse(http.StatusNotFound, "Pool %s not found.", id)
	}
	return l.accepts(pool)
}

func (l *Listener) accepts(pool *Pool) error {
	poolProtocols := map[string][]string{
		protocolTCP:        {protocolHTTP, protocolHTTPS, "PROXY", "PROXYV2", protocolTCP},
		protocolHTTP:       {protocolHTTP, "PROXY", "PROXYV2"},
		protocolHTTPS:      {protocolHTTPS, "PROXY", "PROXYV2", protocolTCP},
		protocolTerminated: {protocolHTTP, "PROXY", "PROXYV2"},
		protocolUDP:        {protocolUDP},
		protocolSCTP:       {protocolSCTP},
	}
	if !slices.Contains(poolProtocols[l.Protocol], pool.Protocol) {
		return validationFailure("The pool protocol '%s' is invalid while the listener protocol is '%s'.",
			pool.Protocol, l.Protocol)
	}
	return nil
}

func (l *Listener) checkHeaders() error {
	for _, name := range slices.Sorted(maps.Keys(l.InsertHeaders)) {
		switch {
		case l.Protocol != protocolHTTP && l.Protocol != protocolTerminated:
			return invalidOption("insert-headers", "a "+l.Protocol+" protocol listener.")
		case !slices.Contains([]string{"X-Forwarded-For", "X-Forwarded-Port", "X-Forwarded-Proto"}, name):
			return invalidOption("['"+name+"']", "insert_headers")
		}
	}
	return nil
}

// checkCIDRs refuses an allowed CIDR of an IP family that no VIP has, and masks and sorts the others. Before
// version 2.27, only the family of the primary VIP counts.
func (c *Cloud) checkCIDRs(l *Listener) error {
	versions := []int{ipVersion(l.lb.VIPAddress)}
	if c.octaviaMinor() >= sinceMixedCIDRs {
		for _, vip := range l.lb.AdditionalVIPs {
			versions = append(versions, ipVersion(vip.IPAddress))
		}
	}

	var masked []string
	for _, cidr := range l.AllowedCIDRs {
		prefix, err := netip.ParsePrefix(cidr)
		switch {
		case err != nil:
			return invalidValue("allowed_cidrs", cidr, "Value should be IPv4 or IPv6 CIDR format")
		case slices.Contains(versions, ipVersion(cidr)):
		case c.octaviaMinor() >= sinceMixedCIDRs:
			return validationFailure("CIDR %s IP version incompatible with all VIPs IP version.", cidr)
		default:
			return validationFailure("CIDR %s IP version incompatible with VIP %s IP version.", cidr, l.lb.VIPAddress)
		}
		masked = append(masked, prefix.Masked().String())
	}
	l.AllowedCIDRs = slices.Compact(slices.Sorted(slices.Values(masked)))
	return nil
}
