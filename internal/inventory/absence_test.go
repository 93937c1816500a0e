package inventory

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func connectTo(t *testing.T, cloud *sim.Cloud) *openstack.Client {
	t.Helper()
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))})
	if err != nil {
		t.Fatal(err)
	}
	client, err := openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// outcomeOf names a verdict, for tables.
func outcomeOf(verdict Verdict, err error) string {
	switch {
	case err != nil && !verdict.Gone:
		return "error"
	case verdict.Gone:
		return "gone"
	case verdict.Doubt != "":
		return "doubt"
	}
	return "exists"
}

func TestOnlyTwoServicesProveAServerOrLoadBalancerGone(t *testing.T) {
	deny := sim.Fault{Deny: true}
	for _, test := range []absenceCase{
		{name: "it exists", want: "exists"},
		{name: "it was deleted", deleted: true, want: "gone"},
		{name: "its service denies it", owner: deny, want: "doubt"},
		{name: "and Neutron's lists are empty", owner: deny, neutron: sim.Fault{EmptyList: true}, want: "doubt"},
		{name: "and Neutron is down", owner: deny, neutron: sim.Fault{Status: http.StatusServiceUnavailable}, want: "error"},
		{
			name: "a gateway denies it", deleted: true,
			owner: sim.Fault{Status: http.StatusNotFound, Body: "<html>"}, want: "error",
		},
	} {
		t.Run(test.name, func(t *testing.T) { synctest.Test(t, test.run) })
	}
}

// absenceCase is the state of a server and a load balancer, and the faults of their own services and of Neutron.
type absenceCase struct {
	name           string
	deleted        bool
	owner, neutron sim.Fault
	want           string
}

func (c absenceCase) run(t *testing.T) {
	cloud := sim.New(sim.Options{})
	client := connectTo(t, cloud)
	server := cloud.AddServer(sim.ServerSpec{Name: "web"})
	ports, err := client.PortsOfDevices(t.Context(), server.ID)
	if err != nil {
		t.Fatal(err)
	}
	body := `{"loadbalancer": {"vip_subnet_id": "` + cloud.Seed().SubnetID + `"}}`
	id := simtest.ByHand(t, cloud, sim.Octavia, http.MethodPost, "/v2.0/lbaas/loadbalancers", body)
	octavia := client.LBaaS(openstack.Octavia)
	loadBalancer, err := octavia.LoadBalancer(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}

	if c.deleted {
		cloud.DeleteServer(server.ID)
		simtest.ByHand(t, cloud, sim.Octavia, http.MethodDelete, "/v2.0/lbaas/loadbalancers/"+id, "")
	}
	cloud.SetHook(func(r sim.Request) sim.Fault {
		if r.Service == sim.Neutron {
			return c.neutron
		}
		return c.owner
	})

	if got := outcomeOf(ServerAbsence(t.Context(), client, server.ID, ports[0].ID)); got != c.want {
		t.Errorf("the server: %s, want %s", got, c.want)
	}
	if got := outcomeOf(LoadBalancerAbsence(t.Context(), client, octavia, id, loadBalancer.PortID)); got != c.want {
		t.Errorf("the load balancer: %s, want %s", got, c.want)
	}
}

func TestTheWaitForACreateBacksOffAndEndsWithTheContextsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("the caller gave up")
		ctx, cancel := context.WithTimeoutCause(t.Context(), 6*time.Second, cause)
		defer cancel()

		start := time.Now()
		var readAt []int64
		err := AwaitCreated(ctx, "server web", func(context.Context) (bool, error) {
			readAt = append(readAt, time.Since(start).Milliseconds())
			return false, nil
		})
		if want := []int64{0, 250, 750, 1750, 3750, 5750}; !errors.Is(err, cause) || !slices.Equal(readAt, want) {
			t.Errorf("got %v after reads at %v ms; want the cause after %v", err, readAt, want)
		}
	})
}

func TestWithoutACrossCheckADenialMustBeRepeated(t *testing.T) {
	for want, answers := range map[string][]bool{"exists": {false, true}, "gone": {false, false}} {
		synctest.Test(t, func(t *testing.T) {
			lookup := func(context.Context) (bool, error) {
				found := answers[0]
				answers = answers[1:]
				return found, nil
			}
			if got := outcomeOf(Absence(t.Context(), lookup, nil)); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestACrossCheckThatIsBehindIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := sim.New(sim.Options{})
		client := connectTo(t, cloud)
		server := cloud.AddServer(sim.ServerSpec{Name: "web"})
		cloud.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{sim.Neutron: MaxLag / 2} })
		cloud.DeleteServer(server.ID)
		prove := func(ctx context.Context) (Verdict, error) { return ServerAbsence(ctx, client, server.ID) }

		if got := outcomeOf(prove(t.Context())); got != "doubt" {
			t.Errorf("at once: %s, want doubt", got)
		}
		if got := outcomeOf(AwaitVerdict(t.Context(), prove)); got != "gone" {
			t.Errorf("after the wait: %s, want gone", got)
		}
	})
}

func TestWhatWasCreatedIsAwaitedForAsLongAsReadsMayLag(t *testing.T) {
	for lag, want := range map[time.Duration]error{0: nil, MaxLag - time.Second: nil, 2 * MaxLag: ErrNotShown} {
		synctest.Test(t, func(t *testing.T) {
			cloud := sim.New(sim.Options{})
			client := connectTo(t, cloud)
			cloud.Configure(func(o *sim.Options) { o.ReadLag = map[sim.Service]time.Duration{sim.Nova: lag} })
			server := cloud.AddServer(sim.ServerSpec{Name: "web"})

			err := AwaitCreated(t.Context(), "server web", ByID(client, openstack.AllServers(), server.ID))
			unnamed := err != nil && !strings.Contains(err.Error(), "server web")
			if !errors.Is(err, want) || unnamed {
				t.Errorf("with a lag of %s: %v, want %v", lag, err, want)
			}
		})
	}
}

func TestRecentRemembersUntilReadsHaveCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recent Recent
		recent.Add("web", "1234")
		recent.Add("deleted", "5678")
		recent.Forget("deleted")
		time.Sleep(MaxLag - time.Second)
		if id, ok := recent.Get("web"); !ok || id != "1234" {
			t.Errorf("within the lag: %q, %v", id, ok)
		}
		if _, ok := recent.Get("deleted"); ok {
			t.Error("what was forgotten is remembered")
		}
		time.Sleep(time.Second)
		if _, ok := recent.Get("web"); ok {
			t.Error("it is remembered past the lag")
		}
	})
}
