package spec

import "cmp"

// DefaultKubernetesVersion is written into a new spec, so a later release can change it without harm.
const DefaultKubernetesVersion = "1.37.3"

// These are not written into a spec, so they can never change within one APIVersion.
const (
	defaultCIDR        = "10.16.0.0/20"
	defaultPodCIDR     = "10.244.0.0/16"
	defaultServiceCIDR = "10.96.0.0/12"
	everyone           = "0.0.0.0/0"
)

func (c *Cluster) fillDefaults() {
	if c.Network.Subnet == "" {
		c.Network.CIDR = cmp.Or(c.Network.CIDR, defaultCIDR)
	}
	c.Network.PodCIDR = cmp.Or(c.Network.PodCIDR, defaultPodCIDR)
	c.Network.ServiceCIDR = cmp.Or(c.Network.ServiceCIDR, defaultServiceCIDR)
	c.API.LoadBalancer = cmp.Or(c.API.LoadBalancer, Auto)
	c.Networking = cmp.Or(c.Networking, Flannel)
	c.Backup.fillDefaults()
	if c.API.Access == nil {
		c.API.Access = []string{everyone}
	}
	if c.SSH.Access == nil && c.SSH.PublicKey != "" {
		c.SSH.Access = c.API.Access
	}
	for i := range c.Groups {
		g := &c.Groups[i]
		g.Role = cmp.Or(g.Role, Worker)
		g.Image = cmp.Or(g.Image, c.Image)
		if len(g.Zones) == 0 {
			g.Zones = c.Zones
		}
	}
}
