package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/route"
)

const noneNamed = "none is named"

func (c *Cloud) referenceChecks() []Check {
	neutron, octavia := []string{ServiceID(openstack.Neutron)}, []string{ServiceID(openstack.Octavia)}
	return []Check{
		{ID: "references.networks", Needs: neutron, Run: c.checkNetworkNames},
		{ID: "references.router", Needs: neutron, Run: c.checkRouter},
		{ID: "references.subnets", Needs: neutron, Run: c.forEachPlacement(c.checkSubnets)},
		{ID: "references.floating-ips", Needs: neutron, Run: c.forEachPlacement(c.checkFloating)},
		{ID: "references.octavia", Needs: octavia, Run: c.checkOctavia},
		{ID: "references.certificate", Needs: []string{idRegion}, After: []string{ServiceID(openstack.Barbican)}, Run: c.checkCertificate},
	}
}

// named is something that a setting can refer to.
type named struct{ id, name string }

func namesOf[T any](items []T, name func(T) (named, bool)) []named {
	var all []named
	for _, item := range items {
		if n, fits := name(item); fits {
			all = append(all, n)
		}
	}
	return all
}

func has(offered []named, id string) bool {
	return slices.ContainsFunc(offered, func(n named) bool { return n.id == id })
}

// unknown is the finding for a setting that names none of what is offered.
func unknown(s *Setting, problem string, offered []named) Finding {
	f := Finding{Problem: problem, Setting: s, Fix: "set " + s.Name + " to one of the choices"}
	if len(offered) == 0 {
		f.Fix = "remove " + s.Name + ", since the project has none to choose from, or ask the cloud's operator for one"
	}
	byName, ids := map[string][]string{}, []string{}
	for _, n := range offered {
		f.Choices, ids = append(f.Choices, Choice(n.id, n.name)), append(ids, n.id)
		byName[n.name] = append(byName[n.name], n.id)
	}
	slices.Sort(f.Choices)
	value := strings.Trim(s.Value, `"'‘’“”„`+" \u00a0\u200b")
	if meant := byName[value]; len(meant) == 1 && value != "" {
		f.Fix = fmt.Sprintf("set %s to %s: it takes an ID, and %q is a name", s.Name, meant[0], value)
	} else if near := config.Nearest(value, ids); near != "" {
		f.Fix = fmt.Sprintf("set %s to %s", s.Name, near)
	}
	return f
}

func (c *Cloud) checkNetworkNames(_ context.Context, r *Result) {
	n := c.Config.Networking
	r.Passf(noneNamed)
	for _, list := range []struct {
		key, loss string
		names     []string
	}{{"public-network-name", "ExternalIP", n.PublicNetworkNames}, {"internal-network-name", "InternalIP", n.InternalNetworkNames}} {
		for i, name := range list.names {
			networks, err := c.networks()
			if r.Unread(err) {
				return
			}
			r.Passf("the networks in [Networking] exist")
			offered := namesOf(networks, func(n openstack.Network) (named, bool) { return named{id: n.Name}, n.Name != "" })
			if has(offered, name) {
				continue
			}
			s := SettingOf(c.Config, "[Networking] "+list.key)
			if s.Value = name; i < len(list.names)-1 {
				s.Line = 0 // only that of the last one is known
			}
			f := unknown(s, fmt.Sprintf("the project sees no network named %q, so it gives Nodes no %s", name, list.loss), offered)
			if j := slices.IndexFunc(networks, func(n openstack.Network) bool { return n.ID == name }); j >= 0 {
				f.Fix = fmt.Sprintf("set %s to %q: it takes a name, and not an ID", s.Name, networks[j].Name)
			}
			r.Fail(f)
		}
	}
}

