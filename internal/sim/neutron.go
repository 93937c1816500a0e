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
		"port-security", "port-security-groups-filtering", "quota_details", "quotas", "revision-if-match", "router",
		"security-group", "standard-attr-description", "standard-attr-revisions", "standard-attr-tag",
		"standard-attr-timestamp", "stateful-security-group", "trunk", "trunk-details",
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

// missingAttributes names the attributes that a kind of resource lacks because an extension is off.
func (c *Cloud) missingAttributes(kind string) []string {
	var names []string
	for _, added := range []struct{ extension, attribute string }{
		{extension: "allowed-address-pairs", attribute: "allowed_address_pairs"},
		{extension: "extraroute", attribute: "routes"},
		{extension: "port-security", attribute: "port_security_enabled"},
		{extension: "standard-attr-tag", attribute: "tags"},
		{extension: "standard-attr-revisions", attribute: "revision_number"},
		{extension: "trunk-details", attribute: "trunk_details"},
		{extension: "stateful-security-group", attribute: "stateful"},
	} {
		if !c.hasExtension(added.extension) {
			names = append(names, added.attribute)
		}
	}

	// A security group had its description before there was an extension for it.
	hasDescription := c.hasExtension("standard-attr-description") || kind == "security_group"
	contrailDropsIt := c.opts.ContrailPlugin && kind == "floatingip"
	if !hasDescription || contrailDropsIt {
		names = append(names, "description")
	}
	return names
}

// adaptToNeutron changes what is shown of a resource to what this cloud's Neutron would show.
func (c *Cloud) adaptToNeutron(kind string, shown object) {
	for _, name := range c.missingAttributes(kind) {
		delete(shown, name)
	}
	rules, _ := shown["security_group_rules"].([]any)
	for _, rule := range rules {
		if nested, ok := rule.(object); ok {
			c.adaptToNeutron(kindRule, nested)
		}
	}
	if kind == kindRule && c.opts.ContrailPlugin {
		fillContrailDefaults(shown)
	}
}

func (c *Cloud) neutronService() *service {
	c.neutron.dialect.timeFormat, c.neutron.dialect.reject = "2006-01-02T15:04:05Z", rejectNeutron
	s := &service{name: Neutron, project: "neutron", errorBody: neutronError}
	s.open("GET /{$}", func(r *call) (reply, error) {
		version := object{"id": "v2.0", "status": "CURRENT", "links": selfLink(r.self + "/v2.0/")}
		return okay(object{"versions": []object{version}})
	})
	s.handle("GET /v2.0/extensions", func(*call) (reply, error) {
		return okay(object{"extensions": append([]object{}, each(c.opts.Extensions, showExtension)...)})
	})
	s.handle("GET /v2.0/extensions/{alias}", c.getExtension)
	s.handle("GET /v2.0/quotas/{project}", c.getNeutronQuota(false))
	s.handle("GET /v2.0/quotas/{project}/details", c.ifExtension("quota_details", c.getNeutronQuota(true)))
	c.networks().route(s)
	c.subnets().route(s)
	c.ports().route(s)
	c.routers().route(s)
	c.floatingIPs().route(s)
	c.groups().route(s)
	c.rules().route(s)
	c.routeRouterActions(s)
	c.routeLBaaS(s)
	return s
}

func neutronError(r *refusal) any {
	kind := cmp.Or(r.kind, "HTTP"+strings.ReplaceAll(http.StatusText(r.status), " ", ""))
	return object{"NeutronError": object{"type": kind, "message": r.message, "detail": ""}}
}

func rejectNeutron(f badAttribute) error {
	switch f.kind {
	case attributeUnknown:
		return refuse(http.StatusBadRequest, "Unrecognized attribute(s) '%s'", f.name)
	case attributeNotInPost:
		return refuse(http.StatusBadRequest, "Attribute '%s' not allowed in POST", f.name)
	case attributeNotInPut:
		return refuse(http.StatusBadRequest, "Cannot update read-only attribute %s", f.name)
	case attributeMissing:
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
	return object{
		"alias":       alias,
		"name":        alias,
		"description": "",
		"updated":     "2020-01-01T00:00:00-00:00",
		"links":       []link{},
	}
}

func (c *Cloud) getExtension(r *call) (reply, error) {
	alias := r.PathValue("alias")
	if !c.hasExtension(alias) {
		return reply{}, refuse(http.StatusNotFound, "Extension with alias %s does not exist", alias)
	}
	return okay(object{"extension": showExtension(alias)})
}

func (c *Cloud) newStandard(projectID string) Standard {
	return Standard{
		ID:             c.newID(),
		ProjectID:      projectID,
		RevisionNumber: 1,
		CreatedAt:      c.timestamp(),
		UpdatedAt:      c.timestamp(),
	}
}

// bumpRevision records that a resource has changed.
func (c *Cloud) bumpRevision(s *Standard) {
	s.RevisionNumber++
	s.UpdatedAt = c.timestamp()
}
