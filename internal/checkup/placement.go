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
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
)

// modelOf is what the controller makes of a plain Service of a class, or of none.
func modelOf(settings *config.Config, class string) *model.LoadBalancer {
	return lbservice.Read(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{lbservice.ClassAnnotation: class}},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}, settings).Model
}

// placement is where the load balancers of one class go, and what the project has.
type placement struct {
	want     *model.LoadBalancer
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
		placements, err := c.placements()
		if err != nil {
			r.ReadFailed(err)
			return
		}

		for _, p := range placements {
			var one Result
			check(ctx, &one, p)
			r.merge(one)
		}
	}
}

// placements returns that of [LoadBalancer], and then that of each class.
func (c *Cloud) placements() ([]placement, error) {
	subnets, err := c.subnets()
	if err != nil {
		return nil, err
	}
	networks, err := c.networks()
	if err != nil {
		return nil, err
	}

	var all []placement
	for _, class := range append([]string{""}, slices.Sorted(maps.Keys(c.Config.Classes))...) {
		all = append(all, placement{
			want: modelOf(c.Config, class), settings: c.Config, class: class, networks: networks, subnets: subnets,
		})
	}
	return all, nil
}

// merge adds the findings of another result that are new, and keeps the first summary.
func (r *Result) merge(other Result) {
	r.Summary = cmp.Or(r.Summary, other.Summary)
	for _, f := range other.Findings {
		if !slices.ContainsFunc(r.Findings, func(known Finding) bool { return reflect.DeepEqual(f, known) }) {
			r.Add(f.Status, f)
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

func (p placement) subnetsWhere(keep func(openstack.Subnet) bool) []resource {
	var kept []resource
	for _, subnet := range p.subnets {
		if keep(subnet) {
			kept = append(kept, resource{id: subnet.ID, name: subnet.Name})
		}
	}
	return kept
}

func (p placement) subnetsOn(networkID string) []resource {
	return p.subnetsWhere(func(subnet openstack.Subnet) bool { return subnet.NetworkID == networkID })
}

func (p placement) networksWhere(keep func(openstack.Network) bool) []resource {
	var kept []resource
	for _, network := range p.networks {
		if keep(network) {
			kept = append(kept, resource{id: network.ID, name: network.Name})
		}
	}
	return kept
}

func (c *Cloud) checkSubnets(_ context.Context, r *Result, p placement) {
	r.Passf(noneNamed + ", so the Nodes' subnet is used")
	p.checkSubnetID(r, p.setting("member-subnet-id"))
	p.checkSubnetID(r, p.setting("subnet-id"))
	p.checkNetworkID(r, p.setting("network-id"))
}

func (p placement) checkSubnetID(r *Result, s *Setting) {
	subnet, network := subnetByID(p.subnets, s.Value), p.network(s.Value)
	switch {
	case s.Value == "":
	case subnet.ID != "":
		r.Passf("subnet %s, %s", Choice(subnet.ID, subnet.Name), subnet.CIDR)
	case network.ID != "":
		problem := fmt.Sprintf("%s is the network %q, and not a subnet", s.Value, network.Name)
		r.Fail(notAmong(s, problem, p.subnetsOn(network.ID)))
	default:
		all := p.subnetsWhere(func(openstack.Subnet) bool { return true })
		r.Fail(notAmong(s, fmt.Sprintf("the project sees no subnet %q", s.Value), all))
	}
}

func (p placement) checkNetworkID(r *Result, s *Setting) {
	network, subnet := p.network(s.Value), subnetByID(p.subnets, p.want.Placement.SubnetID)
	onNetwork := p.subnetsOn(s.Value)
	switch {
	case s.Value == "":
	case network.ID == "":
		all := p.networksWhere(func(openstack.Network) bool { return true })
		r.Fail(notAmong(s, fmt.Sprintf("the project sees no network %q", s.Value), all))
	case len(onNetwork) == 0:
		r.Fail(Finding{
			Problem: "the project sees no subnet on network " + Choice(network.ID, network.Name),
			Setting: s,
			Fix:     "name the network of the Nodes; the external network belongs in floating-network-id",
		})
	case subnet.ID == "":
		r.Passf("network %s", Choice(network.ID, network.Name))
	case subnet.NetworkID != network.ID:
		problem := fmt.Sprintf("subnet-id %s is not on network-id %s", subnet.ID, network.ID)
		f := notAmong(p.setting("subnet-id"), problem, onNetwork)
		f.Fix = "name a subnet of that network, or only one of the two"
		r.Fail(f)
	}
}
