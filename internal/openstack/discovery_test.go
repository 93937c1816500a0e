package openstack_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (r *rig) wantVersion(service openstack.Service, want string) {
	r.t.Helper()
	if got, err := r.Version(r.t.Context(), service); err != nil || got.String() != want {
		r.t.Errorf("Version(%s) = %s, %v; want %s", service, got, err, want)
	}
}

func TestCatalogVersionDocuments(t *testing.T) {
	const list = `{"versions": [{"id": "v2.0", "status": "SUPPORTED", "version": ""},
		{"id": "v2.1", "status": "CURRENT", "version": "2.93"}]}`
	for _, c := range []struct {
		name, url string
		root      page
		want      string
	}{
		{"v2 ignores microversions", "/v2/P", page{200, list}, "2.0"},
		{"list", "/v2.1", page{200, list}, "2.93"},
		{"list with status 300", "/v2.1", page{300, list}, "2.93"},
		{"values", "/v2.1", page{300, `{"versions": {"values": [{"id": "v2.14", "status": "stable"}]}}`}, "2.14"},
		{"single", "/v2.1", page{200, `{"version": {"id": "v2.1", "status": "current", "version": "2.60"}}`}, "2.60"},
		{
			"numbers, not text", "/v2.1",
			page{200, `{"versions": [{"id": "v2.10", "status": "Supported"}, {"id": "v2.9", "status": "STABLE"}]}`}, "2.10",
		},
		{
			"experimental and other majors", "/v2.1",
			page{200, `{"versions": [{"id": "v2.2"}, {"id": "v2.3", "status": "EXPERIMENTAL"}, {"id": "v3.0"}]}`}, "2.2",
		},
		{"the project is stripped", "/v2.1/P", page{200, list}, "2.93"},
		{"unauthorized", "/v2.1", page{401, `{"error": {"code": 401, "message": "no"}}`}, "2.1"},
		{"not found", "/v2.1", page{404, ""}, "2.1"},
		{"HTML", "/v2.1/P", page{200, "<html>Welcome</html>"}, "2.1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := catalogRig(t, map[string]page{"https://a.test/compute/": c.root},
				listed("compute", "https://a.test/compute"+c.url))
			r.start(r.passwordConf())
			r.wantVersion(openstack.Nova, c.want)
			r.wantEndpoint(openstack.Nova, "https://a.test/compute"+c.url)
		})
	}
}

func TestCinderIsDiscoveredButItsLinksAreNotBelieved(t *testing.T) {
	for _, c := range []struct{ url, microversion, want string }{
		{"", "3.70", "/v3"},
		{"", "3.60", "/v3/P"},
		{"/P", "3.70", "/v3/P"},
	} {
		document := `{"versions": [{"id": "v3.0", "status": "CURRENT", "version": "` + c.microversion +
			`", "links": [{"rel": "self", "href": "http://backend.test:8776/v3/"}]}]}`
		r := catalogRig(t, map[string]page{"https://a.test/volume/": {300, document}},
			listed("block-storage", "https://a.test/volume"+c.url))
		r.start(r.passwordConf())
		r.wantEndpoint(openstack.Cinder, "https://a.test/volume"+c.want)
	}
}

func TestAdvertisedHostIsNeverCalled(t *testing.T) {
	r := newRig(t, sim.Options{AdvertisedURL: "https://backend.test:81/wrong", PageSize: 1})
	r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
		if !strings.HasPrefix(request.URL.String(), sim.BaseURL+"/") {
			t.Errorf("called %s", request.URL)
		}
		return r.cloud.RoundTrip(request)
	})
	r.start(r.passwordConf())
	r.wantVersion(openstack.Nova, "2.93")
	if subnets, err := r.Subnets(t.Context()); len(subnets) != 2 || err != nil {
		t.Errorf("Subnets = %v, %v; want the seed's two, from two pages", subnets, err)
	}
}

func TestVersionIsRememberedThroughAnOutage(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		down := simtest.Always(simtest.Match(sim.Nova, "", ""), sim.Fault{Status: http.StatusBadGateway})
		r.cloud.SetHook(down)
		if version, err := r.Version(t.Context(), openstack.Nova); !openstack.Is(err, openstack.Unavailable) {
			t.Errorf("Version = %s, %v; an outage must not pass for an old cloud", version, err)
		}

		r.cloud.SetHook(nil)
		r.cloud.ResetRequests()
		r.wantVersion(openstack.Nova, "2.93")
		r.wantVersion(openstack.Nova, "2.93")
		if requests := r.cloud.Requests(); len(requests) != 1 {
			t.Errorf("want one request, got:\n%s", requests)
		}

		r.cloud.SetHook(down)
		time.Sleep(2 * time.Hour)
		r.wantVersion(openstack.Nova, "2.93")
	})
}

func TestOneErrorPageDoesNotPassForAnOldCloud(t *testing.T) {
	inBubble(t, sim.Options{}, func(_ *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Nth(1, simtest.Match(sim.Nova, "", ""),
			sim.Fault{Status: http.StatusNotFound, Body: "<html>Not Found</html>"}))
		r.wantVersion(openstack.Nova, "2.93")
	})
}

func TestAnEmptyListOfExtensionsIsNotBelieved(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", "/extensions"), sim.Fault{EmptyList: true}))
		if extensions, err := r.NetworkExtensions(t.Context()); !openstack.Is(err, openstack.Unavailable) {
			t.Errorf("NetworkExtensions = %v, %v; want a passing failure", extensions, err)
		}
	})
}