func (c *Cloud) checkRouter(ctx context.Context, r *Result) {
	id, s := c.Config.Route.RouterID, SettingOf(c.Config, "[Route] router-id")
	if id == "" {
		r.Passf(noneNamed + ", so no routes are managed")
		return
	}
	router, err := route.ReadRouter(ctx, c.Client, id)
	switch {
	case openstack.Is(err, openstack.NotFound):
		if routers, err := c.routers(); !r.Unread(err) {
			r.Fail(unknown(s, fmt.Sprintf("the project sees no router %q", id),
				namesOf(routers, func(r openstack.Router) (named, bool) { return named{r.ID, r.Name}, true })))
		}
		return
	case err != nil && !errors.As(err, new(*openstack.Error)):
		r.Fail(c.explain(err))
		return
	case r.Unread(err):
		return
	}
	r.Passf("router %s", Choice(router.ID, router.Name))
	ports, err := c.Client.PortsOfDevices(ctx, router.ID)
	if r.Unread(err) {
		return
	}
	// The members' subnet is that of the Nodes, and the only one that the settings name as such.
	nodes := cmp.Or(c.Config.LoadBalancer.MemberSubnetID, c.Config.LoadBalancer.SubnetID)
	subnets, _ := c.subnets() // references.subnets reports a failure
	switch {
	case len(ports) == 0:
		r.Fail(Finding{
			Problem: fmt.Sprintf("router %s is on no subnet, so no Node can be the next hop of a route", Choice(router.ID, router.Name)), Setting: s,
			Fix: "name the router of the Nodes' subnet, or attach that (openstack router add subnet)",
		})
	case subnetByID(subnets, nodes).ID != "" && !onSubnet(ports, nodes):
		r.Warn(Finding{
			Problem: fmt.Sprintf("router %s is not on subnet %s, where load balancers expect the Nodes", Choice(router.ID, router.Name), nodes), Setting: s,
			Fix: "name the router of the Nodes' subnet, or attach that (openstack router add subnet)",
		})
	}
}

func onSubnet(ports []openstack.Port, subnetID string) bool {
	return slices.ContainsFunc(ports, func(p openstack.Port) bool {
		return slices.ContainsFunc(p.FixedIPs, func(f openstack.FixedIP) bool { return f.SubnetID == subnetID })
	})
}

func (c *Cloud) loadBalancerSetting(key string) *Setting {
	return SettingOf(c.Config, "[LoadBalancer] "+key)
}

func (c *Cloud) checkOctavia(ctx context.Context, r *Result) {
	settings, can := c.Config.LoadBalancer, c.capabilities()
	seen := []string{"provider " + cmp.Or(c.provider(), "chosen by Octavia")}
	for _, ref := range []struct {
		key, noun, value string
		used             bool
		list             func(context.Context) ([]openstack.Offer, error)
	}{
		{"lb-provider", "provider", c.provider(), true, func(context.Context) ([]openstack.Offer, error) { return c.providers() }},
		{"flavor-id", "flavor", settings.FlavorID, can.Flavors, c.Client.LoadBalancerFlavors},
		{"availability-zone", "availability zone", settings.AvailabilityZone, can.Zones, c.Client.LoadBalancerZones},
	} {
		s := c.loadBalancerSetting(ref.key)
		if ref.value == "" {
			continue
		}
		if !ref.used {
			r.Warn(Finding{Problem: fmt.Sprintf("the %s %q is not used: this Octavia and provider have none", ref.noun, ref.value), Setting: s, Fix: "remove " + s.Name})
			continue
		}
		offers, err := ref.list(ctx)
		offered := namesOf(offers, func(o openstack.Offer) (named, bool) {
			if o.ID == "" {
				return named{id: o.Name}, true
			}
			return named{o.ID, o.Name}, true
		})
		switch {
		case r.Unread(err):
		case !has(offered, ref.value):
			r.Fail(unknown(s, fmt.Sprintf("Octavia has no enabled %s %q", ref.noun, ref.value), offered))
		case ref.key != "lb-provider":
			seen = append(seen, ref.noun+" "+ref.value)
		}
	}
	r.Passf("%s", strings.Join(seen, ", "))
	c.checkLoadBalancerValues(r)
}

