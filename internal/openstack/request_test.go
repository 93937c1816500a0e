package openstack_test

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/fault"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func toNeutron(q sim.Request) bool { return q.Service == sim.Neutron }

func TestRetryAfterIsObeyed(t *testing.T) {
	for _, c := range []struct {
		status int
		value  string
		want   time.Duration
	}{
		{429, "7", 7 * time.Second},
		{503, "7", 7 * time.Second},
		{429, "Sat, 01 Jan 2000 00:00:42 GMT", 42 * time.Second}, // the fake clock starts at that midnight
		{429, "", time.Second},
		{429, "soon", time.Second},
		{429, "86400", 5 * time.Minute},
	} {
		inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
			r.cloud.SetHook(simtest.Nth(1, toNeutron,
				sim.Fault{Status: c.status, Header: http.Header{"Retry-After": {c.value}}}))
			r.call()
			sent := r.cloud.Requests().To(sim.Neutron)
			if len(sent) != 2 || sent[1].Time.Sub(sent[0].Time) != c.want {
				t.Errorf("%d with Retry-After %q: want a second request after %s, got %d ending at %s", c.status, c.value, c.want,
					len(sent), time.Now())
			}
		})
	}
}

func TestPauseHoldsBackOnlyThatService(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Nth(1, toNeutron, sim.Fault{Status: 429, Header: http.Header{"Retry-After": {"60"}}}))
		port := r.cloud.AddPort(sim.PortSpec{})
		throttled := make(chan error)
		go func() { throttled <- r.writeErr(port.ID) }()
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if _, err := r.Version(ctx, openstack.Nova); err != nil {
			t.Errorf("another service: %v", err)
		}
		_, err := r.Routers(ctx)
		if !errors.Is(err, context.DeadlineExceeded) || len(r.cloud.Requests().To(sim.Neutron)) != 1 {
			t.Errorf("a call during the pause gave %v; sent:\n%s", err, r.cloud.Requests())
		}
		if err := <-throttled; err != nil {
			t.Errorf("the throttled write was not repeated: %v", err)
		}
	})
}

func TestFailuresAreSortedAndOnlySafeOnesRepeated(t *testing.T) {
	neutron := func(status int, faultType string) sim.Fault {
		return sim.Fault{
			Status: status, Body: `{"NeutronError": {"type": "` + faultType + `", "message": "Its own words.", "detail": ""}}`,
		}
	}
	for name, c := range map[string]struct {
		fault         sim.Fault
		kind          openstack.Kind
		reads, writes int
		uncertain     bool
	}{
		"own 404":          {neutron(404, "PortNotFound"), openstack.NotFound, 1, 1, false},
		"unknown URL":      {neutron(404, "HTTPNotFound"), openstack.Unavailable, 1, 1, false},
		"gateway HTML 404": {sim.Fault{Status: 404, Body: "<h1>Not Found</h1>"}, openstack.Unavailable, 1, 1, false},
		"gateway JSON 404": {
			sim.Fault{Status: 404, Body: `{"message": "no Route matched"}`}, openstack.Unavailable, 1, 1, false,
		},
		"conflict":       {neutron(409, "PortInUse"), openstack.Conflict, 1, 1, false},
		"quota":          {neutron(409, "OverQuota"), openstack.Quota, 1, 1, false},
		"denied":         {neutron(403, "PolicyNotAuthorized"), openstack.Denied, 1, 1, false},
		"invalid":        {neutron(400, "BadRequest"), openstack.Invalid, 1, 1, false},
		"throttled":      {sim.Fault{Status: 429}, openstack.Throttled, 3, 3, false},
		"server error":   {sim.Fault{Status: 500}, openstack.Unavailable, 1, 1, true},
		"bad gateway":    {sim.Fault{Status: 502}, openstack.Unavailable, 3, 1, true},
		"lost reply":     {sim.Fault{LoseReply: true}, openstack.Unavailable, 3, 1, true},
		"silence":        {sim.Fault{Hang: true}, openstack.Unavailable, 1, 1, true},
		"HTML 200":       {sim.Fault{Status: 200, Body: "<h1>Sign in</h1>"}, openstack.Unavailable, 1, 1, true},
		"empty JSON 200": {sim.Fault{Status: 200, Body: "{}"}, openstack.Unavailable, 1, 1, true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
				r.cloud.SetHook(simtest.Always(toNeutron, c.fault))
				readErr, writeErr := r.callErr(), r.writeErr(r.addPorts(1)[0])
				if !openstack.Is(readErr, c.kind) || !openstack.Is(writeErr, c.kind) {
					t.Errorf("want %s, got %#v and %#v", c.kind, readErr, writeErr)
				}
				if openstack.IsUncertain(readErr) || openstack.IsUncertain(writeErr) != c.uncertain {
					t.Errorf("the write's uncertainty should be %t, and the read has none: %#v and %#v", c.uncertain, readErr,
						writeErr)
				}
				r.wantSentToNeutron(c.reads, c.writes)
				r.wantMetric("openstack_api_request_errors_total", "router_list", 1)
				r.wantMetric("openstack_api_request_errors_total", "port_update", 1)
			})
		})
	}
}

func (r *rig) wantSentToNeutron(reads, writes int) {
	r.t.Helper()
	if sent := r.cloud.Requests().To(sim.Neutron); len(sent.Reads()) != reads || len(sent.Writes()) != writes {
		r.t.Errorf("want %d reads and %d writes, got:\n%s", reads, writes, sent)
	}
}

