package sim

import "slices"

// Aliases of the Neutron extensions that make up LBaaS v2.
const (
	extensionLBaaS       = "lbaasv2"
	extensionSharedPools = "shared_pools"
	extensionRetriesDown = "healthmonitor_max_retries_down"
)

// ExtensionsWithout is a value for Options.Extensions: the default ones, less those named.
func ExtensionsWithout(aliases ...string) []string {
	return where(DefaultExtensions(), func(alias string) bool { return !slices.Contains(aliases, alias) })
}

// NoLoadBalancers is a cloud with neither Octavia nor Neutron LBaaS.
func NoLoadBalancers() Options { return Options{Catalog: Without(Octavia)} }

// LBaaS is a cloud without Octavia whose Neutron has the last form of LBaaS v2, with shared pools.
func LBaaS() Options {
	extensions := append(DefaultExtensions(), extensionLBaaS, extensionSharedPools, extensionRetriesDown)
	return Options{Catalog: Without(Octavia), Extensions: extensions}
}

// EarlyLBaaS is LBaaS in its first form, where a pool belongs to a listener.
func EarlyLBaaS() Options {
	return Options{Catalog: Without(Octavia), Extensions: append(DefaultExtensions(), extensionLBaaS)}
}

// Contrail is a cloud whose Neutron has Contrail's plugin as of early 2019. It has EarlyLBaaS, no tags,
// and no description on floating IPs. Its rule listing ignores filters and has spellings of its own.
// Each write takes Latency.Write, 20 ms by default. Of rule writes to one group that overlap, all
// but the first are refused; of subnets made on one network meanwhile, all but the last are lost.
func Contrail() Options {
	extensions := ExtensionsWithout(
		"standard-attr-tag", "filter-validation", "extraroute-atomic", "quota_details", "revision-if-match",
		"standard-attr-revisions", "stateful-security-group",
	)
	return Options{Catalog: Without(Octavia), ContrailPlugin: true, Extensions: append(extensions, extensionLBaaS)}
}
