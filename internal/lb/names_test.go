package lb

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

func TestNamesAreThoseOfCloudProviderOpenStack(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web", monitored)
		s.converge(web)
		b, group := s.loadBalancerOf(web), s.SecurityGroups()[0]
		const name = "kube_service_kubernetes_shop_web"
		want := []string{
			name, "Kubernetes external service shop/web from cluster kubernetes",
			"cleat.v1.created=cluster-a/shop/web/8a452e2e " + name,
			"listener_0_" + name, name, "pool_0_" + name, "monitor_0_" + name, "node-0",
			"Floating IP for Kubernetes external service shop/web from cluster kubernetes [cleat.v1 cluster-a/cluster-a-web]",
			"lb-sg-cluster-a-web-shop-web", "Security Group for shop/web Service LoadBalancer in cluster kubernetes",
		}
		got := []string{
			b.Name, b.Description, strings.Join(slices.Sorted(slices.Values(b.Tags)), " "),
			b.Listeners[0].Name, strings.Join(b.Listeners[0].Tags, " "),
			b.Pools[0].Name, b.Pools[0].Monitor.Name, b.Pools[0].Members[0].Name,
			s.FloatingIPs()[0].Description, group.Name, group.Description,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			s.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestLongAndNonASCIINamesConverge(t *testing.T) {
	for _, version := range []string{"2.4", "2.26"} {
		simulate(t, sim.Options{OctaviaVersion: version}, managedGroups, func(s *simCluster) {
			s.cluster.Name = "pr_öd &name=" + strings.Repeat("é", 100)
			s.restart()
			web := s.service(strings.Repeat("w", 63), monitored)
			s.converge(web)
			web.Spec.Ports = []corev1.ServicePort{tcp(81)}
			s.converge(web)
			s.wantView(web, "81/TCP monitor TCP", "!80/")

			s.remove(web)
			s.wantCounts(0, 0, 0)
		})
	}
}

// These texts are in users' clouds, and must never change.
func TestKeptMarksStayReadable(t *testing.T) {
	for _, description := range []string{
		"Kept for Kubernetes Service shop/web from cluster kubernetes [cleat.v1.keep cluster-a/cluster-a-web]",
		"Kept from Kubernetes Service shop/web",
	} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			const tags = webName + " cleat.v1.created=cluster-a/shop/web/8a452e2e"
			web := s.addExisting(existingLB{tags: tags, floating: description})
			s.annotate(web, "keep-floatingip=true")
			s.wantWrites(s.converge(web))

			s.annotate(web, "keep-floatingip")
			s.remove(web)
			s.wantCounts(0, 1, 0)
		})
	}
}

// These texts are in users' clouds. Add samples of a new version, and never change these.
func TestVersion1MarksStayReadable(t *testing.T) {
	const floating = "Floating IP for Kubernetes external service shop/web from cluster kubernetes " +
		"[cleat.v1 cluster-a/cluster-a-web]"
	for name, test := range map[string]struct {
		version string
		found   existingLB
		ask     func(*corev1.Service)
		remains int
	}{
		"created": {
			found: existingLB{tags: webName + " cleat.v1.created=cluster-a/shop/web/8a452e2e", floating: floating},
		},
		"no tags": {
			version: "2.4",
			found: existingLB{
				tags: "-", listenerTags: "-", floating: floating,
				description: "Text cleat.v1.created=cluster-a/shop/web/8a452e2e",
			},
		},
		"adopted": {
			found: existingLB{tags: webName + " cleat.v1.adopted=cluster-a/shop/web/8a452e2e"},
			ask:   makeLocal,
		},
		"guest": {
			found: existingLB{
				name: "mine", tags: webName + " cleat.v1.guest=cluster-a/shop/web/8a452e2e", floating: "-",
			},
			remains: 1,
		},
		"on a foreign one": {
			found: existingLB{
				name: "mine", tags: webName + " cleat.v1.adopted-guest=cluster-a/shop/web/8a452e2e", floating: "-",
			},
			ask:     makeLocal,
			remains: 1,
		},
		"held": {
			found: existingLB{
				tags: webName + " cleat.v1.adopted=cluster-a/shop/web/8a452e2e " +
					"cleat.v1.held=97375646.affinity.b5bea41b",
			},
			ask: func(web *corev1.Service) { web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{OctaviaVersion: test.version}, "", func(s *simCluster) {
				web := s.addExisting(test.found)
				if test.ask != nil {
					test.ask(web)
				}
				if test.remains == 0 { // the mark alone must find it
					web.Annotations, web.Status = nil, corev1.ServiceStatus{}
				}
				s.wantWrites(s.converge(web))

				s.remove(web)
				s.wantCounts(test.remains, test.remains, 0)
			})
		})
	}
	t.Run("draining", func(t *testing.T) {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			web := s.addExisting(existingLB{tags: webName + " cleat.v1.created=cluster-a/shop/web/8a452e2e"})
			pool := s.LoadBalancer(web.Annotations[lbservice.IDAnnotation]).Pools[0]
			// The simulated clock starts in the year 2000, so this drain began an hour ago.
			s.byHand(sim.Octavia, http.MethodPut, "/pools/"+pool.ID+"/members/"+pool.Members[0].ID,
				`{"member": {"name": "cleat.v1.draining=946681200/node-0", "weight": 0}}`)
			s.nodes[0].Leaving = true
			s.wantWrites(s.converge(web), "DELETE members")
		})
	})
}
