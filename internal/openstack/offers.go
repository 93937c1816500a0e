package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
)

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

// Networks returns every network that the project can see.
func (c *Client) Networks(ctx context.Context) ([]Network, error) {
	return networks().list(ctx, c, nil, nil)
}

// MayHaveHiddenRouter reports whether a router of another project may serve a subnet: the subnet is not the
// project's own, or a port holds its gateway address.
func (c *Client) MayHaveHiddenRouter(ctx context.Context, subnetID string) (bool, error) {
	subnet, err := resource[struct {
		ProjectID string     `json:"project_id"`
		Gateway   netip.Addr `json:"gateway_ip"`
	}]{service: Neutron, path: []string{"subnets"}, key: "subnet", noun: "subnet", metric: "subnet"}.get(ctx, c, subnetID)
	if err != nil || subnet.ProjectID != c.ProjectID() || !subnet.Gateway.IsValid() {
		return err == nil && subnet.ProjectID != c.ProjectID(), err
	}
	holders, err := c.PortsWithAddresses(ctx, subnet.Gateway)
	return slices.ContainsFunc(holders, func(p Port) bool { return p.SubnetOf(subnet.Gateway) == subnetID }), err
}

// Certificates returns the references and names of up to ten of the project's Barbican containers, and as many secrets.
// If one list fails, it still gives the other.
func (c *Client) Certificates(ctx context.Context) (refs []string, err error) {
	for _, kind := range []string{"containers", "secrets"} {
		var page struct {
			Containers, Secrets []struct {
				Name      string `json:"name"`
				Secret    string `json:"secret_ref"`
				Container string `json:"container_ref"`
			}
		}
		req := request{service: Barbican, method: http.MethodGet, path: []string{kind}, query: url.Values{"limit": {"10"}}, action: "list " + kind}
		err = errors.Join(err, c.do(ctx, req, &page))
		for _, item := range slices.Concat(page.Containers, page.Secrets) {
			refs = append(refs, cmp.Or(item.Container, item.Secret)+" ("+item.Name+")")
		}
	}
	return refs, err
}
