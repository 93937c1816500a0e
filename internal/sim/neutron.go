package sim

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Statuses that several services use.
const (
	statusActive = "ACTIVE"
	statusDown   = "DOWN"
	statusError  = "ERROR"
)

// Standard holds the attributes that all Neutron resources have.
type Standard struct {
	ID             string    `json:"id"`
	ProjectID      string    `json:"project_id" sim:"post"`
	Description    string    `json:"description" sim:"post,put"`
	Tags           []string  `json:"tags"`
	RevisionNumber int       `json:"revision_number"`
	CreatedAt      time.Time `json:"created_at"`
	UpdatedAt      time.Time `json:"updated_at"`
}

func (s *Standard) standard() *Standard { return s }

type neutronState struct {
	dialect     dialect
	networks    table[Network]
	subnets     table[Subnet]
	ports       table[Port]
	routers     table[Router]
	floatingIPs table[FloatingIP]
	groups      table[SecurityGroup]
	rules       table[SecurityGroupRule]
}

// DefaultExtensions returns the aliases of the Neutron extensions that a cloud has by default.
func DefaultExtensions() []string {
	return []string{
		"allowed-address-pairs", "external-net", "extraroute", "extraroute-atomic", "filter-validation", "pagination",
		"port-security", "quota_details", "quotas", "revision-if-match", "router", "security-group", "standard-attr-description",
		"standard-attr-revisions", "standard-attr-tag", "standard-attr-timestamp", "trunk", "trunk-details",
	}
}

func (c *Cloud) hasExtension(alias string) bool { return slices.Contains(c.opts.Extensions, alias) }

// ifExtension hides a route while its extension is off.
func (c *Cloud) ifExtension(alias string, h handler) handler {
	return func(r *call) (reply, error) {
		if !c.hasExtension(alias) {
			return reply{}, refuse(http.StatusNotFound, "The resource could not be found.")
		}
		return h(r)
	}
}

// missingAttributes names the attributes that belong to extensions which are off.
func (c *Cloud) missingAttributes() []string {
	var names []string
	for _, pair := range [][2]string{
		{"allowed-address-pairs", "allowed_address_pairs"}, {"extraroute", "routes"}, {"port-security", "port_security_enabled"},
		{"standard-attr-tag", "tags"}, {"standard-attr-revisions", "revision_number"}, {"trunk-details", "trunk_details"},
	} {
		if !c.hasExtension(pair[0]) {
			names = append(names, pair[1])
		}
	}
	return names
}

func (c *Cloud) neutronService() *service {
	c.neutron.dialect.timeFormat, c.neutron.dialect.reject = "2006-01-02T15:04:05Z", rejectNeutron
	s := &service{name: Neutron, project: "neutron", errorBody: neutronError}
	s.open("GET /{$}", func(r *call) (reply, error) {
		return okay(object{"versions": []object{{"id": "v2.0", "status": "CURRENT", "links": []link{{"self", r.self + "/v2.0/"}}}}})
	})
	s.handle("GET /v2.0/extensions", func(*call) (reply, error) {
		return okay(object{"extensions": append([]object{}, each(c.opts.Extensions, showExtension)...)})
	})
	s.handle("GET /v2.0/extensions/{alias}", c.getExtension)
	s.handle("GET /v2.0/quotas/{project}", c.getNeutronQuota)
	s.handle("GET /v2.0/quotas/{project}/details", c.ifExtension("quota_details", c.getNeutronUsage))
	c.networks().route(s)
	c.subnets().route(s)
	c.ports().route(s)
	c.routers().route(s)
	c.floatingIPs().route(s)
	c.groups().route(s)
	c.rules().route(s)
	c.routeRouterActions(s)
	return s
}

func neutronError(r *refusal) any {
	kind := cmp.Or(r.kind, "HTTP"+strings.ReplaceAll(http.StatusText(r.status), " ", ""))
	return object{"NeutronError": object{"type": kind, "message": r.message, "detail": ""}}
}

func rejectNeutron(f flaw) error {
	switch f.kind {
	case flawUnknown:
		return refuse(http.StatusBadRequest, "Unrecognized attribute(s) '%s'", f.name)
	case flawNotInPost:
		return refuse(http.StatusBadRequest, "Attribute '%s' not allowed in POST", f.name)
	case flawNotInPut:
		return refuse(http.StatusBadRequest, "Cannot update read-only attribute %s", f.name)
	case flawMissing:
		return refuse(http.StatusBadRequest, "Failed to parse request. Required attribute '%s' not specified", f.name)
	default:
		return invalidFor(f.name, f.value, "is not valid: "+f.cause)
	}
}

func invalidFor(attribute, value, cause string) error {
	return refuse(http.StatusBadRequest, "Invalid input for %s. Reason: '%s' %s.", attribute, value, cause)
}

func invalidInput(cause string, args ...any) error {
	return refuseAs(http.StatusBadRequest, "InvalidInput", "Invalid input for operation: "+cause+".", args...)
}

func badRequest(resource, cause string, args ...any) error {
	return refuseAs(http.StatusBadRequest, "BadRequest", "Bad "+resource+" request: "+cause+".", args...)
}

func disallowed(rule string) error {
	return refuseAs(http.StatusForbidden, "PolicyNotAuthorized", "%s is disallowed by policy", rule)
}

func showExtension(alias string) object {
	return object{"alias": alias, "name": alias, "description": "", "updated": "2020-01-01T00:00:00-00:00", "links": []link{}}
}

func (c *Cloud) getExtension(r *call) (reply, error) {
	alias := r.PathValue("alias")
	if !c.hasExtension(alias) {
		return reply{}, refuse(http.StatusNotFound, "Extension with alias %s does not exist", alias)
	}
	return okay(object{"extension": showExtension(alias)})
}

func (c *Cloud) getNeutronQuota(r *call) (reply, error) {
	if !r.owns(r.PathValue("project")) {
		return reply{}, refuseAs(http.StatusForbidden, "AdminRequired",
			"User does not have admin privileges: Only admin is authorized to access quotas for another tenant.")
	}
	q := c.opts.Quotas
	return okay(object{"quota": object{
		"network": -1, "subnet": -1, "router": -1, "port": cmp.Or(q.Ports, -1), "floatingip": cmp.Or(q.FloatingIPs, -1),
		"security_group": cmp.Or(q.SecurityGroups, -1), "security_group_rule": cmp.Or(q.SecurityGroupRules, -1),
	}})
}

func (c *Cloud) newStandard(projectID string) Standard {
	return Standard{ID: c.newID(), ProjectID: projectID, RevisionNumber: 1, CreatedAt: c.stamp(), UpdatedAt: c.stamp()}
}

// revise records that a resource has changed.
func (c *Cloud) revise(s *Standard) {
	s.RevisionNumber++
	s.UpdatedAt = c.stamp()
}
