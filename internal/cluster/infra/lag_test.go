package infra

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

var laggingServices = []sim.Service{sim.Octavia, sim.Neutron, sim.Nova, sim.Cinder, sim.Keystone}

func withEveryKind(c *spec.Cluster) { c.SSH.PublicKey, c.Groups[1].RootVolume.SizeGB = testKey, 10 }

// countsWithoutFaults is what a build gives on a cloud that behaves.
func countsWithoutFaults(t *testing.T, options sim.Options,
	changes ...func(*spec.Cluster)) (resourceCounts map[string]int) {
	t.Helper()
	play(t, options, func(_ *testing.T, s *scene) {
		s.update()
		resourceCounts = s.resourceCounts()
	}, changes...)
	return resourceCounts
}

func TestLaggingOctaviaGivesOneLoadBalancer(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.lagReads(250*time.Millisecond, sim.Octavia)
		s.update()
		same(t, "load balancers", len(s.cloud.LoadBalancers()), 1)
		s.delete()
	}, small)
}

func TestLaggingReadsRepeatNoWrite(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]sim.Options{
		"Octavia": {}, "Contrail": sim.Contrail(), "no load balancers": sim.NoLoadBalancers(),
	} {
		whole := countsWithoutFaults(t, options, small, withEveryKind)
		for _, services := range [][]sim.Service{{sim.Neutron}, laggingServices} {
			t.Run(fmt.Sprint(name, services), func(t *testing.T) {
				play(t, options, func(t *testing.T, s *scene) {
					s.lagReads(20*time.Second, services...)
					s.ok(s.tryUpdate(t.Context(), ""))
					conflicts := s.cloudWrites().Where(func(r sim.Request) bool { return r.Status == http.StatusConflict })
					same(t, "conflicts", conflicts.String(), sim.Requests{}.String())
					s.updateOnlyTheState()
					same(t, "resources", s.resourceCounts(), whole)

					s.edit(func(c *spec.Cluster) {
						c.API.Access, c.Network.DNSServers = []string{"192.0.2.0/24"}, []string{"192.0.2.53"}
					})
					s.update()
					narrowed := s.resourceCounts()
					s.join()
					s.ok(s.tryUpdate(t.Context(), "dev-control-plane-1"))
					s.join()
					s.setStage(state.Released, "dev-control-plane-1")
					s.update()
					same(t, "resources after a replacement", s.resourceCounts(), narrowed)
					s.delete()
				}, small, withEveryKind)
			})
		}
	}
}

func TestARunStraightAfterAnInterruptedOneMakesNoDuplicate(t *testing.T) {
	t.Parallel()
	whole := countsWithoutFaults(t, sim.Options{}, small, withEveryKind)
	for n, more := 1, true; more && !t.Failed(); n++ {
		play(t, sim.Options{}, func(t *testing.T, s *scene) {
			s.lagReads(5*time.Second, laggingServices...)
			more = s.interrupt(n, false, true, func(ctx context.Context) error { return s.tryUpdate(ctx, "") })
			s.ok(s.tryUpdate(t.Context(), ""))
			same(t, fmt.Sprint("resources after a cut at write ", n), s.resourceCounts(), whole)
		}, small, withEveryKind)
	}
}

func TestACreateThatAnswers500IsLookedForUntilTheLagIsOver(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.lagReads(10*time.Second, sim.Neutron)
		var failed bool
		s.transport = roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := s.cloud.RoundTrip(r)
			if err == nil && r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/routers") && !failed {
				failed, response.StatusCode = true, http.StatusInternalServerError
			}
			return response, err
		})
		s.ok(s.tryUpdate(t.Context(), ""))
		same(t, "creates", len(s.cloud.Requests().Where(simtest.Match(sim.Neutron, http.MethodPost, "/routers"))), 1)
		same(t, "the create failed", failed, true)
	}, small)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestALaggingKeystoneKeepsTheCredentialRecorded(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		s.lagReads(5*time.Second, sim.Keystone)
		var id string
		s.ok(s.with(t.Context(), func(ctx context.Context, p *Provisioner) error {
			issued, err := p.IssueCredential(ctx)
			id = issued.ID
			return err
		}))
		s.updateOnlyTheState()
		same(t, "the credential's owner", CredentialOwner(s.record(), id), s.cloud.Seed().UserID)
		s.delete()
	}, small)
}
