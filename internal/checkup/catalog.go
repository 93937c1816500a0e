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
	checkEndpoints := func(_ context.Context, r *Result) { c.checkEndpoints(r, services) }
	checks := []Check{
		{ID: idRegion, Needs: []string{idProject}, Run: c.checkRegion},
		{ID: idEndpoints, Needs: []string{idRegion}, Run: checkEndpoints},
	}
	for _, service := range services {
		checkService := func(ctx context.Context, r *Result) { c.checkService(ctx, r, service) }
		checks = append(checks, Check{ID: ServiceID(service), Needs: []string{idRegion}, Run: checkService})
	}
	return checks
}

func (c *Cloud) checkRegion(ctx context.Context, r *Result) {
	if c.loginErr != nil {
		c.reportRegion(ctx, r)
		return
	}

	login := c.Client.Login()
	offered := strings.Join(login.Catalog.Regions(), ", ")
	r.Passf("%s", cmp.Or(c.Config.Global.Region, offered, "the catalog names no region"))
	if c.inProgram { // its client has logged the faults
		return
	}
	for _, err := range login.Faults {
		r.Warn(c.explain(err))
	}
}

// reportRegion reports a login that failed for its catalog. If it is clear which region was meant, it logs in to that
// and lets the later checks run, so that one run shows the faults behind a wrong region too.
func (c *Cloud) reportRegion(ctx context.Context, r *Result) {
	f := c.explain(c.loginErr)
	wrong, isWrongRegion := errors.AsType[*openstack.RegionError](c.loginErr)
	if isWrongRegion {
		f.Choices = wrong.Offered
	}
	r.Fail(f)
	if !isWrongRegion || c.inProgram {
		return
	}

	meant, certain := wrong.Meant()
	if !certain {
		return
	}
	corrected := *c.Config
	corrected.Global.Region = meant
	client, err := openstack.Connect(ctx, &corrected, c.options)
	if err != nil {
		return
	}

	c.Client, c.Region = client, meant
	r.blockedBy = ""
	r.Detailf("the checks below assume the region %q", meant)
}

// lacks reports whether the cloud, or its configured region, does not offer a service.
func (c *Cloud) lacks(service openstack.Service) bool {
	_, err := c.Client.Endpoints(service)
	return errors.Is(err, openstack.ErrNoService)
}

func (c *Cloud) checkEndpoints(r *Result, services []openstack.Service) {
	r.Passf("interface %s", c.Config.Global.EndpointType)
	for _, service := range services {
		endpoints, err := c.Client.Endpoints(service)
		switch {
		case errors.Is(err, openstack.ErrNoService): // checkService reports that
		case err != nil:
			r.Add(c.severityOf(service), c.explain(err))
		case service == openstack.Cinder: // its older types are expected to differ
		case hasSeveralURLs(endpoints):
			r.Warn(Finding{
				Problem: fmt.Sprintf("the catalog has several URLs for the %s service, and the first, %s, is used",
					service, endpoints[0].URL),
				Fix: "ask the cloud's operator to remove the stale ones",
			})
		}
	}
}

// hasSeveralURLs reports whether the region of the first endpoint has another URL too.
func hasSeveralURLs(endpoints []openstack.Endpoint) bool {
	return slices.ContainsFunc(endpoints, func(e openstack.Endpoint) bool {
		return e.Region == endpoints[0].Region && e.URL != endpoints[0].URL
	})
}

// severityOf says how bad it is that an offered service does not work.
func (c *Cloud) severityOf(service openstack.Service) Status {
	unusedBarbican := service == openstack.Barbican && !c.needs(service)
	unusedOctavia := service == openstack.Octavia && !c.Config.LoadBalancer.Enabled
	if unusedBarbican || unusedOctavia {
		return Warning
	}
	return Failed
}

// needs reports whether the settings ask for what cannot work without a service.
func (c *Cloud) needs(service openstack.Service) bool {
	settings := c.Config.LoadBalancer
	placed := settings.LoadBalancerClass != config.Defaults().LoadBalancer.LoadBalancerClass || len(c.Config.Classes) > 0
	wantsLoadBalancers := settings.Enabled && placed

	switch service {
	case openstack.Nova:
		return true
	case openstack.Neutron:
		return wantsLoadBalancers || c.Config.Route.RouterID != ""
	case openstack.Octavia:
		return wantsLoadBalancers
	case openstack.Barbican:
		return settings.Enabled && settings.DefaultTLSContainerRef != "" && settings.ContainerStore == "barbican"
	default: // a program checks any other service only if it cannot work without it, as the volume driver does Cinder
		return c.inProgram
	}
}

func (c *Cloud) checkService(ctx context.Context, r *Result, service openstack.Service) {
	if service == openstack.Octavia && !c.Config.LoadBalancer.Enabled {
		r.Skip("[LoadBalancer] enabled is false")
		return
	}
	if _, err := c.Client.Endpoints(service); err != nil && !errors.Is(err, openstack.ErrNoService) {
		r.skipFor(idEndpoints)
		return
	}

	address, err := c.Client.Endpoint(ctx, service)
	if errors.Is(err, openstack.ErrNoService) {
		c.reportMissing(r, service, err)
		return
	}
	var version openstack.Version
	if err == nil {
		version, err = c.tryService(ctx, service)
	}
	if err != nil {
		r.Add(c.severityOf(service), c.explainUnusable(service, address, err))
		r.blockedBy = r.ID
		return
	}

	c.versions.Store(service, version)
	r.Passf("version %s at %s", version, address)
}

// tryService makes a small read, and then reads the service's version. In the other order, a silent service would
// hold the client's lock on version documents, and so delay the checks of all others.
func (c *Cloud) tryService(ctx context.Context, service openstack.Service) (openstack.Version, error) {
	var err error
	if c.inProgram && service == openstack.Neutron && c.Config.LoadBalancer.Enabled {
		_, err = c.networks() // the later checks need this list anyway, which saves a request
	} else {
		err = c.Client.Reach(ctx, service)
	}
	// The controller lists nothing in Barbican, and may have been given access to a single certificate.
	mayBeDenied := service == openstack.Barbican && openstack.Is(err, openstack.Denied)
	if err != nil && !mayBeDenied {
		return openstack.Version{}, err
	}

	if c.inProgram && service != openstack.Octavia { // a program's checks use no other version
		return openstack.Version{}, nil
	}
	return c.Client.Version(ctx, service)
}

// reportMissing says what is lost without a service that the cloud does not offer.
func (c *Cloud) reportMissing(r *Result, service openstack.Service, err error) {
	f := c.explain(err)
	f.Problem += ", so " + service.Info().IfMissing
	f.Fix = service.Info().FixIfMissing

	switch {
	case c.needs(service):
		r.Fail(f)
	case service == openstack.Barbican:
		r.Skip(f.Problem)
	default:
		r.Warn(f)
		r.blockedBy = r.ID
	}
}

// explainUnusable explains why a service at an address failed its small read.
func (c *Cloud) explainUnusable(service openstack.Service, address string, err error) Finding {
	failure, wasSent := errors.AsType[*openstack.Error](err)
	switch {
	case wasSent && failure.Kind == openstack.Denied:
		return withFix(err, "ask the cloud's operator for the role "+service.Info().Role+
			" in the project; an application credential must then be created again")
	case wasSent && failure.Status == 0 && address != "":
		key := openstack.EndpointKey(c.Config.Global, service)
		to := c.destinationOf(address, c.global(key), "choose another [Global] "+key)
		if f, isTLS := c.explainTLS(to, err); isTLS {
			return f
		}
		return to.explainNoAnswer(err)
	}
	return c.explain(err)
}
