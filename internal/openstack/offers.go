package openstack

import "context"

// Offer is a provider, flavor or availability zone of Octavia. Only flavors have an ID.
type Offer struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Enabled is nil for providers, since only enabled ones are listed.
	Enabled *bool `json:"enabled"`
}

func (c *Client) offers(ctx context.Context, key, noun, path string) ([]Offer, error) {
	return octavia[Offer](key, "load balancer "+noun, "loadbalancer_"+key, path).list(ctx, c, nil,
		func(o Offer) bool { return o.Enabled == nil || *o.Enabled })
}

// LoadBalancerProviders returns the enabled providers.
func (c *Client) LoadBalancerProviders(ctx context.Context) ([]Offer, error) {
	return c.offers(ctx, "provider", "provider", "providers")
}

// LoadBalancerFlavors returns the enabled flavors.
func (c *Client) LoadBalancerFlavors(ctx context.Context) ([]Offer, error) {
	return c.offers(ctx, "flavor", "flavor", "flavors")
}

// LoadBalancerZones returns Octavia's enabled availability zones, which are not Nova's.
func (c *Client) LoadBalancerZones(ctx context.Context) ([]Offer, error) {
	return c.offers(ctx, "availability_zone", "zone", "availabilityzones")
}
