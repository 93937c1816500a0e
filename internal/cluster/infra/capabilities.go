package infra

import (
	"context"
	"fmt"
	"slices"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// capabilities is what the cloud can do for any cluster: its services, and the things that a spec can name.
type capabilities struct {
	images      []openstack.Image
	flavors     []openstack.FlavorDetail
	zones       []string
	volumeTypes []openstack.VolumeType
	providers   []openstack.Offer
	extensions  map[string]bool
	hasCinder   bool
	nova        openstack.Version
	// octavia is zero if the cloud has none.
	octavia openstack.Version
	// octaviaForbidden is Octavia's refusal, if the login may not use it.
	octaviaForbidden error

	// quotas has keys like "cores". quotaWarnings says why some are missing.
	quotas        map[string]openstack.Usage
	quotaWarnings []string

	// imageWarnings has, by ID, what to say of another project's image that was found by its name.
	imageWarnings map[string]string
	// untrustedImages says, by name, why such an image was not taken.
	untrustedImages map[string]error
}

func (p *Provisioner) readCapabilities(ctx context.Context) (*capabilities, error) {
	c := &capabilities{imageWarnings: map[string]string{}, untrustedImages: map[string]error{}}
	zones := func(ctx context.Context) ([]string, error) { return p.cloud.ZoneNames(ctx, openstack.Nova) }
	err := inParallel(
		func() error { return readInto(ctx, &c.images, p.cloud.Images) },
		func() error { return readInto(ctx, &c.flavors, p.cloud.Flavors) },
		func() error { return readInto(ctx, &c.extensions, p.cloud.NetworkExtensions) },
		func() error { return p.readVersion(ctx, openstack.Nova, &c.nova) },
		func() error { return readInto(ctx, &c.zones, zones) },
		func() error { return p.readCinderCapabilities(ctx, c) },
		func() error { return p.readOctaviaCapabilities(ctx, c) },
	)
	return c, err
}

func (p *Provisioner) readVersion(ctx context.Context, service openstack.Service, version *openstack.Version) error {
	return readInto(ctx, version, func(ctx context.Context) (openstack.Version, error) {
		return p.cloud.Version(ctx, service)
	})
}

func (p *Provisioner) readCinderCapabilities(ctx context.Context, c *capabilities) (err error) {
	c.hasCinder, err = p.hasService(ctx, openstack.Cinder)
	if !c.hasCinder || !namesVolumeType(p.cluster.Spec) {
		return err
	}
	return readInto(ctx, &c.volumeTypes, p.cloud.VolumeTypes)
}

func namesVolumeType(c *spec.Cluster) bool {
	hasRootVolumeType := func(g spec.Group) bool { return g.RootVolume.Type != "" }
	return c.Storage.VolumeType != "" || slices.ContainsFunc(c.Groups, hasRootVolumeType)
}

func (p *Provisioner) readOctaviaCapabilities(ctx context.Context, c *capabilities) error {
	hasOctavia, err := p.hasService(ctx, openstack.Octavia)
	if !hasOctavia {
		return err
	}
	c.providers, _ = p.cloud.LoadBalancerProviders(ctx) // An old Octavia has no such list. Then a create decides.

	// If the cluster has a load balancer, the observation lists them anyway, and fails if that is forbidden.
	if !p.cluster.Record().Has(kindLoadBalancer) {
		_, err := p.cloud.LoadBalancers(ctx)
		if openstack.Is(err, openstack.Denied) {
			c.octaviaForbidden = err
		}
	}
	return p.readVersion(ctx, openstack.Octavia, &c.octavia)
}

// describe returns the lines of a plan that say what was detected.
func (c *capabilities) describe(project string) []string {
	lines := []string{fmt.Sprintf("project %s, Nova %s", project, c.nova)}
	switch c.loadBalancerService() {
	case openstack.Octavia:
		lines = append(lines, "Octavia "+c.octavia.String())
	case openstack.Neutron:
		lines = append(lines, "Neutron LBaaS v2")
	default:
		lines = append(lines, "no load balancer service")
	}
	if !c.hasCinder {
		lines = append(lines, "no Cinder")
	}
	return lines
}

// loadBalancerService returns Octavia, Neutron for LBaaS v2, or "" if the cloud has neither.
func (c *capabilities) loadBalancerService() openstack.Service {
	switch {
	case c.octavia != openstack.Version{}:
		return openstack.Octavia
	case c.extensions["lbaasv2"]:
		return openstack.Neutron
	}
	return ""
}

func (c *capabilities) hasOVNProvider() bool {
	return slices.ContainsFunc(c.providers, func(provider openstack.Offer) bool { return provider.Name == providerOVN })
}

// mayUseOVN guesses, since only administrators can ask Neutron for its back end. A Neutron that has agents offers
// distributed routers as an extension, unless OVN does its routing.
func (c *capabilities) mayUseOVN() bool {
	hasAgentsWithoutDVR := c.extensions["agent"] && !c.extensions["dvr"]
	return c.hasOVNProvider() || hasAgentsWithoutDVR
}

// hasSoftPolicies reports whether Nova has soft-affinity and soft-anti-affinity. It is false if Nova hides its version.
func (c *capabilities) hasSoftPolicies() bool { return c.nova.AtLeast(2, 15) }

// image returns the active image that a group names.
func (c *capabilities) image(g spec.Group) (openstack.Image, error) {
	active := filter(c.images, func(i openstack.Image) bool { return i.Status == "active" })
	isNamed := func(i openstack.Image) bool { return i.ID == g.Image || i.Name == g.Image }
	if inactive, found := find(c.images, isNamed); found && !slices.ContainsFunc(active, isNamed) {
		return openstack.Image{}, fault.
			Errorf("image %q (%s) is %s, not active", g.Image, inactive.ID, inactive.Status).
			WithFix("choose another")
	}

	hasTrusted := slices.ContainsFunc(active, func(i openstack.Image) bool { return i.Name == g.Image })
	if err := c.untrustedImages[g.Image]; err != nil && !hasTrusted {
		return openstack.Image{}, err
	}
	return resolve("image", g.Image, active, func(i openstack.Image) (string, string) { return i.ID, i.Name })
}

func (c *capabilities) flavor(g spec.Group) (openstack.FlavorDetail, error) {
	idAndName := func(f openstack.FlavorDetail) (string, string) { return f.ID, f.Name }
	return resolve(spec.GroupField(g.Name, "flavor"), g.Flavor, c.flavors, idAndName)
}

func (c *capabilities) volumeType(setting, name string) (openstack.VolumeType, error) {
	return resolve(setting, name, c.volumeTypes, func(t openstack.VolumeType) (string, string) { return t.ID, t.Name })
}
