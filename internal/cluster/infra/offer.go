package infra

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// offer is what the cloud has for anyone: its services, and the things that a spec can name.
type offer struct {
	images      []openstack.Image
	sizes       []openstack.FlavorDetail
	zones       []string
	volumeTypes []openstack.VolumeType
	providers   []openstack.Offer
	extensions  map[string]bool
	nova        openstack.Version
	// octavia is zero if the cloud has none.
	octavia openstack.Version
	// octaviaDenial is set if the login may not use it.
	octaviaDenial error
	cinder        bool
	// quotas has keys like "cores". unreadQuotas says why some are missing.
	quotas       map[string]openstack.Usage
	unreadQuotas []string
	// imageWarnings has, by ID, what to say of another project's image that was found by its name.
	imageWarnings map[string]string
	// imageDoubts says, by name, why such an image was not taken.
	imageDoubts map[string]error
}

func (p *Provisioner) readOffer(ctx context.Context, c *spec.Cluster) (*offer, error) {
	o := &offer{}
	version := func(service openstack.Service, into *openstack.Version) error {
		return fetch(ctx, into, func(ctx context.Context) (openstack.Version, error) { return p.cloud.Version(ctx, service) })
	}
	err := together(
		func() error { return fetch(ctx, &o.images, p.cloud.Images) },
		func() error { return fetch(ctx, &o.sizes, p.cloud.Flavors) },
		func() error { return fetch(ctx, &o.extensions, p.cloud.NetworkExtensions) },
		func() error { return version(openstack.Nova, &o.nova) },
		func() error {
			return fetch(ctx, &o.zones, func(ctx context.Context) ([]string, error) { return p.cloud.ZoneNames(ctx, openstack.Nova) })
		},
		func() (err error) {
			if o.cinder, err = p.offers(ctx, openstack.Cinder); !o.cinder || !namesVolumeType(c) {
				return err
			}
			return fetch(ctx, &o.volumeTypes, p.cloud.VolumeTypes)
		},
		func() error {
			if found, err := p.offers(ctx, openstack.Octavia); !found {
				return err
			}
			o.providers, _ = p.cloud.LoadBalancerProviders(ctx) // an old Octavia has no such list; then a create decides
			if !p.cluster.Record().Has(kindLoadBalancer) {      // or else it is listed anyway
				if _, err := p.cloud.LoadBalancers(ctx); openstack.Is(err, openstack.Denied) {
					o.octaviaDenial = err
				}
			}
			return version(openstack.Octavia, &o.octavia)
		},
	)
	return o, err
}

func namesVolumeType(c *spec.Cluster) bool {
	return c.Storage.VolumeType != "" || slices.ContainsFunc(c.Groups, func(g spec.Group) bool { return g.RootVolume.Type != "" })
}

// loadBalancerService is where the cloud has its load balancers, or "".
func (o *offer) loadBalancerService() openstack.Service {
	switch {
	case o.octavia != openstack.Version{}:
		return openstack.Octavia
	case o.extensions["lbaasv2"]:
		return openstack.Neutron
	}
	return ""
}

func (o *offer) hasProvider(name string) bool {
	return slices.ContainsFunc(o.providers, func(provider openstack.Offer) bool { return provider.Name == name })
}

// mayUseOVN guesses, since only administrators can ask Neutron for its back end. A Neutron that has agents offers
// distributed routers as an extension, unless OVN does its routing.
func (o *offer) mayUseOVN() bool {
	return o.hasProvider(providerOVN) || (o.extensions["agent"] && !o.extensions["dvr"])
}

// softPolicies is false also for a Nova that hides its version.
func (o *offer) softPolicies() bool { return o.nova.AtLeast(2, 15) }

const maxChoices = 12

// resolve finds the one thing that an ID or a name stands for.
func resolve[T any](field, wanted string, list []T, describe func(T) (id, name string)) (found T, err error) {
	var names, ids []string
	for _, candidate := range list {
		id, name := describe(candidate)
		if id == wanted {
			return candidate, nil
		}
		if names = append(names, name); name == wanted {
			found, ids = candidate, append(ids, id)
		}
	}
	switch {
	case len(ids) == 1:
		return found, nil
	case len(ids) > 1:
		err = fmt.Errorf("%s is %q, and %d have that name: give one of the IDs %s", field, wanted, len(ids), strings.Join(ids, ", "))
	default:
		err = fmt.Errorf("%s is %q, which this project does not have: %s", field, wanted, choices(wanted, names))
	}
	var none T
	return none, err
}

func choices(wanted string, names []string) string {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
	if near := config.Nearest(wanted, names); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if len(names) == 0 {
		return "it has none to choose from"
	}
	var shown []string
	for _, name := range names[:min(len(names), maxChoices)] {
		shown = append(shown, strconv.Quote(name))
	}
	if len(names) > maxChoices {
		shown = append(shown, fmt.Sprintf("%d more", len(names)-maxChoices))
	}
	return "choose from " + strings.Join(shown, ", ")
}

func (o *offer) image(g spec.Group) (openstack.Image, error) {
	active := slices.DeleteFunc(slices.Clone(o.images), func(i openstack.Image) bool { return i.Status != "active" })
	if idle, found := first(o.images, func(i openstack.Image) bool { return i.ID == g.Image || i.Name == g.Image }); found &&
		!slices.ContainsFunc(active, func(i openstack.Image) bool { return i.ID == g.Image || i.Name == g.Image }) {
		return openstack.Image{}, fmt.Errorf("image %q (%s) is %s, not active: choose another", g.Image, idle.ID, idle.Status)
	}
	named := slices.ContainsFunc(active, func(i openstack.Image) bool { return i.Name == g.Image })
	if doubt := o.imageDoubts[g.Image]; doubt != nil && !named {
		return openstack.Image{}, doubt
	}
	return resolve("the image", g.Image, active, func(i openstack.Image) (string, string) { return i.ID, i.Name })
}

func (o *offer) size(g spec.Group) (openstack.FlavorDetail, error) {
	return resolve(fmt.Sprintf("the flavor of group %q", g.Name), g.Flavor, o.sizes, func(s openstack.FlavorDetail) (string, string) { return s.ID, s.Name })
}

func (o *offer) volumeType(field, name string) (openstack.VolumeType, error) {
	return resolve(field, name, o.volumeTypes, func(t openstack.VolumeType) (string, string) { return t.ID, t.Name })
}
