package openstack

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"cleat/internal/config"
)

// Service is one of the cloud's services, by its official type in the catalog.
type Service string

// The services that cleat uses. Each has a row in serviceTable.
const (
	Keystone Service = "identity"
	Nova     Service = "compute"
	Neutron  Service = "network"
	Octavia  Service = "load-balancer"
	Barbican Service = "key-manager"
	Cinder   Service = "block-storage"
	Glance   Service = "image"
	Swift    Service = "object-store"
)

// ServiceInfo is a row of serviceTable. Its exported fields are the words with which checks describe the service.
type ServiceInfo struct {
	// Role is the one that the service's default policy asks of a project's users.
	Role string
	// Feature names what an optional service adds to a cluster.
	Feature string
	// IfMissing says what does not work without the service, and FixIfMissing what a user can do then.
	IfMissing, FixIfMissing string

	service Service
	// otherTypes are the older types under which a catalog may list the service, best first.
	otherTypes []string
	// usualVersion is appended to a URL that names no version.
	usualVersion string
	// probe is set for the services that a running cluster uses.
	probe *probeRead
	// microversions is set for the services that take them.
	microversions microversionScheme
	// isMissingObject recognises the service's 404 for an object, as opposed to that for an unknown URL.
	// If it is nil, any message but a generic one counts.
	isMissingObject func(faultType, message string) bool
}

// probeRead is a list of hardly any items, which shows whether a service accepts the token and its roles.
type probeRead struct {
	path  []string
	query url.Values
	// listKey wraps the list in the answer.
	listKey string
}

// microversionScheme says how a request asks a service for a microversion.
type microversionScheme struct {
	// name stands before the number in the header OpenStack-API-Version.
	name string
	// legacyHeader is the service's own header, which its older releases read instead.
	legacyHeader string
	// lowest is the version of a request that asks for none.
	lowest Version
}

// serviceTable is all that the client and the checks know of each service. Every row gets a limit on concurrent
// requests, and is followed when it moves in the catalog. Its URL is overridden by the key that overrideKey names.
var serviceTable = []ServiceInfo{
	{
		service:      Keystone,
		usualVersion: "v3",
	},
	{
		service:      Nova,
		usualVersion: "v2.1",
		probe:        &probeRead{path: []string{"servers", "detail"}, query: oneItem(), listKey: "servers"},
		microversions: microversionScheme{
			name: "compute", legacyHeader: "X-Openstack-Nova-Api-Version", lowest: Version{Major: 2, Minor: 1},
		},
		isMissingObject: isItemNotFound,
		Role:            "member",
		IfMissing:       "Nodes cannot be initialised, nor volumes attached",
		FixIfMissing:    "check [Global] region and auth-url",
	},
	{
		service:         Neutron,
		usualVersion:    "v2.0",
		probe:           &probeRead{path: []string{"networks"}, query: oneItem(), listKey: "networks"},
		isMissingObject: isTypedNotFound,
		Role:            "member",
		IfMissing:       "there are no routes and no load balancers",
		FixIfMissing:    "check [Global] region, or remove [Route] router-id and set [LoadBalancer] enabled = false",
	},
	{
		service:      Octavia,
		usualVersion: "v2.0",
		// A name keeps the list short. A limit would fail where pagination_max_limit is negative, since Octavia then
		// hands that number to its database.
		probe: &probeRead{
			path: []string{"lbaas", "loadbalancers"}, query: url.Values{"name": {"cleat-reach"}}, listKey: "loadbalancers",
		},
		Role:         "load-balancer_member",
		Feature:      "load balancers",
		IfMissing:    "Services of type LoadBalancer stay pending",
		FixIfMissing: "set [LoadBalancer] enabled = false, or ask the cloud's operator for Octavia",
	},
	{
		service:      Barbican,
		usualVersion: "v1",
		probe:        &probeRead{path: []string{"secrets"}, query: oneItem(), listKey: "secrets"},
		Role:         "member",
		Feature:      "TLS certificates",
		IfMissing:    "load balancers cannot terminate TLS",
		FixIfMissing: "remove [LoadBalancer] default-tls-container-ref, or set container-store = external",
	},
	{
		service:         Cinder, // has no usual version, since resolveBlockStorage searches for v3
		otherTypes:      []string{"volumev3", "volumev2", "volume", "block-store"},
		probe:           &probeRead{path: []string{"volumes", "detail"}, query: oneItem(), listKey: "volumes"},
		microversions:   microversionScheme{name: "volume", lowest: Version{Major: 3}},
		isMissingObject: isItemNotFound,
		Role:            "member",
		Feature:         "volumes",
		IfMissing:       "there are no volumes",
		FixIfMissing:    "leave out the volume driver, or ask the cloud's operator for Cinder",
	},
	{
		service:      Glance,
		usualVersion: "v2",
	},
	{
		service: Swift, // its URL always has the version and the account
	},
}

func oneItem() url.Values { return url.Values{"limit": {"1"}} }

// Info returns the service's row of the table.
func (s Service) Info() ServiceInfo {
	for _, info := range serviceTable {
		if info.service == s {
			return info
		}
	}
	return ServiceInfo{service: s}
}

// Services lists those that a running cluster looks up in the catalog.
func Services() []Service {
	return slices.DeleteFunc(catalogServices(), func(s Service) bool { return s.Info().probe == nil })
}

// catalogServices lists all that are looked up in the catalog. Keystone never is, since its entry may be stale.
func catalogServices() []Service {
	var services []Service
	for _, info := range serviceTable {
		if info.service != Keystone {
			services = append(services, info.service)
		}
	}
	return services
}

// catalogTypes gives the types under which a service may be listed, best first.
func (s Service) catalogTypes() []string { return append([]string{string(s)}, s.Info().otherTypes...) }

// overrideKey names the key of [Global] that sets the service's URL in place of the catalog.
func (s Service) overrideKey() string { return config.OverrideKey(string(s)) }

// probeRequest returns the service's small read. ok is false if it has none.
func (s Service) probeRequest() (req request, ok bool) {
	probe := s.Info().probe
	if probe == nil {
		return request{}, false
	}
	return request{
		service: s, method: http.MethodGet, path: probe.path, query: probe.query, action: "list " + probe.listKey,
	}, true
}

// TryRead makes one small read of a service, to learn whether the credential may use it.
func (c *Client) TryRead(ctx context.Context, service Service) error {
	req, ok := service.probeRequest()
	if !ok {
		return fmt.Errorf("there is no small read of the %s service", service)
	}
	return c.do(ctx, req, nil)
}

// Reach is TryRead, but also fails unless the answer is the list that the service would send.
func (c *Client) Reach(ctx context.Context, service Service) error {
	req, ok := service.probeRequest()
	if !ok {
		return fmt.Errorf("there is no small read of the %s service", service)
	}

	var body map[string]json.RawMessage
	if err := c.do(ctx, req, &body); err != nil {
		return err
	}
	return unwrap(req, body, service.Info().probe.listKey, new([]json.RawMessage))
}
