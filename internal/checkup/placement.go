package checkup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/config"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// specOf is what the controller makes of a plain Service of a class, or of none.
func specOf(settings *config.Config, class string) *spec.Spec {
	return spec.Build(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{spec.Prefix + "class": class}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, "", settings)
}

// placement is where the load balancers of one class go, and what the project has.
type placement struct {
	*spec.Spec
	settings *config.Config
	class    string
	networks []openstack.Network
	subnets  []openstack.Subnet
}

// setting returns the line from which the class gets a key.
func (p placement) setting(key string) *Setting {
	if own := SettingOf(p.settings, fmt.Sprintf("[LoadBalancerClass %q] %s", p.class, key)); own.Value != "" {
		return own
	}
	return SettingOf(p.settings, "[LoadBalancer] "+key)
}

// forEachPlacement runs a check for [LoadBalancer] and for each class. What they share is reported once.
func (c *Cloud) forEachPlacement(check func(context.Context, *Result, placement)) func(context.Context, *Result) {
	return func(ctx context.Context, r *Result) {
		if !c.Config.LoadBalancer.Enabled {
			r.Skip("[LoadBalancer] enabled is false")
			return
		}
		subnets, err := c.subnets()
		if r.Unread(err) {
			return
		}
		networks, err := c.networks()
		if r.Unread(err) {
			return
		}
		for _, class := range append([]string{""}, slices.Sorted(maps.Keys(c.Config.Classes))...) {
			var one Result
			check(ctx, &one, placement{specOf(c.Config, class), c.Config, class, networks, subnets})
			r.Summary = cmp.Or(r.Summary, one.Summary)
			for _, f := range one.Findings {
				if !slices.ContainsFunc(r.Findings, func(other Finding) bool { return reflect.DeepEqual(f, other) }) {
					r.Add(f.Status, f)
				}
			}
		}
	}
}

func subnetByID(subnets []openstack.Subnet, id string) openstack.Subnet {
	if i := slices.IndexFunc(subnets, func(s openstack.Subnet) bool { return s.ID == id }); i >= 0 {
		return subnets[i]
	}
	return openstack.Subnet{}
}

func (p placement) network(id string) openstack.Network {
	if i := slices.IndexFunc(p.networks, func(n openstack.Network) bool { return n.ID == id }); i >= 0 {
		return p.networks[i]
	}
	return openstack.Network{}
}

func (p placement) subnetsWhere(keep func(openstack.Subnet) bool) []named {
	return namesOf(p.subnets, func(s openstack.Subnet) (named, bool) { return named{s.ID, s.Name}, keep(s) })
}

func (c *Cloud) checkSubnets(_ context.Context, r *Result, p placement) {
	r.Passf(noneNamed + ", so the Nodes' subnet is used")
	all := p.subnetsWhere(func(openstack.Subnet) bool { return true })
	for _, key := range []string{"member-subnet-id", "subnet-id"} {
		s := p.setting(key)
		subnet := subnetByID(p.subnets, s.Value)
		switch {
		case s.Value == "":
		case subnet.ID != "":
			r.Passf("subnet %s, %s", Choice(subnet.ID, subnet.Name), subnet.CIDR)
		case p.network(s.Value).ID != "":
			r.Fail(unknown(s, fmt.Sprintf("%s is the network %q, and not a subnet", s.Value, p.network(s.Value).Name),
				p.subnetsWhere(func(subnet openstack.Subnet) bool { return subnet.NetworkID == s.Value })))
		default:
			r.Fail(unknown(s, fmt.Sprintf("the project sees no subnet %q", s.Value), all))
		}
	}
	s, subnet := p.setting("network-id"), subnetByID(p.subnets, p.Placement.SubnetID)
	onIt := p.subnetsWhere(func(subnet openstack.Subnet) bool { return subnet.NetworkID == s.Value })
	switch network := p.network(s.Value); {
	case s.Value == "":
	case network.ID == "":
		r.Fail(unknown(s, fmt.Sprintf("the project sees no network %q", s.Value),
			namesOf(p.networks, func(n openstack.Network) (named, bool) { return named{n.ID, n.Name}, true })))
	case len(onIt) == 0:
		r.Fail(Finding{
			Problem: fmt.Sprintf("the project sees no subnet on network %s", Choice(network.ID, network.Name)), Setting: s,
			Fix: "name the network of the Nodes; the external network belongs in floating-network-id",
		})
	case subnet.ID != "" && subnet.NetworkID != network.ID:
		f := unknown(p.setting("subnet-id"), fmt.Sprintf("subnet-id %s is not on network-id %s", subnet.ID, network.ID), onIt)
		f.Fix = "name a subnet of that network, or only one of the two"
		r.Fail(f)
	case subnet.ID == "":
		r.Passf("network %s", Choice(network.ID, network.Name))
	}
}

func (c *Cloud) checkFloating(ctx context.Context, r *Result, p placement) {
	s := p.setting("floating-network-id")
	external := namesOf(p.networks, func(n openstack.Network) (named, bool) { return named{n.ID, n.Name}, n.External })
	network := p.network(s.Value)
	switch {
	case p.Internal:
		r.Passf("none is needed, since internal-lb is true")
		return
	case s.Value == "" && len(external) == 0:
		r.Warn(Finding{
			Problem: "the project sees no external network, so load balancers get no floating IP", Setting: c.loadBalancerSetting("internal-lb"),
			Fix: "set [LoadBalancer] internal-lb = true if that is meant, or ask the cloud's operator for one",
		})
		return
	case s.Value != "" && network.ID == "":
		r.Fail(unknown(s, fmt.Sprintf("the project sees no network %q", s.Value), external))
		return
	case s.Value != "" && !network.External:
		r.Fail(unknown(s, fmt.Sprintf("network %s is not an external network", Choice(network.ID, network.Name)), external))
		return
	case s.Value != "":
		external = []named{{network.ID, network.Name}}
	}
	r.Passf("from one of %s", Count(len(external), "external network"))
	if len(external) == 1 {
		r.Passf("from network %s", Choice(external[0].id, external[0].name))
	}
	p.checkFloatingSubnet(r, external)
	c.checkRouted(ctx, r, p, external)
}

