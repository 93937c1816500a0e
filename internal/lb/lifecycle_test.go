package lb

import (
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

func TestAServiceIsPublishedAndDeletedWithoutLeftovers(t *testing.T) {
	for name, options := range map[string]sim.Options{
		"usual":         {},
		"awkward lists": {PageSize: 1, IgnoreFilters: true, Shuffle: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, options, "", func(s *simCluster) {
				ports := len(s.Ports())
				web := s.service("web")
				web.Spec.Ports = append(web.Spec.Ports, udp(80))
				s.wantWrites(s.converge(web), "POST loadbalancers", "POST floatingips")
				s.wantView(web, "80/TCP members [node-0:30080 node-1:30080]", "80/UDP members [node-0:31080 node-1:31080]",
					"80/TCP members on [<nodes>]", "80/TCP from []", "80/TCP no monitor", "status [FLOATING/VIP]")
				s.wantAddress(web, s.FloatingIPs()[0].FloatingIPAddress)
				if len(s.last.Notices) > 0 {
					s.Errorf("a plain Service got the notices %q", s.last.Notices)
				}
				s.wantWrites(s.writesOf(func() { s.remove(web) }), "DELETE floatingips", "DELETE loadbalancers")
				s.wantCounts(0, 0, 0)
				if len(s.Ports()) != ports || len(web.Annotations) > 0 {
					s.Errorf("left over: %d ports, and the annotations %v", len(s.Ports())-ports, web.Annotations)
				}
			})
		})
	}
}

func TestDeletingWhatIsAlreadyGoneSucceeds(t *testing.T) {
	simulate(t, sim.Options{}, managedGroups, func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.byHand(sim.Octavia, http.MethodDelete, "/loadbalancers/"+s.loadBalancerOf(web).ID+"?cascade=true", "")
		s.DeleteServer(s.nodes[0].ServerID)
		s.remove(web)
		s.wantCounts(0, 0, 0)
		s.wantNoWrites(func() { s.remove(web) })
	})
}

func TestEditsAndDriftConverge(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "timeout-client-data=7", "lb-method=SOURCE_IP", internal)
		web.Spec.Ports, web.Spec.SessionAffinity = []corev1.ServicePort{tcp(443)}, corev1.ServiceAffinityClientIP
		s.converge(web)
		s.wantView(web, "443/TCP timeouts 7 50000 5000 0", "443/TCP pool TCP SOURCE_IP", "443/TCP sticky true",
			"!80/", "status [VIP/VIP]")
		s.wantCounts(1, 0, 0)

		want := s.view(web)
		for _, drift := range []func(*sim.LoadBalancer) (method, path, body string){
			func(b *sim.LoadBalancer) (_, _, _ string) { return http.MethodDelete, "/pools/" + b.Pools[0].ID, "" },
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodDelete, "/listeners/" + b.Listeners[0].ID, ""
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodPut, "/pools/" + b.Pools[0].ID + "/members",
					`{"members": [{"address": "10.0.9.9", "protocol_port": 1}]}`
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodPut, "/listeners/" + b.Listeners[0].ID,
					`{"listener": {"connection_limit": 1, "allowed_cidrs": ["10.0.0.0/8"]}}`
			},
			func(b *sim.LoadBalancer) (_, _, _ string) {
				return http.MethodDelete, "/loadbalancers/" + b.ID + "?cascade=true", ""
			},
		} {
			address := addressOf(web)
			method, path, body := drift(s.loadBalancerOf(web))
			s.byHand(sim.Octavia, method, path, body)
			s.converge(web)
			s.wantAddress(web, address)
			if s.view(web) != want {
				s.Errorf("after %s %s:\n%s", method, path, s.view(web))
			}
		}
	})
}

func TestRepairLeavesWhatOthersSet(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", "x-forwarded-for=true")
		s.converge(web)
		b := s.loadBalancerOf(web)
		pool := "/pools/" + b.Pools[0].ID
		s.byHand(sim.Octavia, http.MethodPut, "/listeners/"+b.Listeners[0].ID,
			`{"listener": {"insert_headers": {"X-Forwarded-Port": "true"}}}`)
		s.byHand(sim.Octavia, http.MethodPut, pool+"/members/"+b.Pools[0].Members[0].ID, `{"member": {"weight": 9}}`)
		s.byHand(sim.Octavia, http.MethodPost, "/healthmonitors",
			`{"healthmonitor": {"name": "mine", "pool_id": "`+b.Pools[0].ID+`", `+
				`"type": "PING", "delay": 5, "timeout": 3, "max_retries": 1}}`)
		s.byHand(sim.Octavia, http.MethodPost, "/listeners",
			`{"listener": {"loadbalancer_id": "`+b.ID+`", "protocol": "TCP", "protocol_port": 22}}`)
		s.addNodes(2)
		s.converge(web)
		s.wantView(web, "80/HTTP headers map[X-Forwarded-For:true X-Forwarded-Port:true]",
			"80/HTTP monitor PING", "22/TCP limit -1",
			"80/HTTP members [node-0:30080*9 node-1:30080 node-2:30080 node-3:30080]")
	})
}
