package sim_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const groups, newGroup = "/network/v2.0/security-groups", `{"security_group": {"name": "a"}}`

func TestAFaultDecidesTheAnswerAndWhetherTheCloudActs(t *testing.T) {
	for name, tc := range map[string]struct {
		fault         sim.Fault
		status, acted int
		elapsed       time.Duration
	}{
		"none":          {fault: sim.Fault{}, status: 201, acted: 1, elapsed: 0},
		"answer":        {fault: sim.Fault{Status: 503}, status: 503, acted: 0, elapsed: 0},
		"drop":          {fault: sim.Fault{Drop: true}, status: 0, acted: 0, elapsed: 0},
		"lost reply":    {fault: sim.Fault{LoseReply: true}, status: 0, acted: 1, elapsed: 0},
		"delay":         {fault: sim.Fault{Delay: time.Minute}, status: 201, acted: 1, elapsed: time.Minute},
		"delayed reply": {fault: sim.Fault{DelayReply: time.Minute}, status: 201, acted: 1, elapsed: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, start := newClient(t, sim.Options{}), time.Now()
				c.SetHook(simtest.Nth(1, simtest.Match(sim.Neutron, "POST", "/security-groups"), tc.fault))
				status, _, err := c.try("POST", groups, newGroup)
				same(t, "status, failure, groups, time", []any{status, err != nil, len(c.SecurityGroups()), time.Since(start)},
					[]any{tc.status, tc.status == 0, tc.acted, tc.elapsed})
				c.expect(201, "", "POST "+groups, newGroup)
			})
		})
	}
}

func TestARequestEndsWhenItsClientGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{})
		for _, fault := range []sim.Fault{{Hang: true}, {Delay: time.Hour}, {DelayReply: time.Hour}} {
			c.SetHook(func(sim.Request) sim.Fault { return fault })
			response, err := (&http.Client{Transport: c.Cloud, Timeout: time.Second}).Get(sim.AuthURL(sim.BaseURL))
			if err == nil {
				response.Body.Close()
			}
			if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
				t.Errorf("%+v: got %v, want a time-out", fault, err)
			}
		}
		same(t, "log", c.Requests().String(), "identity GET /v3 0\nidentity GET /v3 0\nidentity GET /v3 200")
	})
}

func TestFaultsReachAClientOverHTTP(t *testing.T) {
	cloud := sim.New(sim.Options{})
	url := sim.AuthURL(simtest.Serve(t, cloud))
	cloud.SetHook(func(sim.Request) sim.Fault { return sim.Fault{LoseReply: true} })
	if response, err := http.Get(url); err == nil {
		response.Body.Close()
		t.Errorf("a lost reply arrived: %s", response.Status)
	}

	cloud.SetHook(func(sim.Request) sim.Fault {
		header := http.Header{"retry-after": {"7"}} //nolint:staticcheck // any spelling must work
		return sim.Fault{Status: 429, Header: header}
	})
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	same(t, "reply", []any{response.StatusCode, response.Header.Get("Retry-After")}, []any{429, "7"})
}

func TestTheRequestLogTellsLoginsReadsAndWritesApart(t *testing.T) {
	c := newClient(t, sim.Options{})
	c.expect(400, "", "POST /identity/v3/auth/tokens", "{}")
	c.expect(200, "", "GET /compute/v2.1/servers?name=a", "")
	c.expect(201, "", "POST "+groups, newGroup)
	simtest.ByHand(t, c.Cloud, sim.Neutron, "POST", "/v2.0/security-groups", newGroup)
	log := c.Requests()
	same(t, "logins", log.Logins().String(), "identity POST /v3/auth/tokens 400")
	same(t, "reads", log.Reads().String(), "compute GET /v2.1/servers?name=a 200")
	same(t, "writes", log.Writes().To(sim.Neutron).String(), "network POST /v2.0/security-groups 201")
	c.ResetRequests()
	same(t, "requests after a reset", len(c.Requests()), 0)
}
