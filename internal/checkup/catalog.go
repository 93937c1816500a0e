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
)

const idEndpoints = "catalog.endpoints"

func (c *Cloud) catalogChecks(services []openstack.Service) []Check {
	checks := []Check{
		{ID: idRegion, Needs: []string{idProject}, Run: c.checkRegion},
		{ID: idEndpoints, Needs: []string{idRegion}, Run: func(_ context.Context, r *Result) { c.checkEndpoints(r, services) }},
	}
	for _, service := range services {
		checks = append(checks, Check{ID: ServiceID(service), Needs: []string{idRegion}, Run: func(ctx context.Context, r *Result) {
			c.checkService(ctx, r, service)
		}})
	}
	return checks
}

// checkRegion goes on with the region that must have been meant, so that one run shows the faults behind a wrong one.
func (c *Cloud) checkRegion(ctx context.Context, r *Result) {
	if c.loginErr == nil {
		login := c.Client.Login()
		r.Passf("%s", cmp.Or(c.Config.Global.Region, strings.Join(login.Catalog.Regions(), ", "), "the catalog names no region"))
		for _, warning := range login.Warnings {
			f := c.explain(errors.New(warning))
			if f.Setting != nil && f.Setting.Name == "[Global] region" {
				f.Fix, f.Choices = "set [Global] region to that of the cluster's servers", login.Catalog.Regions()
			} else {
				f.Fix = "end [Global] auth-url in /v3"
			}
			if !c.started { // the client has logged it
				r.Warn(f)
			}
		}
		return
	}
	f := c.explain(c.loginErr)
	wrong, ok := errors.AsType[*openstack.RegionError](c.loginErr)
	if ok {
		f.Choices = wrong.Offered
	}
	r.Fail(f)
	if !ok || c.started {
		return
	}
	if meant, certain := wrong.Meant(); certain {
		corrected := *c.Config
		corrected.Global.Region = meant
		if client, err := openstack.Connect(ctx, &corrected, c.options); err == nil {
			c.Client, c.Region, r.obstacle = client, meant, ""
			r.Detailf("the checks below assume the region %q", meant)
		}
	}
}

func (c *Cloud) endpoints(service openstack.Service) ([]openstack.Endpoint, error) {
	return c.Client.Endpoints(service)
}

func (c *Cloud) checkEndpoints(r *Result, services []openstack.Service) {
	r.Passf("interface %s", c.Config.Global.EndpointType)
	for _, service := range services {
		endpoints, err := c.endpoints(service)
		switch {
		case errors.Is(err, openstack.ErrNoService):
		case err != nil:
			r.Add(c.weightOf(service), c.explain(err))
		case service == openstack.Cinder: // its older types are expected to differ
		case slices.ContainsFunc(endpoints, func(e openstack.Endpoint) bool { return e.Region == endpoints[0].Region && e.URL != endpoints[0].URL }):
			r.Warn(Finding{
				Problem: fmt.Sprintf("the catalog has several URLs for the %s service, and the first, %s, is used", service, endpoints[0].URL),
				Fix:     "ask the cloud's operator to remove the stale ones",
			})
		}
	}
}

// weightOf says how bad it is that an offered service does not work.
func (c *Cloud) weightOf(service openstack.Service) Status {
	lb := c.Config.LoadBalancer
	if service == openstack.Barbican && !c.needs(service) || service == openstack.Octavia && !lb.Enabled {
		return Warning
	}
	return Failed
}

// needs reports whether the settings ask for what cannot work without a service.
func (c *Cloud) needs(service openstack.Service) bool {
	lb, defaults := c.Config.LoadBalancer, config.Defaults().LoadBalancer
	loadBalancers := lb.Enabled && (lb.LoadBalancerClass != defaults.LoadBalancerClass || len(c.Config.Classes) > 0)
	return map[openstack.Service]bool{
		openstack.Nova:     true,
		openstack.Neutron:  loadBalancers || c.Config.Route.RouterID != "",
		openstack.Octavia:  loadBalancers,
		openstack.Barbican: lb.Enabled && lb.DefaultTLSContainerRef != "" && lb.ContainerStore == "barbican",
		openstack.Cinder:   c.started, // only the volume driver asks
	}[service]
}

