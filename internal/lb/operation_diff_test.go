package lb

import (
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/sim"
)

func TestAnUpdateHasItsOldAndNewValues(t *testing.T) {
	type change func(*simCluster, *corev1.Service)
	annotation := func(text string) change {
		return func(s *simCluster, web *corev1.Service) { s.annotate(web, text) }
	}
	for name, test := range map[string]struct {
		change change
		// want has a pattern for each field of the whole plan.
		want []string
	}{
		"a timeout":     {annotation("timeout-client-data=1000"), []string{"timeout_client_data: 50000 → 1000"}},
		"the algorithm": {annotation("lb-method=LEAST_CONNECTIONS"), []string{"lb_algorithm: ROUND_ROBIN → LEAST_CONN"}},
		"the monitor":   {annotation("health-monitor-delay=17"), []string{`delay: \d+ → 17`}},
		"affinity": {
			func(_ *simCluster, web *corev1.Service) { web.Spec.SessionAffinity = corev1.ServiceAffinityClientIP },
			[]string{`session_persistence: \(none\) → SOURCE_IP`},
		},
		"source ranges": {
			func(_ *simCluster, web *corev1.Service) { web.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"} },
			[]string{`allowed_cidrs: \S+ → 192.0.2.0/24`},
		},
		"a Node comes and another goes": {
			func(s *simCluster, _ *corev1.Service) {
				s.addNodes(1)
				s.nodes = s.nodes[1:]
			},
			[]string{`member \S+:30080: node-0 → \(none\)`, `member \S+:30080: \(none\) → node-2`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web", "enable-health-monitor=true")
				s.converge(web)
				test.change(s, web)
				plan, err := s.manager.Preview(s.Context(), s.modelOf(web))
				s.check(err)

				var lines []string
				for _, op := range plan.Operations {
					lines = append(lines, op.Diff().Lines()...)
				}
				for _, pattern := range test.want {
					if len(lines) != len(test.want) || !slices.ContainsFunc(lines, regexp.MustCompile(pattern).MatchString) {
						s.Errorf("want %q among %d fields, got %q", pattern, len(test.want), lines)
					}
				}
			})
		})
	}
}
