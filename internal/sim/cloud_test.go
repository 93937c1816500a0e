package sim_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/sim"
)

// These tests cover what the real services cannot be made to do. The rest is in test/contract.

// client talks to a cloud through its in-memory transport.
type client struct {
	*sim.Cloud
	t     *testing.T
	token string
}

func newClient(t *testing.T, opts sim.Options) client {
	cloud := sim.New(opts)
	return client{Cloud: cloud, t: t, token: cloud.Token()}
}

func (c client) try(method, path, body string) (int, string, error) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, sim.BaseURL+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("X-Auth-Token", c.token)
	response, err := c.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}

// expect makes a request such as "GET /network/v2.0/ports", and checks its status and a phrase in its answer.
func (c client) expect(status int, phrase, request, format string, args ...any) string {
	c.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	body := fmt.Sprintf(format, args...)
	got, answer, err := c.try(method, path, body)
	if err != nil || got != status || !strings.Contains(answer, phrase) {
		c.t.Fatalf("%s %s: got %d %s %v, want %d %q", request, body, got, answer, err, status, phrase)
	}
	return answer
}

// create posts, lets the cloud finish, and returns the ID of what it made.
func (c client) create(path, format string, args ...any) string {
	c.t.Helper()
	status, answer, err := c.try(http.MethodPost, path, fmt.Sprintf(format, args...))
	if err != nil || status >= http.StatusMultipleChoices {
		c.t.Fatalf("POST %s: got %d %s %v", path, status, answer, err)
	}
	c.Settle()
	for _, resource := range decode[map[string]struct{ ID string }](c.t, answer) {
		return resource.ID
	}
	return ""
}

func decode[T any](t *testing.T, answer string) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(answer), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestSnapshotsAreCopies(t *testing.T) {
	c := newClient(t, sim.Options{})
	id := c.AddPort(sim.PortSpec{}).ID
	c.Port(id).FixedIPs[0].IPAddress = "changed"
	same(t, "address", c.Port(id).FixedIPs[0].IPAddress, "10.0.0.2")
}

func TestASetUpThatTheCloudWouldRefusePanics(t *testing.T) {
	c := newClient(t, sim.Options{})
	defer func() {
		if message := fmt.Sprint(recover()); !strings.Contains(message, "already allocated") {
			t.Errorf("got %s, want a panic that gives the cause", message)
		}
	}()
	c.AddPort(sim.PortSpec{FixedIPs: []sim.FixedIP{{IPAddress: "10.0.0.1"}}})
}

// FuzzRequests checks that no body makes the cloud panic, at once or when its work falls due.
func FuzzRequests(f *testing.F) {
	for route := range uint8(16) {
		f.Add(route, `{}`)
		f.Add(route, `{"listeners": [null], "pools": [null], "fixed_ips": [{}], "routes": [{}],
			"port_id": null, "name": 1}`)
		f.Add(route, `{"vip_subnet_id": "SUBNET",
			"pools": [{"protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "members": [null]}]}`)
	}

	f.Fuzz(func(t *testing.T, route uint8, attributes string) {
		c := newClient(t, sim.Options{})
		lb := c.activeLoadBalancer(onePool)
		routes := [][3]string{
			{"POST", "/network/v2.0/ports", "port"},
			{"PUT", "/network/v2.0/ports/" + lb.VIPPortID, "port"},
			{"POST", "/network/v2.0/subnets", "subnet"},
			{"POST", "/network/v2.0/floatingips", "floatingip"},
			{"PUT", "/network/v2.0/routers/" + c.Seed().RouterID, "router"},
			{"POST", "/network/v2.0/routers", "router"},
			{"POST", "/network/v2.0/security-group-rules", "security_group_rule"},
			{"POST", lbaas + "/loadbalancers", "loadbalancer"},
			{"POST", lbaas + "/listeners", "listener"},
			{"PUT", lbaas + "/listeners/" + lb.Listeners[0].ID, "listener"},
			{"POST", lbaas + "/pools", "pool"},
			{"PUT", lbaas + "/pools/" + lb.Pools[0].ID, "pool"},
			{"PUT", lbaas + "/pools/" + lb.Pools[0].ID + "/members", "members"},
			{"POST", lbaas + "/healthmonitors", "healthmonitor"},
			{"POST", "/compute/v2.1/servers", "server"},
			{"POST", "/identity/v3/auth/tokens", "auth"},
		}

		r := routes[int(route)%len(routes)]
		attributes = strings.ReplaceAll(attributes, "SUBNET", c.Seed().SubnetID)
		status, answer, err := c.try(r[0], r[1], `{"`+r[2]+`": `+attributes+`}`)
		if err != nil || status == http.StatusInternalServerError {
			t.Errorf("got %d %s %v", status, answer, err)
		}
		c.Settle()
	})
}
