package cluster

import (
	"net/netip"
	"net/url"
	"strings"

	"cleat/internal/cluster/infra"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// setOverrides sets the endpoint overrides of a cloud.conf, for the services that a running cluster calls.
func (r *Run) setOverrides(conf *config.ConfFile, overrides config.EndpointOverrides) {
	for _, service := range openstack.Services() {
		address := overrides.Of(string(service))
		if r.suitsCluster(address) {
			conf.Set("Global", config.OverrideKey(string(service)), address)
		}
	}
}

// checkOverrides names in the plan each override that the cluster gets, or does not. That of a given credential wins,
// and the operator's goes only into a new Secret.
func (r *Run) checkOverrides(plan *infra.Plan, secretIsNew bool) {
	for _, service := range openstack.Services() {
		var given string
		if r.Credential != nil {
			given = r.Credential.Overrides.Of(string(service))
		}
		r.warnOfOverride(plan, service, given, "--cluster-cloud-config")
		if secretIsNew && !r.suitsCluster(given) {
			r.warnOfOverride(plan, service, r.Login.Overrides.Of(string(service)), "your login")
		}
	}
}

func (r *Run) warnOfOverride(plan *infra.Plan, service openstack.Service, address, source string) {
	key := config.OverrideKey(string(service))
	switch {
	case address == "":
	case r.suitsCluster(address):
		plan.Warnf("the cluster gets %s = %s from %s: its servers must be able to reach that address",
			key, address, source)
	default:
		plan.Warnf("the cluster does not get %s = %s from %s, since only this machine can reach that address",
			key, address, source)
	}
}

// suitsCluster reports whether an override is set and may be reachable from the cluster's servers. A loopback URL, such
// as a tunnel's, is not. But if Keystone's URL is one too, the cluster must share this machine's addresses anyway.
func (r *Run) suitsCluster(address string) bool {
	onlyReachableHere := isLoopback(address) && !isLoopback(r.Login.AuthURL)
	return address != "" && !onlyReachableHere
}

func isLoopback(address string) bool {
	filled := strings.NewReplacer(config.ProjectPlaceholder, "id", config.UserPlaceholder, "id").Replace(address)
	parsed, err := url.Parse(filled)
	if err != nil {
		return false
	}

	host := strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback() || ip.IsUnspecified()
	}
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}