// checkLoadBalancerValues covers the values that are read only when a Service needs them.
func (c *Cloud) checkLoadBalancerValues(r *Result) {
	settings := c.Config.LoadBalancer
	c.checkMethod(r)
	c.checkMonitor(r)
	only := *config.Defaults()
	only.LoadBalancer.NodeSelector = settings.NodeSelector
	for _, err := range specOf(&only, "").Problems {
		f := withFix(err, "write it as KEY or KEY=VALUE, with commas between several")
		f.Setting = c.loadBalancerSetting("node-selector")
		r.Fail(f)
	}
	if settings.DefaultTLSContainerRef != "" && !c.capabilities().Layer7 {
		r.Fail(Finding{
			Problem: "the ovn provider cannot terminate TLS", Setting: c.loadBalancerSetting("default-tls-container-ref"),
			Fix: "remove that setting, or choose another [LoadBalancer] lb-provider",
		})
	}
}

func (c *Cloud) checkMethod(r *Result) {
	settings := c.Config.LoadBalancer
	methods, owner := []named{{id: "ROUND_ROBIN"}, {id: "LEAST_CONNECTIONS"}, {id: "SOURCE_IP"}, {id: "SOURCE_IP_PORT"}}, "the "+c.provider()+" provider"
	switch c.provider() {
	case "amphora", "amphorav2", "octavia":
		methods = methods[:3]
	case "ovn":
		if settings.Method == "ROUND_ROBIN" { // the controller takes SOURCE_IP_PORT in its place
			return
		}
		methods = methods[2:]
	default:
		owner = "Octavia"
	}
	if settings.Method != "" && !has(methods, settings.Method) {
		r.Fail(unknown(c.loadBalancerSetting("lb-method"), owner+" has no algorithm "+strconv.Quote(settings.Method), methods))
	}
}

// checkMonitor only warns without create-monitor, since only some Services then get one.
func (c *Cloud) checkMonitor(r *Result) {
	const most = 10
	settings, weight := c.Config.LoadBalancer, Warning
	if settings.CreateMonitor {
		weight = Failed
	}
	judge := func(key string, retries int) {
		if s := c.loadBalancerSetting(key); retries < 1 || retries > most {
			r.Add(weight, Finding{
				Problem: fmt.Sprintf("Octavia refuses a health monitor whose %s is %d", key, retries), Setting: s,
				Fix: fmt.Sprintf("set %s to a number from 1 to %d", s.Name, most),
			})
		}
	}
	judge("monitor-max-retries", settings.MonitorMaxRetries)
	judge("monitor-max-retries-down", settings.MonitorMaxRetriesDown)
}

func (c *Cloud) checkCertificate(ctx context.Context, r *Result) {
	settings := c.Config.LoadBalancer
	switch {
	case settings.DefaultTLSContainerRef == "":
		r.Passf(noneNamed)
	case !c.needs(openstack.Barbican):
		r.Skip("it is not in Barbican, or load balancers are off")
	case !c.Works(openstack.Barbican):
		r.Skip("needs " + ServiceID(openstack.Barbican))
	default:
		err := c.Client.CheckCertificate(ctx, settings.DefaultTLSContainerRef)
		if err == nil {
			r.Passf("Barbican has %s", settings.DefaultTLSContainerRef)
			return
		}
		if timedOut(err) && r.Unread(err) {
			return
		}
		f := withFix(err, "name a Barbican container or secret of this project (openstack secret container list)")
		if openstack.Is(err, openstack.Denied) {
			f.Fix += ", or ask the cloud's operator for the role creator"
		}
		f.Problem, f.Setting = "default-tls-container-ref cannot be used: "+f.Problem, c.loadBalancerSetting("default-tls-container-ref")
		f.Choices, _ = c.Client.Certificates(ctx) // they only add to the finding
		r.Fail(f)
	}
}
