package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Provisioned holds the attributes that a load balancer and all its children have.
type Provisioned struct {
	ID                 string    `json:"id"`
	Name               string    `json:"name" sim:"post,put"`
	ProjectID          string    `json:"project_id" sim:"post"`
	AdminStateUp       bool      `json:"admin_state_up" sim:"post,put"`
	ProvisioningStatus string    `json:"provisioning_status"`
	OperatingStatus    string    `json:"operating_status"`
	Tags               []string  `json:"tags" sim:"post,put,since=5"`
	CreatedAt          time.Time `json:"created_at"`
	UpdatedAt          time.Time `json:"updated_at" sim:"null"`

	// statusForced is set by SetProvisioningStatus. Work in progress then leaves the status alone.
	statusForced bool
}

func (p *Provisioned) provisioned() *Provisioned { return p }

// part is a load balancer or one of its children.
type part interface{ provisioned() *Provisioned }

type octaviaState struct {
	dialect       dialect
	loadBalancers table[LoadBalancer]
	flavors       []object
	zones         []object
	// outcomes has, for each kind of operation, how the next ones are to end.
	outcomes  map[Operation][]Outcome
	busyUntil time.Time
}

// Minor versions of the API that brought a value or a parameter. Fields say theirs in a tag.
const (
	sinceTags         = 5
	sinceAdditiveOnly = 11
	sinceSourceIPPort = 13
	sinceUDPProbes    = 16
	sinceProxyV2      = 22
	sinceSCTP         = 23
	sinceMixedCIDRs   = 27
)

func (c *Cloud) octaviaMinor() int {
	return must(strconv.Atoi(strings.TrimPrefix(c.opts.OctaviaVersion, "2.")))
}

func (c *Cloud) octaviaService() *service {
	d := &c.octavia.dialect
	d.timeFormat, d.minor, d.reject = "2006-01-02T15:04:05", c.octaviaMinor, rejectOctavia
	c.octavia.outcomes = map[Operation][]Outcome{}
	s := &service{name: Octavia, project: "octavia", errorBody: octaviaError, prepare: func(r *call) error {
		if rest, ok := strings.CutPrefix(r.URL.Path, "/v2.0/"); ok {
			r.URL.Path = "/v2/" + rest
		}
		return checkOctaviaRole(r)
	}}

	s.open("GET /{$}", c.octaviaVersions)
	s.handle("GET /v2/lbaas/providers", func(*call) (reply, error) {
		show := func(name string) object { return object{"name": name, "description": ""} }
		return okay(object{"providers": each(c.opts.Providers, show)})
	})
	s.handle("GET /v2/lbaas/flavors", func(*call) (reply, error) {
		return okay(object{"flavors": append([]object{}, c.octavia.flavors...)})
	})
	s.handle("GET /v2/lbaas/availabilityzones", func(*call) (reply, error) {
		return okay(object{"availability_zones": append([]object{}, c.octavia.zones...)})
	})
	s.handle("GET /v2/lbaas/quotas/{project}", c.getOctaviaQuota)
	c.loadBalancers().route(s)
	c.listeners().route(s)
	c.pools().route(s)
	c.members().route(s)
	c.monitors().route(s)
	c.policies().route(s)
	c.l7Rules().route(s)
	s.handle("PUT /v2/lbaas/pools/{pool}/members", c.replaceMembers)
	return s
}

func (c *Cloud) octaviaVersions(r *call) (reply, error) {
	versions := make([]object, c.octaviaMinor()+1)
	for minor := range versions {
		versions[minor] = object{"id": "v2." + strconv.Itoa(minor), "status": "SUPPORTED", "links": selfLink(r.self + "/v2")}
	}
	versions[len(versions)-1]["status"] = "CURRENT"
	return okay(object{"versions": versions})
}

func octaviaError(r *refusal) any {
	code := "Client"
	if r.status >= http.StatusInternalServerError {
		code = "Server"
	}
	return object{"faultcode": code, "faultstring": r.message, "debuginfo": nil}
}

// Kinds of refusal. Octavia does not show them. Neutron LBaaS, which shares Octavia's code here, goes by the kind
// to word the refusal in its own way.
const (
	malformed      = "malformed" // the request failed the schema, before Octavia did anything
	refusedBusy    = "busy"
	refusedMissing = "missing"
	refusedForeign = "foreign"
	refusedFull    = "full"
)

