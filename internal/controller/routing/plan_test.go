package routing

import (
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/controller/plan"
	"cleat/internal/routed"
)

// plan fails the test if the plan writes anything, or lacks a line.
func (r *rig) plan(options routed.Options, patterns ...string) *plan.Report {
	r.Helper()
	cloud := r.connect(r.Context())
	defer cloud.Close()
	r.takeWrites()
	options.ReadSecrets = true
	report, err := plan.Make(r.Context(), plan.Options{
		Kube:              r.cluster.Client,
		Dynamic:           r.dynamic,
		Cloud:             cloud,
		Config:            options.Config,
		ClusterName:       options.ClusterName,
		ServiceController: true,
		Routed:            options,
	})
	r.check(err)
	r.wantNoWrites("the plan")

	var table strings.Builder
	r.check(report.WriteTable(&table))
	for _, pattern := range patterns {
		if !regexp.MustCompile(strings.ReplaceAll(pattern, " ", " +")).MatchString(table.String()) {
			r.Errorf("no line %q in:\n%s", pattern, &table)
		}
	}
	return report
}

func testPlan(r *rig) {
	r.allowSecrets()
	r.issue("tls", "shop.example.com")
	r.addBackend("web")
	r.addGateway("", httpListener+`, {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]}}`)
	r.addRoute("web", "/shop", "web")
	r.addRefusedRoute("stray")
	r.addIngress("shop", `annotations: {kubernetes.io/ingress.class: openstack}`, "")
	r.plan(r.routed, `/edge create set Service test-\d+/cleat-web-`, `/shop create`,
		`create load balancer`, `Refused: HTTPRoute test-\d+/stray: NoMatchingParent`)

	r.start()
	r.awaitAccepted("web", metav1.ConditionTrue)
	r.awaitAddressOf("shop", r.loadBalancerOf("Ingress", "shop"))
	r.stop()
	r.plan(r.routed, `/edge keep`, `/shop keep`, `The controller would change nothing`)

	turnedOff := r.routed
	turnedOff.Gateways, turnedOff.Ingresses = false, false
	report := r.plan(turnedOff)
	if len(report.Gateways)+len(report.Ingresses)+len(report.Leftovers) > 0 || len(report.Warnings) != 2 {
		r.Errorf("without the two controllers, the plan is %+v", report)
	}

	r.issue("tls", "shop.example.com")
	r.addRoute("blog", "/blog", "web")
	r.remove("Ingress", "shop")
	r.plan(r.routed, `/edge update`, `create policy of HTTPRoute test-\d+/blog`, `create .*Secret test-\d+/tls`,
		`/shop delete`, `delete load balancer`)
}
