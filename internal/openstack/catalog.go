package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/fault"
)

// ErrNoService marks a service that the cloud, or the configured region, does not offer.
var ErrNoService = errors.New("service not offered")

// noServiceError is ErrNoService with a message of its own.
type noServiceError struct{ error }

func (noServiceError) Is(target error) bool { return target == ErrNoService }

func (e noServiceError) Unwrap() error { return e.error }

// The settings that errors of this package name.
const (
	settingAuthURL      = "[Global] auth-url"
	settingCAFile       = "[Global] ca-file"
	settingEndpointType = "[Global] os-endpoint-type"
	settingRegion       = "[Global] region"
)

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
	unknown := &RegionError{Region: region, Offered: c.Regions()}
	return fault.Wrap(unknown).WithSetting(settingRegion).WithFix("%s", unknown.fix())
}

// RegionError is a login that worked, for a region that the catalog does not have.
type RegionError struct {
	Region  string
	Offered []string
}

// Meant returns the region that differs only in case, or the only one. ok is false if that leaves a choice.
func (e *RegionError) Meant() (region string, ok bool) {
	if region, ok := e.inOtherCase(); ok {
		return region, true
	}
	return strings.Join(e.Offered, ""), len(e.Offered) <= 1
}

// inOtherCase returns the offered region that differs from the configured one only in case.
func (e *RegionError) inOtherCase() (region string, ok bool) {
	for _, offered := range e.Offered {
		if strings.EqualFold(offered, e.Region) {
			return offered, true
		}
	}
	return "", false
}

func (e *RegionError) Error() string {
	if len(e.Offered) == 0 {
		return fmt.Sprintf("region %q is not in the catalog, whose endpoints name no region", e.Region)
	}
	problem := fmt.Sprintf("region %q is not in the catalog, which has %s", e.Region, quoted(e.Offered))
	if meant, ok := e.inOtherCase(); ok {
		problem += fmt.Sprintf(": %q differs only in case", meant)
	}
	return problem
}

func (e *RegionError) fix() string {
	if meant, ok := e.inOtherCase(); ok {
		return fmt.Sprintf("set %s to %q", settingRegion, meant)
	}
	switch len(e.Offered) {
	case 0:
		return "remove " + settingRegion
	case 1:
		return fmt.Sprintf("correct %s to %q", settingRegion, e.Offered[0])
	}
	return "correct " + settingRegion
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
		elsewhere := quoted(distinct(all, Endpoint.regionName))
		err := fault.Errorf("region %q has no %s service; the catalog has it only in %s", region, service, elsewhere).
			WithSetting(settingRegion).WithFix("check %s", settingRegion)
		return nil, noServiceError{err}
	}

	matching := slices.DeleteFunc(slices.Clone(local), func(e Endpoint) bool { return e.Interface != iface })
	if len(matching) == 0 {
		offered := quoted(distinct(local, func(e Endpoint) string { return e.Interface }))
		return nil, fault.Errorf("the %s service has no %q endpoint, only %s", service, iface, offered).
			WithSetting(settingEndpointType)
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
