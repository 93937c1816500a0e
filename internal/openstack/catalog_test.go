package openstack_test

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cleat/internal/openstack"
	"cleat/internal/sim"
)

// testdata/catalogs.md describes the shapes of real catalogs that these tests cover.

// listed is a catalog entry with public endpoints in RegionOne. "/P" in a URL stands for the project.
func listed(catalogType string, urls ...string) sim.CatalogEntry {
	entry := sim.CatalogEntry{Type: catalogType, Endpoints: []sim.Endpoint{}}
	for _, url := range urls {
		entry.Endpoints = append(entry.Endpoints,
			endpointIn("RegionOne", "public", strings.ReplaceAll(url, "/P", "/$(project_id)s")))
	}
	return entry
}

func endpointIn(region, iface, url string) sim.Endpoint {
	return sim.Endpoint{Region: region, RegionID: region, Interface: iface, URL: url}
}

func novaAt(endpoints ...sim.Endpoint) sim.CatalogEntry {
	return sim.CatalogEntry{Type: "compute", Endpoints: endpoints}
}

// page is a canned answer.
type page struct {
	status int
	body   string
}

// catalogRig has the simulator's Keystone hand out a catalog. Other hosts serve pages by URL, or 404.
func catalogRig(t *testing.T, pages map[string]page, entries ...sim.CatalogEntry) *rig {
	t.Helper()
	r := newRig(t, sim.Options{Catalog: func([]sim.CatalogEntry) []sim.CatalogEntry { return entries }})
	r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
		if strings.HasPrefix(request.URL.String(), sim.BaseURL+"/") {
			return r.cloud.RoundTrip(request)
		}
		answer, ok := pages[request.URL.String()]
		if !ok {
			answer = page{http.StatusNotFound, "<html>Not Found</html>"}
		}
		body := io.NopCloser(strings.NewReader(answer.body))
		return &http.Response{StatusCode: answer.status, Body: body, Request: request}, nil
	})
	return r
}

func (r *rig) wantEndpoint(service openstack.Service, want string) {
	r.t.Helper()
	want = strings.ReplaceAll(want, "/P", "/"+r.seed.ProjectID)
	if got, err := r.Endpoint(r.t.Context(), service); got != want || err != nil {
		r.t.Errorf("Endpoint(%s) = %q, %v; want %q", service, got, err, want)
	}
}

