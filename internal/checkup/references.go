package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/route"
)

const noneNamed = "none is named"

// referenceChecks look for the resources that the settings name.
func (c *Cloud) referenceChecks() []Check {
	neutron, octavia := []string{ServiceID(openstack.Neutron)}, []string{ServiceID(openstack.Octavia)}
	barbican := []string{ServiceID(openstack.Barbican)}
	return []Check{
		{ID: "references.networks", Needs: neutron, Run: c.checkNetworkNames},
		{ID: "references.router", Needs: neutron, Run: c.checkRouter},
		{ID: "references.subnets", Needs: neutron, Run: c.forEachPlacement(c.checkSubnets)},
		{ID: "references.floating-ips", Needs: neutron, Run: c.forEachPlacement(c.checkFloating)},
		{ID: "references.octavia", Needs: octavia, Run: c.checkOctavia},
		{ID: "references.certificate", Needs: []string{idRegion}, After: barbican, Run: c.checkCertificate},
	}
}

// resource is something that a setting can refer to. id is the value that the setting takes.
type resource struct{ id, name string }

func (r resource) String() string { return Choice(r.id, r.name) }

func has(offered []resource, id string) bool {
	return slices.ContainsFunc(offered, func(r resource) bool { return r.id == id })
}

func choicesOf(offered []resource) []string {
	var choices []string
	for _, r := range offered {
		choices = append(choices, r.String())
	}
	return choices
}

// notAmong is the finding for a setting that names none of what is offered. Its fix names the one that was likely
// meant.
func notAmong(s *Setting, problem string, offered []resource) Finding {
	value := strings.Trim(s.Value, `"'‘’“”„`+" \u00a0\u200b")
	var ids, withThatName []string
	for _, r := range offered {
		ids = append(ids, r.id)
		if value != "" && r.name == value {
			withThatName = append(withThatName, r.id)
		}
	}

	f := Finding{Problem: problem, Setting: s, Choices: choicesOf(offered)}
	slices.Sort(f.Choices)
	switch nearest := config.Nearest(value, ids); {
	case len(offered) == 0:
		f.Fix = "remove " + s.Name + ", since the project has none to choose from, or ask the cloud's operator for one"
	case len(withThatName) == 1:
		f.Fix = fmt.Sprintf("set %s to %s: it takes an ID, and %q is a name", s.Name, withThatName[0], value)
	case nearest != "":
		f.Fix = fmt.Sprintf("set %s to %s", s.Name, nearest)
	default:
		f.Fix = "set " + s.Name + " to one of the choices"
	}
	return f
}

func (c *Cloud) checkNetworkNames(_ context.Context, r *Result) {
	public, internal := c.Config.Networking.PublicNetworkNames, c.Config.Networking.InternalNetworkNames
	if len(public)+len(internal) == 0 {
		r.Passf(noneNamed)
		return
	}
	networks, err := c.networks()
	if err != nil {
		r.ReadFailed(err)
		return
	}

	r.Passf("the networks in [Networking] exist")
	report := func(key, addressType string, names []string) {
		for i, name := range names {
			if slices.ContainsFunc(networks, func(n openstack.Network) bool { return n.Name != "" && n.Name == name }) {
				continue
			}
			s := SettingOf(c.Config, "[Networking] "+key)
			s.Value = name
			if i < len(names)-1 {
				s.Line = 0 // only the line of the last name is known
			}
			r.Fail(explainUnknownNetwork(s, addressType, networks))
		}
	}
	report("public-network-name", "ExternalIP", public)
	report("internal-network-name", "InternalIP", internal)
}

func explainUnknownNetwork(s *Setting, addressType string, networks []openstack.Network) Finding {
	var offered []resource
	for _, network := range networks {
		if network.Name != "" {
			offered = append(offered, resource{id: network.Name})
		}
	}

	problem := fmt.Sprintf("the project sees no network named %q, so it gives Nodes no %s", s.Value, addressType)
	f := notAmong(s, problem, offered)
	if i := slices.IndexFunc(networks, func(n openstack.Network) bool { return n.ID == s.Value }); i >= 0 {
		f.Fix = fmt.Sprintf("set %s to %q: it takes a name, and not an ID", s.Name, networks[i].Name)
	}
	return f
}

func (c *Cloud) checkRouter(ctx context.Context, r *Result) {
	id, s := c.Config.Route.RouterID, SettingOf(c.Config, "[Route] router-id")
	if id == "" {
		r.Passf(noneNamed + ", so no routes are managed")
		return
	}

	router, err := route.ReadRouter(ctx, c.Client, id)
	switch {
	case err == nil:
		r.Passf("router %s", Choice(router.ID, router.Name))
		c.checkRouterSubnets(ctx, r, s, router)
	case openstack.Is(err, openstack.NotFound):
		c.reportUnknownRouter(r, s)
	case errors.As(err, new(*openstack.Error)):
		r.ReadFailed(err)
	default: // the router was read, and cannot take routes
		r.Fail(c.explain(err))
	}
}

func (c *Cloud) reportUnknownRouter(r *Result, s *Setting) {
	routers, err := c.routers()
	if err != nil {
		r.ReadFailed(err)
		return
	}

	var offered []resource
	for _, router := range routers {
		offered = append(offered, resource{id: router.ID, name: router.Name})
	}
	r.Fail(notAmong(s, fmt.Sprintf("the project sees no router %q", c.Config.Route.RouterID), offered))
}

// checkRouterSubnets checks that the router is on the Nodes' subnet, as far as the settings tell which that is.
func (c *Cloud) checkRouterSubnets(ctx context.Context, r *Result, s *Setting, router openstack.Router) {
	const fix = "name the router of the Nodes' subnet, or attach that (openstack router add subnet)"
	ports, err := c.Client.PortsOfDevices(ctx, router.ID)
	if err != nil {
		r.ReadFailed(err)
		return
	}

	name := Choice(router.ID, router.Name)
	nodeSubnetID := cmp.Or(c.Config.LoadBalancer.MemberSubnetID, c.Config.LoadBalancer.SubnetID)
	subnets, _ := c.subnets() // references.subnets reports a failure
	switch {
	case len(ports) == 0:
		r.Fail(Finding{
			Problem: fmt.Sprintf("router %s is on no subnet, so no Node can be the next hop of a route", name),
			Setting: s,
			Fix:     fix,
		})
	case subnetByID(subnets, nodeSubnetID).ID != "" && !onSubnet(ports, nodeSubnetID):
		r.Warn(Finding{
			Problem: fmt.Sprintf("router %s is not on subnet %s, where load balancers expect the Nodes", name, nodeSubnetID),
			Setting: s,
			Fix:     fix,
		})
	}
}

func onSubnet(ports []openstack.Port, subnetID string) bool {
	return slices.ContainsFunc(ports, func(p openstack.Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(f openstack.FixedIP) bool { return f.SubnetID == subnetID })
	})
}
