package openstack_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const retiredHost = "retired.test"

// retire lists every service at a host that answers with old. The rest of the cloud works.
func (r *rig) retire(old transportFunc) {
	r.cloud.Configure(func(o *sim.Options) {
		o.Catalog = func(usual []sim.CatalogEntry) []sim.CatalogEntry {
			for _, entry := range usual {
				for i := range entry.Endpoints {
					entry.Endpoints[i].URL = strings.Replace(entry.Endpoints[i].URL, sim.BaseURL, "http://"+retiredHost, 1)
				}
			}
			return usual
		}
	})
	r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
		if request.URL.Host == retiredHost {
			return old(request)
		}
		return r.cloud.RoundTrip(request)
	})
}

func noRoute(*http.Request) (*http.Response, error) { return nil, errors.New("no route to host") }

func webPage(status int) transportFunc {
	return func(request *http.Request) (*http.Response, error) {
		body := io.NopCloser(strings.NewReader("<html></html>"))
		return &http.Response{StatusCode: status, Body: body, Request: request}, nil
	}
}

// mendCatalog gives the cloud its usual catalog, a minute after the start.
func (r *rig) mendCatalog() {
	time.Sleep(time.Minute)
	r.cloud.Configure(func(o *sim.Options) { o.Catalog = nil })
}

func TestAServiceThatEntersTheCatalogIsUsed(t *testing.T) {
	for _, service := range openstack.Services() {
		for _, revoked := range []bool{false, true} {
			without := sim.Without(sim.Nova, sim.Neutron, sim.Octavia, sim.Barbican, sim.Cinder)
			inBubble(t, sim.Options{Catalog: without}, func(t *testing.T, r *rig) {
				if err := r.Reach(t.Context(), service); !errors.Is(err, openstack.ErrNoService) {
					t.Fatalf("%s: got %v, want ErrNoService", service, err)
				}
				r.mendCatalog()
				if revoked {
					r.cloud.ExpireTokens()
				}
				if err := r.Reach(t.Context(), service); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

func TestAServiceThatMovesIsFollowed(t *testing.T) {
	for name, old := range map[string]transportFunc{
		"no answer": noRoute, "404": webPage(http.StatusNotFound), "503": webPage(http.StatusServiceUnavailable),
		"200": webPage(http.StatusOK),
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, sim.Options{})
			r.retire(old)
			r.start(r.passwordConf())
			r.mendCatalog()
			if err := r.callErr(); err != nil || len(r.logins()) != 1 {
				t.Errorf("%s: got %v after %d logins; want success after one", name, err, len(r.logins()))
			}
		})
	}
}

func TestTheVersionOfAServiceThatMovedIsRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		r.retire(noRoute)
		r.start(r.passwordConf())
		r.mendCatalog()
		r.wantVersion(openstack.Nova, "2.93")
	})
}

func TestAWriteThatMayHaveArrivedIsNotSentToTheNewURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sim.Options{})
		r.retire(webPage(http.StatusGatewayTimeout))
		r.start(r.passwordConf())
		r.mendCatalog()
		port := r.addPorts(1)[0]
		if err := r.writeErr(port); !openstack.IsUncertain(err) || len(r.cloud.Requests().To(sim.Neutron)) > 0 {
			t.Errorf("got %v, and Neutron saw:\n%s", err, r.cloud.Requests().To(sim.Neutron))
		}
		if err := r.writeErr(port); err != nil {
			t.Error(err)
		}
	})
}

// keepCallingMissingService makes a call every second for a period. Each must fail with ErrNoService.
func (r *rig) keepCallingMissingService(period time.Duration) {
	for end := time.Now().Add(period); time.Now().Before(end); {
		if err := r.callErr(); !errors.Is(err, openstack.ErrNoService) {
			r.t.Errorf("got %v, want ErrNoService", err)
		}
		time.Sleep(time.Second)
	}
}

func TestFailingCallsReadTheCatalogAtABoundedRate(t *testing.T) {
	for name, keystone := range map[string]sim.Fault{
		"answers": {}, "refuses": {Status: http.StatusForbidden}, "is silent": {Hang: true},
	} {
		inBubble(t, sim.Options{Catalog: sim.Without(sim.Neutron)}, func(t *testing.T, r *rig) {
			r.cloud.SetHook(simtest.Always(simtest.Match(sim.Keystone, "", ""), keystone))
			r.cloud.ResetRequests()
			var callers sync.WaitGroup
			for range 5 {
				callers.Go(func() { r.keepCallingMissingService(10 * time.Minute) })
			}
			callers.Wait()
			if reads := len(r.cloud.Requests()); reads < 10 || reads > 20 {
				t.Errorf("Keystone %s, and got %d requests in ten minutes", name, reads)
			}
		})
	}
}

func TestACatalogReadInAnOutageTakesNoServiceAway(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		time.Sleep(time.Minute)
		r.cloud.Configure(func(o *sim.Options) { o.Catalog = sim.Without(sim.Neutron) })
		r.cloud.SetHook(simtest.Always(toNeutron, sim.Fault{Status: http.StatusBadGateway}))
		if err := r.callErr(); !openstack.Is(err, openstack.Unavailable) {
			t.Errorf("got %v, want Unavailable", err)
		}
		r.cloud.SetHook(nil)
		r.call()
	})
}

func TestOverridesTakeThePlaceOfTheCatalog(t *testing.T) {
	lines := []string{
		"region=RegionOne", "os-endpoint-type=internal",
		"block-storage-endpoint-override=" + sim.BaseURL + "/" + string(sim.Cinder) + "/v3/%(project_id)s",
	}
	for _, service := range []sim.Service{sim.Nova, sim.Neutron, sim.Octavia, sim.Barbican, sim.Glance} {
		lines = append(lines, string(service)+"-endpoint-override="+sim.BaseURL+"/"+string(service))
	}
	stale := newRig(t, sim.Options{})
	stale.retire(noRoute)
	empty := newRig(t, sim.Options{Catalog: func([]sim.CatalogEntry) []sim.CatalogEntry { return nil }})

	for _, r := range []*rig{stale, empty} {
		r.start(r.passwordConf(lines...))
		for _, service := range openstack.Services() {
			if err := r.Reach(t.Context(), service); err != nil {
				t.Error(err)
			}
		}
		if _, err := r.Images(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

func TestAWrongOverrideIsNamedAndLeavesLoginsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const wrong = "-endpoint-override=http://" + retiredHost
		r := newRig(t, sim.Options{})
		r.retire(noRoute)
		r.start(r.passwordConf("identity"+wrong, "network"+wrong, "object-store"+wrong+"/v1/AUTH_%(project_id)s",
			"block-storage"+wrong+"/v2"))
		r.wantEndpoint(openstack.Keystone, "http://"+retiredHost+"/v3")
		r.wantEndpoint(openstack.Swift, "http://"+retiredHost+"/v1/AUTH_"+r.seed.ProjectID)
		wantErrorText(t, r.callErr(), "[Global] network-endpoint-override")
		wantErrorText(t, r.Reach(t.Context(), openstack.Cinder), "Cinder v3", "[Global] block-storage-endpoint-override")
	})
}