func TestCatalogEndpointChoice(t *testing.T) {
	const cinder, nova, neutron, octavia = openstack.Cinder, openstack.Nova, openstack.Neutron, openstack.Octavia
	type entries = []sim.CatalogEntry
	twoRegions := entries{
		novaAt(endpointIn("North", "public", "https://north.test/v2.1"),
			endpointIn("South", "public", "https://south.test/v2.1")),
	}
	interfaces := entries{novaAt(
		endpointIn("RegionOne", "admin", "https://admin.test/v2.1"),
		endpointIn("RegionOne", "internal", "https://internal.test/v2.1"),
		endpointIn("RegionOne", "public", "https://public.test/v2.1"))}
	misnamed := listed("metering", "https://b.test")
	misnamed.Name = "compute"

	for _, c := range []struct {
		name, setting string
		catalog       entries
		service       openstack.Service
		want          string
	}{
		{
			"block-storage before volumev3", "",
			entries{listed("volumev3", "https://b.test/v3/P"), listed("block-storage", "https://a.test/v3")}, cinder,
			"https://a.test/v3",
		},
		{
			"volumev3 before the rest", "",
			entries{listed("volume", "https://b.test/v3/P"), listed("volumev3", "https://a.test/v3/P")}, cinder,
			"https://a.test/v3/P",
		},
		{"volumev2 that offers v3", "", entries{listed("volumev2", "https://a.test/v3/P")}, cinder, "https://a.test/v3/P"},
		{"block-store", "", entries{listed("block-store", "https://a.test/v3/P")}, cinder, "https://a.test/v3/P"},
		{
			"retired versions are passed over", "",
			entries{listed("block-storage", "https://a.test/v2/P"), listed("volume", "https://a.test/v3/P")}, cinder,
			"https://a.test/v3/P",
		},
		{
			"names and unknown types do not count", "", entries{misnamed, listed("compute", "https://a.test/v2.1")}, nova,
			"https://a.test/v2.1",
		},
		{
			"an entry without endpoints", "", entries{listed("block-storage"), listed("volumev3", "https://a.test/v3/P")},
			cinder, "https://a.test/v3/P",
		},
		{
			"region alone", "region=North",
			entries{novaAt(sim.Endpoint{Region: "North", Interface: "public", URL: "https://a.test/v2.1"})}, nova,
			"https://a.test/v2.1",
		},
		{
			"region_id alone", "region=North",
			entries{novaAt(sim.Endpoint{RegionID: "North", Interface: "public", URL: "https://a.test/v2.1"})}, nova,
			"https://a.test/v2.1",
		},
		{
			"neither", "", entries{novaAt(sim.Endpoint{Interface: "public", URL: "https://a.test/v2.1"})}, nova,
			"https://a.test/v2.1",
		},
		{"first of several regions", "", twoRegions, nova, "https://north.test/v2.1"},
		{"the configured region", "region=South", twoRegions, nova, "https://south.test/v2.1"},
		{"public by default", "", interfaces, nova, "https://public.test/v2.1"},
		{"internal", "os-endpoint-type=internal", interfaces, nova, "https://internal.test/v2.1"},
		{"publicURL", "os-endpoint-type=publicURL", interfaces, nova, "https://public.test/v2.1"},
		{"internalURL", "os-endpoint-type=internalURL", interfaces, nova, "https://internal.test/v2.1"},
		{"adminURL", "os-endpoint-type=adminURL", interfaces, nova, "https://admin.test/v2.1"},
		{
			"duplicate endpoints", "", entries{listed("compute", "https://z.test/v2.1", "https://a.test/v2.1")}, nova,
			"https://z.test/v2.1",
		},
		{
			"duplicate entries", "",
			entries{listed("compute", "https://z.test/v2.1"), listed("compute", "https://a.test/v2.1")}, nova,
			"https://z.test/v2.1",
		},
		{
			"port, prefix, slash and http", "", entries{listed("compute", "http://a.test:8774/compute/v2.1/")}, nova,
			"http://a.test:8774/compute/v2.1",
		},
		{
			"prefix without a version", "", entries{listed("network", "https://a.test/networking/")}, neutron,
			"https://a.test/networking/v2.0",
		},
		{
			"IPv6 host", "", entries{listed("network", "https://[2001:db8::1]:9696")}, neutron,
			"https://[2001:db8::1]:9696/v2.0",
		},
		{"Nova with a project", "", entries{listed("compute", "https://a.test/v2.1/P")}, nova, "https://a.test/v2.1/P"},
		{"Nova v2", "", entries{listed("compute", "https://a.test/v2/P")}, nova, "https://a.test/v2/P"},
		{
			"Cinder with a project", "", entries{listed("volumev3", "https://a.test/volume/v3/P")}, cinder,
			"https://a.test/volume/v3/P",
		},
		{
			"Cinder without one", "", entries{listed("volumev3", "https://a.test/volume/v3/")}, cinder,
			"https://a.test/volume/v3",
		},
		{"Neutron with a version", "", entries{listed("network", "https://a.test/v2.0/")}, neutron, "https://a.test/v2.0"},
		{
			"Octavia without a version", "", entries{listed("load-balancer", "https://a.test:9876")}, octavia,
			"https://a.test:9876/v2.0",
		},
		{"Octavia v2.0", "", entries{listed("load-balancer", "https://a.test/v2.0")}, octavia, "https://a.test/v2.0"},
		{"Octavia v2", "", entries{listed("load-balancer", "https://a.test/v2")}, octavia, "https://a.test/v2"},
		{
			"Barbican without a version", "", entries{listed("key-manager", "https://a.test")}, openstack.Barbican,
			"https://a.test/v1",
		},
		{"Barbican v1", "", entries{listed("key-manager", "https://a.test/v1/")}, openstack.Barbican, "https://a.test/v1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := catalogRig(t, nil, c.catalog...)
			r.start(r.passwordConf(c.setting))
			r.wantEndpoint(c.service, c.want)
		})
	}
}