func (c *Cloud) checkService(ctx context.Context, r *Result, service openstack.Service) {
	if service == openstack.Octavia && !c.Config.LoadBalancer.Enabled {
		r.Skip("[LoadBalancer] enabled is false")
		return
	}
	if _, err := c.endpoints(service); err != nil && !errors.Is(err, openstack.ErrNoService) {
		r.Skip("needs " + idEndpoints)
		r.obstacle = idEndpoints
		return
	}
	address, err := c.Client.Endpoint(ctx, service)
	if errors.Is(err, openstack.ErrNoService) {
		c.notOffered(r, service, err)
		return
	}
	var version openstack.Version
	if err == nil {
		err = c.reach(ctx, service)
	}
	if service == openstack.Barbican && openstack.Is(err, openstack.Denied) {
		err = nil // the controller lists nothing there, and may have been let in to one certificate
	}
	// Only now, since a silent service would hold up the discovery of the others. A program judges only Octavia's.
	if err == nil && (!c.started || service == openstack.Octavia) {
		version, err = c.Client.Version(ctx, service)
	}
	if err != nil {
		r.Add(c.weightOf(service), c.unusable(service, address, err))
		r.obstacle = r.ID
		return
	}
	c.versions.Store(service, version)
	r.Passf("version %s at %s", version, address)
}

// reach spares a program the small read of Neutron where its other checks list the networks anyway.
func (c *Cloud) reach(ctx context.Context, service openstack.Service) error {
	if c.started && service == openstack.Neutron && c.Config.LoadBalancer.Enabled {
		_, err := c.networks()
		return err
	}
	return c.Client.Reach(ctx, service)
}

func (c *Cloud) notOffered(r *Result, service openstack.Service, err error) {
	loss := map[openstack.Service][2]string{
		openstack.Nova:     {"Nodes cannot be initialised, nor volumes attached", "check [Global] region and auth-url"},
		openstack.Neutron:  {"there are no routes and no load balancers", "check [Global] region, or remove [Route] router-id and set [LoadBalancer] enabled = false"},
		openstack.Octavia:  {"Services of type LoadBalancer stay pending", "set [LoadBalancer] enabled = false, or ask the cloud's operator for Octavia"},
		openstack.Barbican: {"load balancers cannot terminate TLS", "remove [LoadBalancer] default-tls-container-ref, or set container-store = external"},
		openstack.Cinder:   {"there are no volumes", "leave out the volume driver, or ask the cloud's operator for Cinder"},
	}[service]
	f := c.explain(err)
	f.Problem, f.Fix = f.Problem+", so "+loss[0], loss[1]
	switch {
	case c.needs(service):
		r.Fail(f)
	case service == openstack.Barbican:
		r.Skip(f.Problem)
	default:
		r.Warn(f)
		r.obstacle = r.ID
	}
}

func (c *Cloud) unusable(service openstack.Service, address string, err error) Finding {
	failure, ok := errors.AsType[*openstack.Error](err)
	switch {
	case !ok:
	case failure.Kind == openstack.Denied:
		role := "member"
		if service == openstack.Octavia {
			role = "load-balancer_member"
		}
		return withFix(err, "ask the cloud's operator for the role "+role+" in the project; an application credential must then be created again")
	case failure.Status == 0 && address != "":
		key := openstack.EndpointKey(c.Config.Global, service)
		w := c.wayTo(address, c.global(key), "choose another [Global] "+key)
		f, isTLS := c.untrusted(w, err)
		if !isTLS {
			f = w.unreached(err)
		}
		return f
	}
	return c.explain(err)
}
