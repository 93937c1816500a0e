package checkup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// checkFloating checks that load balancers can get a floating IP: from an external network, and through a router.
func (c *Cloud) checkFloating(ctx context.Context, r *Result, p placement) {
	s := p.setting("floating-network-id")
	external := p.networksWhere(func(n openstack.Network) bool { return n.External })
	network := p.network(s.Value)
	switch {
	case p.want.Address.Internal:
		r.Passf("none is needed, since internal-lb is true")
		return
	case s.Value == "" && len(external) == 0:
		r.Warn(Finding{
			Problem: "the project sees no external network, so load balancers get no floating IP",
			Setting: c.loadBalancerSetting("internal-lb"),
			Fix:     "set [LoadBalancer] internal-lb = true if that is meant, or ask the cloud's operator for one",
		})
		return
	case s.Value != "" && network.ID == "":
		r.Fail(notAmong(s, fmt.Sprintf("the project sees no network %q", s.Value), external))
		return
	case s.Value != "" && !network.External:
		problem := fmt.Sprintf("network %s is not an external network", Choice(network.ID, network.Name))
		r.Fail(notAmong(s, problem, external))
		return
	case s.Value != "":
		external = []resource{{id: network.ID, name: network.Name}}
	}

	if len(external) == 1 {
		r.Passf("from network %s", external[0])
	} else {
		r.Passf("from one of %s", Count(len(external), "external network"))
	}
	if p.want.Address.Floating.SubnetID != "" {
		p.checkFloatingSubnetID(r, p.ipv4SubnetsOf(external))
	} else {
		p.checkFloatingSubnetFilter(r, p.ipv4SubnetsOf(external))
	}
	c.checkRouted(ctx, r, p, external)
}

// ipv4SubnetsOf includes the subnets that the cloud hides from the project. They have no name, and may well be IPv4.
func (p placement) ipv4SubnetsOf(networks []resource) []resource {
	var subnets []resource
	for _, network := range networks {
		for _, id := range p.network(network.id).SubnetIDs {
			if subnet := subnetByID(p.subnets, id); !subnet.CIDR.Addr().Is6() {
				subnets = append(subnets, resource{id: id, name: subnet.Name})
			}
		}
	}
	return subnets
}

func (p placement) checkFloatingSubnetID(r *Result, offered []resource) {
	id := p.want.Address.Floating.SubnetID
	// Some clouds also leave hidden subnets out of the network's record, and then nothing is known.
	mayBeHidden := len(offered) == 0 && subnetByID(p.subnets, id).ID == ""
	if !has(offered, id) && !mayBeHidden {
		problem := fmt.Sprintf("%q is not an IPv4 subnet of the external network", id)
		r.Fail(notAmong(p.setting("floating-subnet-id"), problem, offered))
	}
}

func (p placement) checkFloatingSubnetFilter(r *Result, offered []resource) {
	s := p.setting("floating-subnet")
	if _, err := model.NewSubnetFilter(s.Value, ""); err != nil {
		r.Fail(Finding{Problem: err.Error(), Setting: s, Fix: "correct the pattern"})
		return
	}

	filter := p.want.Address.Floating.Subnets
	matches := func(subnet openstack.Subnet) bool {
		return has(offered, subnet.ID) && filter.Matches(subnet.Name, subnet.Tags)
	}
	if !filter.InUse() || slices.ContainsFunc(p.subnets, matches) {
		return
	}

	if s.Value == "" {
		s = p.setting("floating-subnet-tags")
	}
	r.Fail(Finding{
		Problem: fmt.Sprintf("no subnet of the external network matches %s", filter),
		Setting: s,
		Fix:     "correct it, or use floating-subnet-id, which also works where the cloud hides its external subnets",
		Choices: choicesOf(offered),
	})
}

// vipSubnets returns the IPv4 subnets on which a load balancer may get its address, and the setting that chooses them.
func (p placement) vipSubnets() ([]resource, *Setting) {
	s := p.setting("subnet-id")
	chosen := func(subnet openstack.Subnet) bool { return subnet.ID == s.Value }
	if s.Value == "" {
		s = p.setting("network-id")
		chosen = func(subnet openstack.Subnet) bool { return subnet.NetworkID == s.Value }
	}
	return p.subnetsWhere(func(subnet openstack.Subnet) bool { return chosen(subnet) && subnet.CIDR.Addr().Is4() }), s
}

// checkRouted looks for the router without which Neutron gives the load balancer's address no floating IP.
func (c *Cloud) checkRouted(ctx context.Context, r *Result, p placement, external []resource) {
	subnets, setting := p.vipSubnets()
	if len(subnets) == 0 {
		return
	}
	routers, err := c.routersOn(ctx, subnets)
	if err != nil {
		r.ReadFailed(err)
		return
	}

	for _, router := range routers {
		if has(external, router.Gateway.NetworkID) {
			r.Summary += ", through router " + cmp.Or(router.Name, router.ID)
			return
		}
	}
	subnet := subnets[0]
	if len(routers) > 0 {
		r.Fail(p.explainWrongGateway(subnet, routers[0], external[0]))
		return
	}

	hidden, err := c.Client.MayHaveHiddenRouter(ctx, subnet.id)
	switch {
	case err != nil:
		r.ReadFailed(err)
	case hidden:
		r.Summary += fmt.Sprintf("; the router of subnet %s is not visible to the project", subnet)
	default:
		r.Fail(Finding{
			Problem: fmt.Sprintf("no router joins subnet %s to the external network, so it can have no floating IP", subnet),
			Setting: setting,
			Fix: "attach it to a router that has that gateway (openstack router add subnet), name another subnet, " +
				"or set [LoadBalancer] internal-lb = true",
		})
	}
}

// routersOn returns the visible routers that have a port on one of the subnets.
func (c *Cloud) routersOn(ctx context.Context, subnets []resource) ([]openstack.Router, error) {
	routers, err := c.routers()
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, router := range routers {
		ids = append(ids, router.ID)
	}
	ports, err := c.Client.PortsOfDevices(ctx, ids...)
	if err != nil {
		return nil, err
	}

	attached := map[string]bool{}
	for _, port := range ports {
		if slices.ContainsFunc(port.FixedIPs, func(f openstack.FixedIP) bool { return has(subnets, f.SubnetID) }) {
			attached[port.DeviceID] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(routers), func(r openstack.Router) bool { return !attached[r.ID] }), nil
}

func (p placement) explainWrongGateway(subnet resource, router openstack.Router, wanted resource) Finding {
	gatewayID := router.Gateway.NetworkID
	if gatewayID == "" {
		command := fmt.Sprintf("openstack router set --external-gateway %s %s", wanted.id, router.ID)
		return Finding{
			Problem: fmt.Sprintf("router %s of subnet %s has no gateway, so the subnet can have no floating IP",
				Choice(router.ID, router.Name), subnet),
			Fix: "give it one (" + command + "), or set [LoadBalancer] internal-lb = true",
		}
	}

	actual, s := Choice(gatewayID, p.network(gatewayID).Name), p.setting("floating-network-id")
	return Finding{
		Problem: fmt.Sprintf("subnet %s is routed to the external network %s, and not to %s", subnet, actual, wanted),
		Setting: s,
		Fix:     "set " + s.Name + " to " + gatewayID,
	}
}