func rejectOctavia(f badAttribute) error {
	switch f.kind {
	case attributeMissing:
		return refuseAs(http.StatusBadRequest, malformed,
			"Invalid input for field/attribute %s. Value: 'None'. Mandatory field missing.", f.name)
	case attributeInvalid:
		return refuseAs(http.StatusBadRequest, malformed,
			"Invalid input for field/attribute %s. Value: '%s'. %s", f.name, f.value, f.cause)
	default:
		return refuseAs(http.StatusBadRequest, malformed, "Unknown attribute for argument: %s", f.name)
	}
}

// invalidValue refuses the value of one attribute.
func invalidValue(name, value, cause string) error {
	return rejectOctavia(badAttribute{kind: attributeInvalid, name: name, value: value, cause: cause})
}

func validationFailure(format string, args ...any) error {
	return refuse(http.StatusBadRequest, "Validation failure: "+format, args...)
}

func invalidOption(value, option string) error {
	return refuse(http.StatusBadRequest, "%s is not a valid option for %s", value, option)
}

const policyForbids = "Policy does not allow this request to be performed."

func forbidden() error { return refuse(http.StatusForbidden, policyForbids) }

// checkValueVersion refuses a value that the API's version does not know yet.
func (c *Cloud) checkValueVersion(attribute, value string) error {
	since := map[string]int{"SOURCE_IP_PORT": sinceSourceIPPort, "PROXYV2": sinceProxyV2, "SCTP": sinceSCTP}
	if since[value] > c.octaviaMinor() {
		return invalidValue(attribute, value, "Value should be one of the supported values")
	}
	return nil
}

func (c *Cloud) getOctaviaQuota(r *call) (reply, error) {
	if !r.owns(r.PathValue("project")) {
		return reply{}, forbidden()
	}
	q := c.opts.Quotas
	return okay(object{"quota": object{
		"load_balancer": cmp.Or(q.LoadBalancers, -1), "listener": cmp.Or(q.Listeners, -1), "pool": cmp.Or(q.Pools, -1),
		"member": cmp.Or(q.Members, -1), "health_monitor": cmp.Or(q.Monitors, -1),
		"l7policy": cmp.Or(q.L7Policies, -1), "l7rule": cmp.Or(q.L7Rules, -1),
	}})
}

// partsIn returns a project's load balancers and all their children.
func (c *Cloud) partsIn(projectID string) []part {
	var parts []part
	for _, lb := range c.octavia.loadBalancers.rows {
		if lb.ProjectID == projectID {
			parts = append(parts, lb.parts()...)
		}
	}
	return parts
}

// checkOctaviaQuota refuses the added parts if they would exceed a quota. The parts in gone no longer count.
func (c *Cloud) checkOctaviaQuota(projectID string, added []part, gone ...part) error {
	counts := map[string]int{}
	for _, p := range append(c.partsIn(projectID), added...) {
		if !slices.Contains(gone, p) {
			counts[title(p)]++
		}
	}

	q := c.opts.Quotas
	limits := map[string]int{
		"Load Balancer":  q.LoadBalancers,
		"Listener":       q.Listeners,
		"Pool":           q.Pools,
		"Member":         q.Members,
		"Health Monitor": q.Monitors,
		"L7 Policy":      q.L7Policies,
		"L7 Rule":        q.L7Rules,
	}

	for _, kind := range each(added, title) {
		if exceeds(counts[kind], limits[kind]) {
			return &refusal{
				status:       http.StatusForbidden,
				kind:         refusedFull,
				message:      "Quota has been met for resources: " + kind,
				subjectTitle: kind,
			}
		}
	}
	return nil
}

// title is what Octavia's messages call a part.
func title(p part) string {
	switch p.(type) {
	case *Listener:
		return "Listener"
	case *Pool:
		return "Pool"
	case *Member:
		return "Member"
	case *Monitor:
		return "Health Monitor"
	case *L7Policy:
		return "L7 Policy"
	case *L7Rule:
		return "L7 Rule"
	}
	return "Load Balancer"
}

// AddLoadBalancerFlavor adds an Octavia flavor, for the amphora provider, and returns its ID.
func (c *Cloud) AddLoadBalancerFlavor(name string) string {
	defer c.lock()()
	id := c.newID()
	c.octavia.flavors = append(c.octavia.flavors, object{"id": id, "name": name, "enabled": true})
	return id
}

// AddLoadBalancerZone adds an Octavia availability zone. These are not Nova's, and there are none at first.
func (c *Cloud) AddLoadBalancerZone(name string) {
	defer c.lock()()
	c.octavia.zones = append(c.octavia.zones, object{"name": name, "enabled": true})
}
