package lb

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

func TestAServiceRestoredWithItsStatusLeavesTheLiveLoadBalancerAlone(t *testing.T) {
	for _, twinNodes := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			theirs, other := s.addExisting(existingLB{}), s.otherCluster()
			if twinNodes { // the same names and addresses, on another network
				other.nodes[0].Name, other.nodes[0].Addresses = s.nodes[0].Name, s.nodes[0].Addresses
			}
			restored := theirs.DeepCopy()
			restored.UID, restored.Spec.LoadBalancerIP = "restored", addressOf(theirs)
			other.wantRefusal(restored, "none of its members is a Node of this one", "without its status")
			other.wantNoWrites(func() { other.remove(restored) })
			other.wantNotice(reasonLeftAlone, s.loadBalancerOf(theirs).ID)
		})
	}
}

func TestTwoClustersOfOneNameLeaveEachOtherAlone(t *testing.T) {
	for _, version := range []string{"2.4", "2.26"} {
		simulate(t, sim.Options{OctaviaVersion: version}, managedGroups, func(s *simCluster) {
			other := s.otherCluster()
			ours, theirs := s.service("web"), other.service("web")
			s.converge(ours)
			other.converge(theirs)
			s.wantCounts(2, 2, 2)
			s.wantWrites(s.converge(ours))

			before, id := other.view(theirs), theirs.Annotations[lbservice.IDAnnotation]

			s.annotate(ours, "load-balancer-id="+id)
			s.wantRefusal(ours, "another cluster", "--cluster-id=cluster-b")
			writes := s.writesOf(func() { s.remove(ours) })
			if strings.Contains(writes.String(), id) || other.view(theirs) != before {
				s.Errorf("the deletion touched the other cluster's load balancer:\n%s", writes)
			}
			s.wantNotice(reasonLeftAlone, id)
			s.wantCounts(1, 1, 1)
			other.wantAddress(theirs, addressOf(theirs))
		})
	}
}

func TestAnotherProjectsLoadBalancerIsNeverTouched(t *testing.T) {
	simulate(t, sim.Options{IgnoreFilters: true}, "", func(s *simCluster) {
		project := s.AddProject("other")
		network := s.AddNetwork(sim.NetworkSpec{ProjectID: project.ID})
		subnet := s.AddSubnet(sim.SubnetSpec{NetworkID: network.ID, CIDR: "10.9.0.0/24"})
		s.Do(project.ID, sim.Octavia, http.MethodPost, "/v2/lbaas/loadbalancers",
			`{"loadbalancer": {"name": "kube_service_kubernetes_shop_web", `+
				`"tags": ["cleat.v1.created=cluster-a/shop/web/8a452e2e"], "vip_subnet_id": "`+subnet.ID+`"}}`)
		s.Settle()
		theirs := s.LoadBalancers()[0].ID
		s.AddUser(sim.User{Name: "root", Password: "secret", Admin: true, ProjectIDs: []string{s.Seed().ProjectID}})
		s.settings = "[Global]\nusername = root\npassword = secret\n"
		s.restart()

		web := s.service("web", "load-balancer-id="+theirs)
		s.wantRefusal(web, "belongs to another project")

		s.annotate(web, "load-balancer-id")
		s.converge(web)
		s.wantCounts(2, 1, 0)

		s.remove(web)
		left := s.LoadBalancers()
		if len(left) != 1 || left[0].ID != theirs || strings.Contains(s.Requests().Writes().String(), theirs) {
			s.Errorf("the other project's load balancer was touched:\n%s", s.Requests().Writes())
		}
	})
}

func TestAManifestCopiedFromAClusterWithoutCleatTakesNothing(t *testing.T) {
	for _, dropped := range []string{"none", "load-balancer-id"} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			theirs, other := s.addExisting(existingLB{}), s.otherCluster()
			copied := other.service("web")
			copied.Annotations = maps.Clone(theirs.Annotations)
			other.annotate(copied, dropped)
			other.wantRefusal(copied, "another cluster's", "apply-held-changes")
			other.wantNoWrites(func() { other.remove(copied) })
			other.wantNotice(reasonLeftAlone, "stays")

			theirs.Status = corev1.ServiceStatus{} // its members speak for the cluster that it does serve
			s.wantWrites(s.converge(theirs), "PUT loadbalancers")
		})
	}
}