func (p placement) checkFloatingSubnet(r *Result, external []named) {
	var offered []named
	for _, n := range external {
		for _, id := range p.network(n.id).SubnetIDs { // a hidden subnet has no name, and may well be IPv4
			if subnet := subnetByID(p.subnets, id); !subnet.CIDR.Addr().Is6() {
				offered = append(offered, named{id, subnet.Name})
			}
		}
	}
	if id := p.Floating.SubnetID; id != "" {
		// Some clouds leave hidden subnets out of the network too, and then nothing is known.
		if !has(offered, id) && (len(offered) > 0 || subnetByID(p.subnets, id).ID != "") {
			r.Fail(unknown(p.setting("floating-subnet-id"), fmt.Sprintf("%q is not an IPv4 subnet of the external network", id), offered))
		}
		return
	}
	s := p.setting("floating-subnet")
	if _, err := spec.NewSubnetFilter(s.Value, ""); err != nil {
		r.Fail(Finding{Problem: err.Error(), Setting: s, Fix: "correct the pattern"})
		return
	}
	visible := slices.DeleteFunc(slices.Clone(p.subnets), func(subnet openstack.Subnet) bool { return !has(offered, subnet.ID) })
	if !p.Floating.Subnets.InUse() || slices.ContainsFunc(visible, func(s openstack.Subnet) bool { return p.Floating.Subnets.Matches(s.Name, s.Tags) }) {
		return
	}
	if s.Value == "" {
		s = p.setting("floating-subnet-tags")
	}
	f := Finding{
		Problem: fmt.Sprintf("no subnet of the external network matches %s", p.Floating.Subnets), Setting: s,
		Fix: "correct it, or use floating-subnet-id, which also works where the cloud hides its external subnets",
	}
	for _, n := range offered {
		f.Choices = append(f.Choices, Choice(n.id, n.name))
	}
	r.Fail(f)
}

// checkRouted looks for the router without which Neutron gives the load balancer's address no floating IP.
func (c *Cloud) checkRouted(ctx context.Context, r *Result, p placement, external []named) {
	s := p.setting("subnet-id")
	vips := p.subnetsWhere(func(subnet openstack.Subnet) bool { return subnet.ID == s.Value && subnet.CIDR.Addr().Is4() })
	if s.Value == "" {
		s = p.setting("network-id")
		vips = p.subnetsWhere(func(subnet openstack.Subnet) bool { return subnet.NetworkID == s.Value && subnet.CIDR.Addr().Is4() })
	}
	if len(vips) == 0 {
		return
	}
	routers, err := c.routers()
	if r.Unread(err) {
		return
	}
	var ids []string
	for _, router := range routers {
		ids = append(ids, router.ID)
	}
	ports, err := c.Client.PortsOfDevices(ctx, ids...)
	if r.Unread(err) {
		return
	}
	subnet, on := Choice(vips[0].id, vips[0].name), []openstack.Router(nil)
	for _, router := range routers {
		own := slices.DeleteFunc(slices.Clone(ports), func(p openstack.Port) bool { return p.DeviceID != router.ID })
		if !slices.ContainsFunc(vips, func(vip named) bool { return onSubnet(own, vip.id) }) {
			continue
		}
		if on = append(on, router); has(external, router.Gateway.NetworkID) {
			r.Summary += ", through router " + cmp.Or(router.Name, router.ID)
			return
		}
	}
	if len(on) > 0 {
		r.Fail(p.wrongGateway(subnet, on[0], external[0]))
		return
	}
	f := Finding{
		Problem: fmt.Sprintf("no router joins subnet %s to the external network, so it can have no floating IP", subnet), Setting: s,
		Fix: "attach it to a router that has that gateway (openstack router add subnet), name another subnet, or set [LoadBalancer] internal-lb = true",
	}
	switch hidden, err := c.Client.MayHaveHiddenRouter(ctx, vips[0].id); {
	case r.Unread(err):
	case hidden:
		r.Summary += "; the router of subnet " + subnet + " is not visible to the project"
	default:
		r.Fail(f)
	}
}

func (p placement) wrongGateway(subnet string, router openstack.Router, wanted named) Finding {
	fix := fmt.Sprintf("openstack router set --external-gateway %s %s", wanted.id, router.ID)
	if router.Gateway.NetworkID == "" {
		return Finding{
			Problem: fmt.Sprintf("router %s of subnet %s has no gateway, so the subnet can have no floating IP", Choice(router.ID, router.Name), subnet),
			Fix:     "give it one (" + fix + "), or set [LoadBalancer] internal-lb = true",
		}
	}
	actual, s := p.network(router.Gateway.NetworkID), p.setting("floating-network-id")
	return Finding{
		Problem: fmt.Sprintf("subnet %s is routed to the external network %s, and not to %s", subnet, Choice(router.Gateway.NetworkID, actual.Name), Choice(wanted.id, wanted.name)),
		Setting: s, Fix: "set " + s.Name + " to " + router.Gateway.NetworkID,
	}
}
