package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Service is a catalog type.
type Service string

// The services that cleat uses.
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

// Services lists those that a running cluster looks up in the catalog. Keystone never is: its entry may be stale.
func Services() []Service { return []Service{Nova, Neutron, Octavia, Barbican, Cinder} }

// catalogTypes gives the types under which a service may be listed, best first.
func (s Service) catalogTypes() []string {
	if s == Cinder {
		return []string{"block-storage", "volumev3", "volumev2", "volume", "block-store"}
	}
	return []string{string(s)}
}

// ErrNoService marks a service that the cloud, or the configured region, does not offer.
var ErrNoService = errors.New("service not offered")

type noServiceError struct{ error }

func (noServiceError) Is(target error) bool { return target == ErrNoService }

// Catalog is the list of services that comes with a token.
type Catalog []CatalogEntry

// CatalogEntry is one service of a Catalog.
type CatalogEntry struct {
	Type      string     `json:"type"`
	Endpoints []Endpoint `json:"endpoints"`
}

// Endpoint is one address of a service.
type Endpoint struct {
	Interface string `json:"interface"`
	Region    string `json:"region"`
	RegionID  string `json:"region_id"`
	URL       string `json:"url"`
}

func (e Endpoint) regionName() string { return cmp.Or(e.RegionID, e.Region) }

func (e Endpoint) inRegion(region string) bool {
	return region == "" || e.Region == region || e.RegionID == region
}

// Regions lists the regions that have any endpoint.
func (c Catalog) Regions() []string {
	var regions []string
	for _, entry := range c {
		regions = append(regions, distinct(entry.Endpoints, Endpoint.regionName)...)
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}

// checkRegion fails for a region that the catalog does not have at all.
func (c Catalog) checkRegion(region string) error {
	for _, entry := range c {
		if slices.ContainsFunc(entry.Endpoints, func(e Endpoint) bool { return e.inRegion(region) }) {
			return nil
		}
	}
	return &RegionError{region, c.Regions()}
}

// RegionError is a login that worked, for a region that the catalog does not have.
type RegionError struct {
	Region  string
	Offered []string
}

// Meant returns the region that differs only in case, or the only one. ok is false if that leaves a choice.
func (e *RegionError) Meant() (region string, ok bool) {
	if i := slices.IndexFunc(e.Offered, func(r string) bool { return strings.EqualFold(r, e.Region) }); i >= 0 {
		return e.Offered[i], true
	}
	return strings.Join(e.Offered, ""), len(e.Offered) <= 1
}

func (e *RegionError) Error() string {
	if len(e.Offered) == 0 {
		return fmt.Sprintf("region %q is not in the catalog, whose endpoints name no region: remove [Global] region", e.Region)
	}
	fix := "correct [Global] region"
	switch meant, ok := e.Meant(); {
	case ok && strings.EqualFold(meant, e.Region):
		fix = fmt.Sprintf("%q differs only in case; set [Global] region to %[1]q", meant)
	case ok:
		fix += fmt.Sprintf(" to %q", meant)
	}
	return fmt.Sprintf("region %q is not in the catalog, which has %s: %s", e.Region, quoted(e.Offered), fix)
}

// Endpoints returns a service's endpoints in one region and on one interface, the preferred one first.
func (c Catalog) Endpoints(service Service, region, iface string) ([]Endpoint, error) {
	var all []Endpoint
	for _, catalogType := range service.catalogTypes() {
		for _, entry := range c {
			if entry.Type == catalogType {
				all = append(all, entry.Endpoints...)
			}
		}
	}
	if len(all) == 0 {
		return nil, noServiceError{fmt.Errorf("the cloud's catalog has no %s service", service)}
	}
	local := slices.DeleteFunc(slices.Clone(all), func(e Endpoint) bool { return !e.inRegion(region) })
	if len(local) == 0 {
		return nil, noServiceError{fmt.Errorf("region %q has no %s service; the catalog has it only in %s: check [Global] region",
			region, service, quoted(distinct(all, Endpoint.regionName)))}
	}
	matching := slices.DeleteFunc(slices.Clone(local), func(e Endpoint) bool { return e.Interface != iface })
	if len(matching) == 0 {
		return nil, fmt.Errorf("the %s service has no %q endpoint, only %s: correct [Global] os-endpoint-type",
			service, iface, quoted(distinct(local, func(e Endpoint) string { return e.Interface })))
	}
	return matching, nil
}

// distinct returns the sorted, non-empty values of one field.
func distinct(endpoints []Endpoint, field func(Endpoint) string) []string {
	var values []string
	for _, endpoint := range endpoints {
		if value := field(endpoint); value != "" {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

func quoted(values []string) string {
	out := make([]string, len(values))
	for i, value := range values {
		out[i] = strconv.Quote(value)
	}
	return strings.Join(out, ", ")
}
