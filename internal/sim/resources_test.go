package sim_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/sim"
)

func TestResourcesHasEveryKindOfOneProject(t *testing.T) {
	c := newClient(t, sim.LBaaS())
	c.lbaasTree()
	c.bootOnVolume(c.AddPort(sim.PortSpec{}).ID)
	c.create(nova+"/os-server-groups", `{"server_group": {"name": "g", "policies": ["affinity"]}}`)
	c.AddFloatingIP(sim.FloatingIPSpec{})
	c.AddApplicationCredential(sim.ApplicationCredential{})
	container := "/object-store/v1/AUTH_" + c.Seed().ProjectID + "/state"
	c.expect(201, "", "PUT "+container, "")
	c.expect(201, "", "PUT "+container+"/a/b", "hello")
	same(t, "objects", c.Containers()[0].Objects, map[string][]byte{"a/b": []byte("hello")})

	kinds := func(projectID string) string {
		var found []string
		for _, resource := range c.Resources(projectID) {
			found = append(found, resource.Kind)
		}
		return strings.Join(slices.Compact(found), " ")
	}

	same(t, "kinds", kinds(""), "application_credential container floatingip healthmonitor listener loadbalancer "+
		"member network pool port router security_group security_group_rule server server_group subnet volume")
	same(t, "kinds in a new project", kinds(c.AddProject("other").ID), "security_group security_group_rule")
}

func TestLatencyDelaysAnswersAndAnAbandonedWriteStillActs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, sim.Options{Latency: sim.Latency{Read: time.Second, Write: time.Minute}})
		start := time.Now()
		c.expect(200, "", "GET "+neutron+"/networks", "")
		c.expect(201, "", "POST "+neutron+"/networks", `{"network": {}}`)
		same(t, "simulated time", time.Since(start), 61*time.Second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, sim.BaseURL+neutron+"/networks",
			strings.NewReader(`{"network": {"name": "abandoned"}}`))
		request.Header.Set("X-Auth-Token", c.token)
		_, err := c.RoundTrip(request) //nolint:bodyclose // there is none
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a time-out", err)
		}
		c.expect(200, "abandoned", "GET "+neutron+"/networks", "")

		c.Configure(func(o *sim.Options) { o.Latency = sim.Latency{PerItem: time.Second} })
		start = time.Now()
		c.expect(200, "", "GET "+neutron+"/networks?limit=3", "")
		same(t, "time of a list of three", time.Since(start), 3*time.Second)
	})
}