func TestCinderV3IsChosenInAnyOrder(t *testing.T) {
	for _, catalogType := range []string{"block-storage", "volumev3"} {
		current := listed(catalogType, "https://a.test/v3/P")
		v1, v2 := listed("volume", "https://a.test/v1/P"), listed("volumev2", "https://a.test/v2/P")
		for _, order := range [][]sim.CatalogEntry{
			{current}, {current, v1, v2}, {current, v2, v1}, {v1, current, v2}, {v2, current, v1}, {v1, v2, current},
			{v2, v1, current},
		} {
			r := catalogRig(t, nil, order...)
			r.start(r.passwordConf())
			r.wantEndpoint(openstack.Cinder, "https://a.test/v3/P")
		}
	}
}

func TestUnknownRegionIsNamedWithThoseOnOffer(t *testing.T) {
	r := catalogRig(t, nil, novaAt(endpointIn("North", "public", "https://a.test"),
		endpointIn("South", "public", "https://b.test")))
	wantErrorText(t, r.connect(r.passwordConf("region=West")), `"West"`, `"North", "South"`, "[Global] region")
}

func TestACatalogWithOnlyRetiredCinderIsNamed(t *testing.T) {
	r := catalogRig(t, nil, listed("volume", "https://a.test/v1/P"), listed("volumev2", "https://a.test/v2/P"))
	r.start(r.passwordConf())
	_, err := r.Endpoint(t.Context(), openstack.Cinder)
	wantErrorText(t, err, "Cinder v3", "https://a.test/v1/", "https://a.test/v2/")
}

func TestMissingServiceLeavesTheRest(t *testing.T) {
	r := newRig(t, sim.Options{Catalog: func(usual []sim.CatalogEntry) []sim.CatalogEntry {
		return slices.DeleteFunc(usual, func(e sim.CatalogEntry) bool { return e.Type != "compute" && e.Type != "network" })
	}})
	r.start(r.passwordConf())
	for _, service := range []openstack.Service{openstack.Octavia, openstack.Barbican, openstack.Cinder} {
		_, err := r.Endpoint(t.Context(), service)
		wantErrorText(t, err, "no "+string(service)+" service")
		if !errors.Is(err, openstack.ErrNoService) {
			t.Errorf("%v is not ErrNoService", err)
		}
	}
	r.call()
}

func TestANullRegionLeavesItToTheRegionID(t *testing.T) {
	r := newRig(t, sim.Options{})
	r.answerLogins(`{"project": {"id": "p"}, "catalog": [{"type": "compute", "name": null, "endpoints": [
		{"interface": "public", "region": null, "region_id": "North", "url": "https://a.test/v2.1"}]}]}`)
	r.start(r.passwordConf("region=North"))
	r.wantEndpoint(openstack.Nova, "https://a.test/v2.1")
}

// answerLogins makes Keystone accept any login, with this token.
func (r *rig) answerLogins(token string) {
	r.cloud.SetHook(func(sim.Request) sim.Fault {
		return sim.Fault{
			Status: http.StatusCreated, Header: http.Header{"X-Subject-Token": {"canned"}}, Body: `{"token": ` + token + `}`,
		}
	})
}

func TestRegionDiffersOnlyInCase(t *testing.T) {
	r := newRig(t, sim.Options{})
	wantErrorText(t, r.connect(r.passwordConf("region=regionOne")), `"regionOne"`, `"RegionOne" differs only in case`)
}

func TestAnUnsetRegionWarnsOnlyIfThereAreSeveral(t *testing.T) {
	north, south := endpointIn("North", "public", "https://a.test"), endpointIn("South", "public", "https://b.test")
	r := catalogRig(t, nil, novaAt(north))
	r.start(r.passwordConf())
	if warnings := r.log.lines("WARN"); len(warnings) > 0 {
		t.Errorf("one region gave %q", warnings)
	}
	r = catalogRig(t, nil, novaAt(north, south))
	r.start(r.passwordConf())
	wantText(t, strings.Join(r.log.lines("WARN"), ""), "[Global] region is not set", "North", "South")
}

func TestNothingIsBorrowedFromAnotherRegion(t *testing.T) {
	for _, service := range openstack.Services() {
		elsewhere := sim.CatalogEntry{
			Type: string(service), Endpoints: []sim.Endpoint{endpointIn("North", "public", "https://a.test/v3")},
		}
		r := catalogRig(t, nil, listed("image", "https://b.test"), elsewhere)
		r.start(r.passwordConf("region=RegionOne"))
		_, err := r.Endpoint(t.Context(), service)
		wantErrorText(t, err, `"RegionOne" has no `+string(service), `"North"`)
		if !errors.Is(err, openstack.ErrNoService) {
			t.Errorf("%v is not ErrNoService", err)
		}
	}
}

