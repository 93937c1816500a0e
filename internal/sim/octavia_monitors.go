package sim

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
)

// Monitor is a pool's health monitor.
type Monitor struct {
	Provisioned
	PoolID         string `json:"pool_id" sim:"post,hide,uuid"`
	Type           string `json:"type" sim:"post,need,in=HTTP|HTTPS|PING|TCP|TLS-HELLO|UDP-CONNECT|SCTP"`
	Delay          int    `json:"delay" sim:"post,put,need,min=0"`
	Timeout        int    `json:"timeout" sim:"post,put,need,min=0"`
	MaxRetries     int    `json:"max_retries" sim:"post,put,need,min=1,max=10"`
	MaxRetriesDown int    `json:"max_retries_down" sim:"post,put,min=1,max=10"`

	HTTPMethod string `json:"http_method" sim:"post,put,null,in=GET|HEAD|POST|PUT|DELETE|TRACE|OPTIONS|CONNECT|PATCH"`

	URLPath       string `json:"url_path" sim:"post,put,null,max=2048"`
	ExpectedCodes string `json:"expected_codes" sim:"post,put,null"`

	pool *Pool
}

const (
	monitorUDP  = "UDP-CONNECT"
	minUDPDelay = 3
)

var expectedCodes = regexp.MustCompile(`^(\d{3}(\s*,\s*\d{3})*|\d{3}-\d{3})$`)

func (c *Cloud) monitors() octaviaCollection[Monitor, *Monitor] {
	return octaviaCollection[Monitor, *Monitor]{
		cloud: c, name: "healthmonitor", path: "/healthmonitors",
		of: func(_ *call, lb *LoadBalancer) []*Monitor {
			monitors := each(lb.Pools, func(p *Pool) *Monitor { return p.Monitor })
			return where(monitors, func(m *Monitor) bool { return m != nil })
		},
		relations: func(m *Monitor, shown object) { shown["pools"] = references(m.pool) },
		create:    c.createMonitor, update: c.updateMonitor,
		remove: func(_ *call, m *Monitor) error { return c.changePoolChild(m.pool, m, pendingDelete) },
	}
}

func (c *Cloud) newMonitor(pool *Pool, attrs attributes) (*Monitor, error) {
	monitor := &Monitor{PoolID: pool.ID, pool: pool}
	if err := c.fillPart(monitor, pool.ProjectID, attrs); err != nil {
		return nil, err
	}
	return monitor, c.checkMonitor(monitor)
}

func (c *Cloud) createMonitor(r *call, attrs attributes) (*Monitor, error) {
	if !attrs.given("pool_id") {
		return nil, rejectOctavia(badAttribute{kind: attributeMissing, name: "pool_id"})
	}
	pool, err := c.pools().find(r, stringAttribute(attrs, "pool_id"))
	if err != nil {
		return nil, err
	}

	monitor, err := c.newMonitor(pool, attrs)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkOctaviaQuota(pool.ProjectID, []part{monitor}), checkMutable(pool, pool.lb)); err != nil {
		return nil, err
	}
	if pool.Monitor != nil {
		return nil, refuse(http.StatusConflict, "This pool already has a health monitor")
	}
	pool.Monitor = monitor
	return monitor, c.changePoolChild(pool, monitor, pendingCreate)
}

func (c *Cloud) updateMonitor(_ *call, monitor, changed *Monitor, attrs attributes) error {
	for _, name := range []string{"delay", "max_retries", "timeout"} {
		if attrs.has(name) && !attrs.given(name) {
			return invalidOption("None", name)
		}
	}

	for _, name := range []string{"http_method", "url_path", "expected_codes"} {
		if attrs.has(name) && !monitor.speaksHTTP() {
			return invalidOption(name, "health monitors of type "+monitor.Type)
		}
	}

	if monitor.Type == monitorUDP && !attrs.has("delay") { // Octavia checks the minimum even so
		return refuse(http.StatusInternalServerError, "'<' not supported between instances of 'UnsetType' and 'int'")
	}
	if err := c.checkMonitor(changed); err != nil {
		return err
	}
	if err := checkMutable(monitor.pool, monitor.pool.lb); err != nil {
		return err
	}
	*monitor = *changed
	return c.changePoolChild(monitor.pool, monitor, pendingUpdate)
}

func (m *Monitor) speaksHTTP() bool { return m.Type == protocolHTTP || m.Type == protocolHTTPS }

// checkMonitor also fills in defaults.
func (c *Cloud) checkMonitor(m *Monitor) error {
	m.MaxRetriesDown = cmp.Or(m.MaxRetriesDown, 3)
	if m.speaksHTTP() {
		m.HTTPMethod = cmp.Or(m.HTTPMethod, http.MethodGet)
		m.URLPath = cmp.Or(m.URLPath, "/")
		m.ExpectedCodes = cmp.Or(m.ExpectedCodes, "200")
	}
	return cmp.Or(c.checkValueVersion("type", m.Type), c.checkMonitorType(m), m.checkHTTP(), m.checkProvider())
}

func (c *Cloud) checkMonitorType(m *Monitor) error {
	datagramPool := transportOf(m.pool.Protocol) != protocolTCP
	datagramProbe := m.Type == monitorUDP || m.Type == protocolSCTP
	streamProbe := m.Type == protocolTCP || m.Type == protocolHTTP
	suitsDatagrams := datagramProbe || (streamProbe && c.octaviaMinor() >= sinceUDPProbes)
	switch {
	case datagramProbe && !datagramPool:
		return validationFailure("The %s type is only supported for pools of type UDP/SCTP.", m.Type)
	case datagramPool && !suitsDatagrams:
		return validationFailure(
			"The associated pool protocol is %s, so only a UDP-CONNECT/SCTP/TCP/HTTP health monitor is supported.",
			m.pool.Protocol)
	case m.Type == monitorUDP && m.Delay < minUDPDelay:
		return validationFailure("The request delay value %d should be larger than %d for %s health monitor type.",
			m.Delay, minUDPDelay, m.Type)
	}
	return nil
}

func (m *Monitor) checkHTTP() error {
	if !m.speaksHTTP() {
		for _, option := range []struct{ name, value string }{
			{name: "http_method", value: m.HTTPMethod},
			{name: "url_path", value: m.URLPath},
			{name: "expected_codes", value: m.ExpectedCodes},
		} {
			if option.value != "" {
				return invalidOption(option.name, "health monitors of type "+m.Type)
			}
		}
		return nil
	}

	switch {
	case !strings.HasPrefix(m.URLPath, "/") || strings.ContainsAny(m.URLPath, " \t\r\n"):
		return invalidValue("url_path", m.URLPath, "Value must be a valid URL Path string")
	case !expectedCodes.MatchString(m.ExpectedCodes):
		return invalidValue("expected_codes", m.ExpectedCodes, "Value should match the pattern "+expectedCodes.String())
	}
	return nil
}