func TestARefusedLoginCarriesItsSettingAndFixAsData(t *testing.T) {
	r := newRig(t, sim.Options{})
	err := r.connect(r.passwordConf("password=mistyped"))

	got := fault.Describe(err)
	wantText(t, got.Fix(), "check [Global] username, password")
	if got.Setting != "[Global] username" || err.Error() != got.Problem+"; "+got.Fix() {
		t.Errorf("%q is described as %+v", err, got)
	}
}

func TestErrorKeepsTheCloudsWordsAndRequestID(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		wantErrorText(t, r.writeErr("gone"), "update port gone", "network service answered 404",
			"Port gone could not be found", "(request req-")
	})
}

func TestIDStaysOneSegmentOfThePath(t *testing.T) {
	r := newRig(t, sim.Options{})
	var last string
	r.options.Transport = transportFunc(func(request *http.Request) (*http.Response, error) {
		last = request.URL.RequestURI()
		return r.cloud.RoundTrip(request)
	})
	r.start(r.passwordConf())
	if err := r.writeErr("../a b?c#d"); err == nil || last != "/network/v2.0/ports/..%2Fa%20b%3Fc%23d" {
		t.Errorf("called %s, and got %v", last, err)
	}
	for _, id := range []string{"", ".", ".."} {
		wantErrorText(t, r.writeErr(id), "is not an ID")
	}
}

func TestRequestsToOneServiceAreLimited(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(toNeutron, sim.Fault{Delay: time.Second}))
		var calls sync.WaitGroup
		for range 40 {
			calls.Go(func() {
				if err := r.callErr(); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(1500 * time.Millisecond)
		if done := len(r.cloud.Requests().To(sim.Neutron)); done != 16 {
			t.Errorf("%d requests ran at once, want 16", done)
		}
		calls.Wait()
	})
}

func TestRedirectsStayWithinTheOrigin(t *testing.T) {
	redirect := func(status int, target string) sim.Fault {
		return sim.Fault{Status: status, Header: http.Header{"Location": {target}}}
	}
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Nth(1, toNeutron, redirect(302, "/network/v2.0/routers?limit=5")))
		r.call()

		r.cloud.SetHook(simtest.Always(toNeutron, redirect(302, "/network/v2.0/routers")))
		wantErrorText(t, r.callErr(), "is not followed")

		// Following this one would turn the write into a read, which would pass for success.
		port := r.cloud.AddPort(sim.PortSpec{})
		r.cloud.SetHook(simtest.Nth(1, toNeutron, redirect(302, "/network/v2.0/ports/"+port.ID)))
		wantErrorText(t, r.writeErr(port.ID), "is not followed")

		// The in-memory cloud answers for any host, so a followed redirect would succeed.
		for _, origin := range []string{
			"http://other.test", "http://sub.openstack.invalid", "http://openstack.invalid:81", "https://openstack.invalid",
		} {
			r.cloud.SetHook(simtest.Nth(1, toNeutron, redirect(307, origin+"/network/v2.0/routers")))
			wantErrorText(t, r.callErr(), origin, "is not followed")
		}
		r.cloud.SetHook(simtest.Nth(1, sim.Request.IsLogin, redirect(307, "http://other.test/identity/v3/auth/tokens")))
		wantErrorText(t, r.connect(r.passwordConf()), "307", "http://other.test", "auth-url")
	})
}

func TestNoSecretInErrorsOrTheLog(t *testing.T) {
	const password = `Left<mid>&"Right`
	echoes := map[string]func(sim.Request) string{
		"as text":     func(q sim.Request) string { return "refused " + password + " " + q.Header.Get("X-Auth-Token") },
		"as its body": func(q sim.Request) string { return "refused " + q.Body },
		"as HTML":     func(sim.Request) string { return "<p>refused " + html.EscapeString(password) + "</p>" },
		"as a message": func(sim.Request) string {
			return `{"error": {"message": ` + strconv.Quote("refused "+password) + `}}`
		},
		"with its body as a message": func(q sim.Request) string {
			return `{"error": {"message": ` + strconv.Quote("refused "+q.Body) + `}}`
		},
	}
	for name, echo := range echoes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, sim.Options{})
			r.cloud.SetPassword(r.seed.UserID, password)
			conf := r.passwordConf("password=" + strconv.Quote(password))
			r.start(conf)
			r.cloud.SetHook(func(q sim.Request) sim.Fault { return sim.Fault{Status: http.StatusBadRequest, Body: echo(q)} })
			callErr := r.callErr()
			token := r.cloud.Requests().To(sim.Neutron)[0].Header.Get("X-Auth-Token")
			state := fmt.Sprintf("%+v", r.Login())
			loginErr := r.connect(conf)

			wantErrorText(t, loginErr, "refused")
			shown := fmt.Sprintf("%v %#v %v %#v", callErr, callErr, loginErr, loginErr) + state + r.log.String()
			for _, secret := range []string{"Left", "Right", token} {
				if strings.Contains(shown, secret) {
					t.Errorf("%q is in: %s", secret, shown)
				}
			}
		})
	}
}

func TestAGatewaysPageIsNoSuccessfulWrite(t *testing.T) {
	inBubble(t, sim.Options{}, func(t *testing.T, r *rig) {
		r.cloud.SetHook(simtest.Always(toNeutron, sim.Fault{Status: http.StatusOK, Body: "<html>Please wait</html>"}))
		err := r.DeleteSecurityGroup(t.Context(), "a")
		if !openstack.Is(err, openstack.Unavailable) || !openstack.IsUncertain(err) {
			t.Errorf("got %#v, want Unavailable and uncertain", err)
		}
	})
}
