package checkup

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"cleat/internal/config"
	"cleat/internal/openstack"
)

func (c *Cloud) loadBalancerSetting(key string) *Setting {
	return SettingOf(c.Config, "[LoadBalancer] "+key)
}

func (c *Cloud) checkOctavia(ctx context.Context, r *Result) {
	settings, can := c.Config.LoadBalancer, c.capabilities()
	provider := octaviaReference{
		key: "lb-provider", noun: "provider", value: c.provider(), supported: true,
		list: func(context.Context) ([]openstack.Offer, error) { return c.providers() },
	}
	flavor := octaviaReference{
		key: "flavor-id", noun: "flavor", value: settings.FlavorID, supported: can.Flavors,
		list: c.Client.LoadBalancerFlavors,
	}
	zone := octaviaReference{
		key: "availability-zone", noun: "availability zone", value: settings.AvailabilityZone, supported: can.Zones,
		list: c.Client.LoadBalancerZones,
	}

	c.checkOctaviaReference(ctx, r, provider)
	seen := []string{"provider " + cmp.Or(provider.value, "chosen by Octavia")}
	for _, ref := range []octaviaReference{flavor, zone} {
		found := c.checkOctaviaReference(ctx, r, ref)
		if found {
			seen = append(seen, ref.noun+" "+ref.value)
		}
	}
	r.Passf("%s", strings.Join(seen, ", "))

	c.checkLoadBalancerValues(r)
}

// octaviaReference is a setting of [LoadBalancer] that names something which Octavia lists.
type octaviaReference struct {
	key, noun, value string
	// supported is false if this version of Octavia, or the provider, has no such things.
	supported bool
	list      func(context.Context) ([]openstack.Offer, error)
}

func (c *Cloud) checkOctaviaReference(ctx context.Context, r *Result, ref octaviaReference) (found bool) {
	if ref.value == "" {
		return false
	}
	s := c.loadBalancerSetting(ref.key)
	if !ref.supported {
		r.Warn(Finding{
			Problem: fmt.Sprintf("the %s %q is not used: this Octavia and provider have none", ref.noun, ref.value),
			Setting: s,
			Fix:     "remove " + s.Name,
		})
		return false
	}

	offers, err := ref.list(ctx)
	if err != nil {
		r.ReadFailed(err)
		return false
	}
	var offered []resource
	for _, offer := range offers {
		if offer.ID == "" { // a provider or zone is referred to by its name
			offered = append(offered, resource{id: offer.Name})
		} else {
			offered = append(offered, resource{id: offer.ID, name: offer.Name})
		}
	}

	found = has(offered, ref.value)
	if !found {
		r.Fail(notAmong(s, fmt.Sprintf("Octavia has no enabled %s %q", ref.noun, ref.value), offered))
	}
	return found
}

// checkLoadBalancerValues covers the values that are read only when a Service needs them.
func (c *Cloud) checkLoadBalancerValues(r *Result) {
	c.checkMethod(r)
	c.checkMonitor(r)
	c.checkNodeSelector(r)

	if c.Config.LoadBalancer.DefaultTLSContainerRef != "" && !c.capabilities().Layer7 {
		r.Fail(Finding{
			Problem: "the ovn provider cannot terminate TLS",
			Setting: c.loadBalancerSetting("default-tls-container-ref"),
			Fix:     "remove that setting, or choose another [LoadBalancer] lb-provider",
		})
	}
}

// checkNodeSelector has the controller's code read the selector among default settings, so that no other can be at
// fault.
func (c *Cloud) checkNodeSelector(r *Result) {
	only := *config.Defaults()
	only.LoadBalancer.NodeSelector = c.Config.LoadBalancer.NodeSelector
	for _, err := range modelOf(&only, "").Problems {
		f := withFix(err, "write it as KEY or KEY=VALUE, with commas between several")
		f.Setting = c.loadBalancerSetting("node-selector")
		r.Fail(f)
	}
}

func (c *Cloud) checkMethod(r *Result) {
	method, provider := c.Config.LoadBalancer.Method, c.provider()
	owner := "the " + provider + " provider"
	var methods []resource
	switch provider {
	case "amphora", "amphorav2", "octavia":
		methods = []resource{{id: "ROUND_ROBIN"}, {id: "LEAST_CONNECTIONS"}, {id: "SOURCE_IP"}}
	case "ovn":
		if method == "ROUND_ROBIN" { // the controller takes SOURCE_IP_PORT in its place
			return
		}
		methods = []resource{{id: "SOURCE_IP"}, {id: "SOURCE_IP_PORT"}}
	default:
		owner = "Octavia"
		methods = []resource{{id: "ROUND_ROBIN"}, {id: "LEAST_CONNECTIONS"}, {id: "SOURCE_IP"}, {id: "SOURCE_IP_PORT"}}
	}

	if method != "" && !has(methods, method) {
		r.Fail(notAmong(c.loadBalancerSetting("lb-method"), fmt.Sprintf("%s has no algorithm %q", owner, method), methods))
	}
}

// checkMonitor only warns without create-monitor, since only some Services then get one.
func (c *Cloud) checkMonitor(r *Result) {
	const maxRetries = 10
	settings, severity := c.Config.LoadBalancer, Warning
	if settings.CreateMonitor {
		severity = Failed
	}

	checkRetries := func(key string, retries int) {
		if retries >= 1 && retries <= maxRetries {
			return
		}
		s := c.loadBalancerSetting(key)
		r.Add(severity, Finding{
			Problem: fmt.Sprintf("Octavia refuses a health monitor whose %s is %d", key, retries),
			Setting: s,
			Fix:     fmt.Sprintf("set %s to a number from 1 to %d", s.Name, maxRetries),
		})
	}
	checkRetries("monitor-max-retries", settings.MonitorMaxRetries)
	checkRetries("monitor-max-retries-down", settings.MonitorMaxRetriesDown)
}

// checkCertificate checks the default certificate of TLS listeners.
func (c *Cloud) checkCertificate(ctx context.Context, r *Result) {
	ref := c.Config.LoadBalancer.DefaultTLSContainerRef
	switch {
	case ref == "":
		r.Passf(noneNamed)
		return
	case !c.needs(openstack.Barbican):
		r.Skip("it is not in Barbican, or load balancers are off")
		return
	case !c.Works(openstack.Barbican):
		r.Skip("needs " + ServiceID(openstack.Barbican))
		return
	}

	err := c.Client.CheckCertificate(ctx, ref)
	if err == nil {
		r.Passf("Barbican has %s", ref)
		return
	}
	if timedOut(err) {
		r.ReadFailed(err)
		return
	}

	f := withFix(err, "name a Barbican container or secret of this project (openstack secret container list)")
	if openstack.Is(err, openstack.Denied) {
		f.Fix += ", or ask the cloud's operator for the role creator"
	}
	f.Problem = "default-tls-container-ref cannot be used: " + f.Problem
	f.Setting = c.loadBalancerSetting("default-tls-container-ref")
	f.Choices, _ = c.Client.Certificates(ctx) // they only add to the finding
	r.Fail(f)
}
