package infra

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cleat/internal/lb/owner"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func (s *scene) addCertificate(clusterID string) sim.Secret {
	name := owner.CertificateName{ClusterID: clusterID, OwnerHash: "a", SourceHash: "b", Fingerprint: "c"}
	return s.cloud.AddSecret(sim.Secret{Name: name.String()})
}

// addSharedClass makes what the controller would for a shared IngressClass, and returns the load balancer's ID.
func (s *scene) addSharedClass(secret sim.Secret) string {
	record := s.record()
	name := fmt.Sprintf("cleat_v1_IngressClass_%s-%s__public", testName, record.ID)
	return s.post(sim.Octavia, "/v2.0/lbaas/loadbalancers", `{"loadbalancer": {"name": %q, "vip_subnet_id": %q,
		"tags": [%[1]q, "cleat.v1.created=%[3]s/IngressClass//public/0a1b2c3d"], "listeners": [{"tags": [%[1]q],
		"protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": %[4]q}]}}`,
		name, record.Layout.SubnetID, record.ID, secret.Ref(sim.BaseURL))
}

func TestCertificatesGoAfterTheirLoadBalancers(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{Durations: sim.LabDurations()}, func(t *testing.T, s *scene) {
		s.addCertificate("another")
		borrowed := s.addCertificate(s.record().ID)
		s.post(sim.Octavia, "/v2.0/lbaas/loadbalancers", `{"loadbalancer": {"vip_subnet_id": %q, "listeners": [
			{"protocol": "TERMINATED_HTTPS", "protocol_port": 443, "sni_container_refs": [%q]}]}}`,
			s.cloud.Seed().SubnetID, borrowed.Ref(sim.BaseURL))
		s.baseline()
		s.update()
		s.addCertificate(s.record().ID)
		presented := s.addCertificate(s.record().ID)
		id := s.addSharedClass(presented)

		s.cloud.SetHook(func(r sim.Request) sim.Fault {
			isIt := func(b sim.LoadBalancer) bool { return b.ID == id }
			if r.Method == http.MethodDelete && r.Service == sim.Barbican && slices.ContainsFunc(s.cloud.LoadBalancers(), isIt) {
				t.Errorf("%s came before the load balancer had gone", r)
			}
			return sim.Fault{}
		})
		plan, _, err := s.tearDown(Teardown{})
		if err != nil {
			t.Fatal(err)
		}

		lines := map[string]string{}
		for _, c := range plan.Changes {
			lines[c.ID] = c.Action + " " + c.Kind
		}
		same(t, "the plan", []string{lines[id], lines[presented.ID], lines[borrowed.ID]}, []string{
			Delete + " load balancer of an IngressClass", Delete + " certificate in Barbican", Keep + " certificate in Barbican",
		})
		same(t, "the secrets that stay", len(s.cloud.Secrets()), 2)
	})
}

func TestABarbicanThatFailsStopsOnlyAClusterWithCertificates(t *testing.T) {
	t.Parallel()
	play(t, sim.Options{}, func(t *testing.T, s *scene) {
		s.update()
		id := s.addSharedClass(s.cloud.AddSecret(sim.Secret{}))
		s.cloud.SetHook(simtest.Always(simtest.Match(sim.Barbican, "GET", "/secrets"), sim.Fault{Status: 503}))
		_, _, err := s.tearDown(Teardown{})
		wantWords(t, err, "list secrets")

		simtest.ByHand(t, s.cloud, sim.Octavia, http.MethodDelete, "/v2.0/lbaas/loadbalancers/"+id+"?cascade=true", "")
		plan, _, err := s.tearDown(Teardown{})
		if err != nil || !strings.Contains(strings.Join(plan.Warnings, " "), "stay in Barbican") {
			t.Errorf("it ended with %v, and the plan is %v; want a warning", err, plan)
		}
	})
}
