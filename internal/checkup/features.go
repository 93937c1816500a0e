package checkup

import (
	"cmp"
	"context"
	"strings"

	"cleat/internal/lb"
	"cleat/internal/openstack"
)

// feature is something that a cloud has or lacks, depending on its services and their versions.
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
	features := c.serviceFeatures()
	if c.Works(openstack.Neutron) {
		ofNeutron, err := c.networkFeatures(ctx)
		r.ReadFailed(err)
		features = append(features, ofNeutron...)
	}
	if c.Works(openstack.Octavia) {
		features = append(features, c.loadBalancerFeatures()...)
	}
	if c.Works(openstack.Cinder) {
		features = append(features, c.volumeFeatures()...)
	}

	var present, lacking []string
	for _, f := range features {
		if f.has {
			present = append(present, f.name)
		} else {
			lacking = append(lacking, f.name)
		}
	}
	r.Passf("has %d of %d", len(present), len(features))
	r.Detailf("has: %s", cmp.Or(strings.Join(present, ", "), "none"))
	if len(lacking) > 0 {
		r.Summary += "; lacks " + strings.Join(lacking, ", ")
	}
}

// serviceFeatures has one feature for each optional service.
func (c *Cloud) serviceFeatures() []feature {
	var features []feature
	for _, service := range openstack.Services() {
		name := service.Info().Feature
		known := c.Works(service) || c.lacks(service)
		if name != "" && known {
			features = append(features, feature{name: name, has: c.Works(service)})
		}
	}
	return features
}

func (c *Cloud) networkFeatures(ctx context.Context) ([]feature, error) {
	extensions, err := c.Client.NetworkExtensions(ctx)
	if err != nil {
		return nil, err
	}
	return []feature{
		{name: "pod routes", has: extensions["extraroute"] || extensions["extraroute-atomic"]},
		{name: "atomic route changes", has: extensions["extraroute-atomic"]},
		{name: "allowed address pairs", has: extensions["allowed-address-pairs"]},
	}, nil
}

func (c *Cloud) loadBalancerFeatures() []feature {
	can := c.capabilities()
	return []feature{
		{name: "shared load balancers", has: can.Sharing},
		{name: "load balancer flavors", has: can.Flavors},
		{name: "load balancer zones", has: can.Zones},
		{name: "source ranges", has: can.SourceRanges},
		{name: "listener timeouts", has: can.Timeouts},
		{name: "HTTP and TLS listeners", has: can.Layer7},
		{name: "PROXY protocol v2", has: can.ProxyV2},
		{name: "SCTP", has: can.SCTP},
		{name: "dual-stack load balancers", has: can.DualStack},
	}
}

func (c *Cloud) volumeFeatures() []feature {
	cinder, nova := c.version(openstack.Cinder), c.version(openstack.Nova)
	features := []feature{
		{name: "expansion of attached volumes", has: cinder.AtLeast(3, 42)},
		{name: "volumes from backups", has: cinder.AtLeast(3, 47)},
	}
	if c.Works(openstack.Nova) {
		features = append(features, feature{name: "multiattach volumes", has: nova.AtLeast(2, 60)})
	}
	return features
}

func (c *Cloud) capabilities() lb.Capabilities {
	return lb.CapabilitiesOf(c.version(openstack.Octavia), c.provider())
}

// provider is the one that new load balancers ask for. The check references.octavia reports a list that fails.
func (c *Cloud) provider() string {
	enabled, _ := c.providers()
	return lb.ProviderAmong(c.Config, enabled)
}
