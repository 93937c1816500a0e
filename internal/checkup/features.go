package checkup

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"cleat/internal/lb"
	"cleat/internal/openstack"
)

type feature struct {
	name string
	has  bool
}

func (c *Cloud) featureCheck() Check {
	check := Check{ID: "catalog.features", Needs: []string{idRegion}, Run: c.checkFeatures}
	for _, service := range openstack.Services() {
		check.After = append(check.After, ServiceID(service))
	}
	return check
}

// checkFeatures leaves out the services that are offered but failed their check: what they have is not known.
func (c *Cloud) checkFeatures(ctx context.Context, r *Result) {
	var features []feature
	for _, f := range []struct {
		service openstack.Service
		name    string
	}{{openstack.Octavia, "load balancers"}, {openstack.Barbican, "TLS certificates"}, {openstack.Cinder, "volumes"}} {
		if _, err := c.endpoints(f.service); c.Works(f.service) || errors.Is(err, openstack.ErrNoService) {
			features = append(features, feature{f.name, c.Works(f.service)})
		}
	}
	if c.Works(openstack.Neutron) {
		if extensions, err := c.Client.NetworkExtensions(ctx); !r.Unread(err) {
			features = append(features, feature{"pod routes", extensions["extraroute"] || extensions["extraroute-atomic"]},
				feature{"atomic route changes", extensions["extraroute-atomic"]}, feature{"allowed address pairs", extensions["allowed-address-pairs"]})
		}
	}
	if c.Works(openstack.Octavia) {
		can := c.capabilities()
		features = append(features, feature{"shared load balancers", can.Sharing}, feature{"load balancer flavors", can.Flavors},
			feature{"load balancer zones", can.Zones}, feature{"source ranges", can.SourceRanges}, feature{"listener timeouts", can.Timeouts},
			feature{"HTTP and TLS listeners", can.Layer7}, feature{"PROXY protocol v2", can.ProxyV2}, feature{"SCTP", can.SCTP},
			feature{"dual-stack load balancers", can.DualStack})
	}
	if cinder := c.version(openstack.Cinder); c.Works(openstack.Cinder) {
		features = append(features, feature{"expansion of attached volumes", cinder.AtLeast(3, 42)}, feature{"volumes from backups", cinder.AtLeast(3, 47)})
		if c.Works(openstack.Nova) {
			features = append(features, feature{"multiattach volumes", c.version(openstack.Nova).AtLeast(2, 60)})
		}
	}
	names := map[bool][]string{}
	for _, f := range features {
		names[f.has] = append(names[f.has], f.name)
	}
	r.Passf("has %d of %d", len(names[true]), len(features))
	r.Detailf("has: %s", cmp.Or(strings.Join(names[true], ", "), "none"))
	if lacks := strings.Join(names[false], ", "); lacks != "" {
		r.Summary += "; lacks " + lacks
	}
}

func (c *Cloud) capabilities() lb.Capabilities {
	return lb.CapabilitiesOf(c.version(openstack.Octavia), c.provider())
}

// provider is the one that new load balancers ask for. The check references.octavia reports a list that fails.
func (c *Cloud) provider() string {
	enabled, _ := c.providers()
	return lb.ProviderAmong(c.Config, enabled)
}