func TestMissingInterfaceIsAnError(t *testing.T) {
	r := catalogRig(t, nil, listed("compute", "https://a.test/v2.1"))
	r.start(r.passwordConf("os-endpoint-type=internal"))
	_, err := r.Endpoint(t.Context(), openstack.Nova)
	wantErrorText(t, err, `no "internal" endpoint`, `"public"`, "os-endpoint-type")
	if errors.Is(err, openstack.ErrNoService) {
		t.Error("a wrong setting passes for a service that is not offered")
	}
}

func TestLoginsGoToAuthURL(t *testing.T) {
	r := catalogRig(t, nil, listed("identity", "https://stale.test/v3"), listed("network", sim.BaseURL+"/network"))
	r.start(r.passwordConf())
	r.cloud.ExpireTokens()
	r.call()
	if logins := r.logins(); len(logins) != 2 {
		t.Errorf("auth-url saw these logins, want 2:\n%s", logins)
	}
}

func TestPathsAreJoinedWithOneSlash(t *testing.T) {
	pages := map[string]page{"http://a.test:81/networking/v2.0/routers": {http.StatusOK, `{"routers": [{"id": "r"}]}`}}
	for _, url := range []string{"", "/", "/v2.0", "/v2.0/", "//"} {
		r := catalogRig(t, pages, listed("network", "http://a.test:81/networking"+url))
		r.start(r.passwordConf())
		if err := r.callErr(); err != nil {
			t.Errorf("ending in %q: %v", url, err)
		}
	}
}

func TestEveryFormOfAuthURLLeadsToV3(t *testing.T) {
	for given, want := range map[string]string{
		"https://a.test:5000":          "https://a.test:5000/v3",
		"https://a.test:5000/":         "https://a.test:5000/v3",
		"https://a.test:5000/v3":       "https://a.test:5000/v3",
		"https://a.test:5000/v3/":      "https://a.test:5000/v3",
		"https://a.test/identity":      "https://a.test/identity/v3",
		"https://a.test/identity/v3":   "https://a.test/identity/v3",
		"https://a.test/identity/v2.0": "https://a.test/identity/v3",
	} {
		r := newRig(t, sim.Options{})
		r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
			if got := request.URL.String(); got != want+"/auth/tokens" {
				t.Errorf("auth-url %s: the login went to %s", given, got)
			}
			request.URL.Path = "/identity/v3/auth/tokens"
			return r.cloud.RoundTrip(request)
		})
		r.start(r.passwordConf("auth-url=" + given))
		if warned := strings.Contains(r.log.String(), "v2.0, which is retired"); warned != strings.HasSuffix(given, "v2.0") {
			t.Errorf("auth-url %s: warned = %t", given, warned)
		}
	}
}

func TestMissingScopeIsNotAMissingService(t *testing.T) {
	for name, token := range map[string]string{
		"unscoped":      `{"user": {"id": "u"}}`,
		"domain-scoped": `{"domain": {"id": "default"}, "catalog": [{"type": "compute", "endpoints": []}]}`,
	} {
		r := newRig(t, sim.Options{})
		r.answerLogins(token)
		err := r.connect(r.passwordConf("region=RegionOne"))
		wantErrorText(t, err, "not scoped to a project", "tenant-id")
		if !errors.Is(err, openstack.ErrNoProject) {
			t.Errorf("%s: %v is not ErrNoProject", name, err)
		}
	}
}

// TestLoginMethods checks that each new login repeats the scope.
func TestTheCatalogIsReadAgainFromEachToken(t *testing.T) {
	r := newRig(t, sim.Options{})
	r.start(r.passwordConf())
	r.cloud.Configure(func(o *sim.Options) {
		o.Catalog = func([]sim.CatalogEntry) []sim.CatalogEntry {
			return []sim.CatalogEntry{listed("network", "http://moved.test/network")}
		}
	})
	r.cloud.ExpireTokens()
	r.call()
	r.wantEndpoint(openstack.Neutron, "http://moved.test/network/v2.0")
}
