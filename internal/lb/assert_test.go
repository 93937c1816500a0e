package lb

import (
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

// wantCleanWrites wants do to send no write twice, to have none refused, and to leave no part pending or in ERROR.
func (s *simCluster) wantCleanWrites(what string, do func()) {
	s.Helper()
	sent := map[string]bool{}
	for _, w := range s.writesOf(do) {
		request := w.Method + " " + w.Path + " " + w.Body
		if sent[request] || w.Status >= http.StatusBadRequest {
			s.Errorf("%s: sent twice, or refused with %d: %s", what, w.Status, request)
		}
		sent[request] = true
	}
	s.wantNoNotices()

	for _, b := range s.LoadBalancers() {
		statuses := []string{b.ProvisioningStatus}
		for _, l := range b.Listeners {
			statuses = append(statuses, l.ProvisioningStatus)
		}
		for _, pool := range b.Pools {
			statuses = append(statuses, pool.ProvisioningStatus)
			for _, m := range pool.Members {
				statuses = append(statuses, m.ProvisioningStatus)
			}
		}
		if len(slices.Compact(statuses)) != 1 || statuses[0] != "ACTIVE" {
			s.Errorf("%s: the parts are %q", what, statuses)
		}
	}
}

func (s *simCluster) writesOf(do func()) sim.Requests {
	s.Helper()
	before := len(s.Requests().Writes())
	do()
	return s.Requests().Writes()[before:]
}

func (s *simCluster) wantNoWrites(do func()) {
	s.Helper()
	s.wantWrites(s.writesOf(do))
}

// wantWrites compares writes, each given as its method and the kind of resource.
func (s *simCluster) wantWrites(writes sim.Requests, want ...string) {
	s.Helper()
	var got []string
	for _, r := range writes {
		kinds := slices.DeleteFunc(strings.Split(r.Path, "/"), func(part string) bool { return len(part) > 30 })
		got = append(got, r.Method+" "+kinds[len(kinds)-1])
	}
	if !slices.Equal(got, want) {
		s.Errorf("want the writes %q, got:\n%s", want, writes)
	}
}

func (s *simCluster) wantError(err error, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), s.expand(part)) {
			s.Errorf("want an error with %q, got: %v", part, err)
		}
	}
}

// wantRefusal wants a pass to fail and to write nothing.
func (s *simCluster) wantRefusal(service *corev1.Service, parts ...string) {
	s.Helper()
	var err error
	s.wantNoWrites(func() { err = s.pass(service) })
	s.wantError(err, parts...)
}

func (s *simCluster) wantNotice(reason, part string) {
	s.Helper()
	matches := func(n Notice) bool { return n.Reason == reason && strings.Contains(n.Message, part) }
	if !slices.ContainsFunc(s.last.Notices, matches) {
		s.Errorf("want the notice %s with %q, got %q", reason, part, s.last.Notices)
	}
}

func (s *simCluster) wantCounts(loadBalancers, floatingIPs, groups int) {
	s.Helper()
	got := [3]int{len(s.LoadBalancers()), len(s.FloatingIPs()), len(s.SecurityGroups())}
	want := [3]int{loadBalancers, floatingIPs, groups}
	if got != want {
		s.Errorf("load balancers, floating IPs and security groups: got %v, want %v", got, want)
	}
}

func (s *simCluster) wantAddress(service *corev1.Service, want string) {
	s.Helper()
	if ingress := service.Status.LoadBalancer.Ingress; len(ingress) == 0 || ingress[0].IP != want {
		s.Errorf("the status is %v, want %s", ingress, want)
	}
	b := s.loadBalancerOf(service)
	leadsToVIP := func(f sim.FloatingIP) bool { return f.FloatingIPAddress == want && f.PortID == b.VIPPortID }
	if b.VIPAddress != want && !slices.ContainsFunc(s.FloatingIPs(), leadsToVIP) {
		s.Errorf("%s does not lead to the load balancer", want)
	}
}

func (s *simCluster) wantNoNotices() {
	s.Helper()
	if slices.ContainsFunc(s.last.Notices, func(n Notice) bool { return !n.Routine() }) {
		s.Errorf("want no warning, got %q", s.last.Notices)
	}
}
