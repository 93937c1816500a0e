//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// settle waits until the controller has nothing left to do, and Octavia has finished.
func (s *site) settle() {
	s.t.Helper()
	awaitOctavia(s.t, "the controller to finish", func(context.Context) error {
		time.Sleep(2 * time.Second) // a plan costs the lab some twenty requests
		s.loadBalancerTrees()
		plan, output, err := s.plan(s.cluster, s.config, s.flags())
		if err == nil && plan.Summary != (planSummary{}) {
			return fmt.Errorf("the plan is %s", output)
		}
		return err
	})
	s.loadBalancerTrees()
}

// measure makes a change under traffic, waits for the controller, and logs what each client lost.
func (s *site) measure(what string, change func(), clients ...client) []tally {
	s.t.Helper()
	s.cluster.forgetEvents()
	earlier, began := len(s.writesBy(s.cleatAgent())), time.Now()
	octaviaBefore := len(s.octaviaWrites())
	tallies := during(func() {
		change()
		s.settle()
	}, clients...)
	writes := len(s.writesBy(s.cleatAgent())) - earlier
	for i, result := range tallies {
		s.t.Logf("%s (%s, %d writes): %s: %s", what, time.Since(began).Round(time.Second), writes, clients[i].scheme, result)
	}
	s.wantNoRefusedWrite(what, s.octaviaWrites()[octaviaBefore:])
	return tallies
}

// wantNoLoss is measure for a change that must cost no request, and raise no warning but those with the given reasons.
func (s *site) wantNoLoss(what string, change func(), clients []client, expectedWarnings ...string) {
	s.t.Helper()
	for i, result := range s.measure(what, change, clients...) {
		if result.lost > 0 {
			s.t.Errorf("%s: %s: %s", what, clients[i], result)
		}
	}
	s.wantWarnings(what, expectedWarnings...)
}

// edit returns a change of a Service, for measure.
func (s *site) edit(serviceName string, edit func(*corev1.Service)) func() {
	return func() { s.cluster.editService(serviceName, edit) }
}

// wantWarnings compares the reasons of the warnings since the last change began.
func (s *site) wantWarnings(what string, want ...string) {
	s.t.Helper()
	options := metav1.ListOptions{FieldSelector: "type=" + corev1.EventTypeWarning}
	var reasons, messages []string
	events := must(s.cluster.CoreV1().Events(metav1.NamespaceDefault).List(s.t.Context(), options))(s.t)
	for _, event := range events.Items {
		if event.InvolvedObject.Kind == "Service" && !slices.Contains(reasons, event.Reason) {
			reasons, messages = append(reasons, event.Reason), append(messages, event.Message)
		}
	}
	if err := difference(want, reasons); err != nil {
		s.t.Errorf("%s: the warnings %v\n%s", what, err, strings.Join(messages, "\n"))
	}
}

// octaviaWrites returns the controller's writes to Octavia as "METHOD PATH STATUS", oldest first.
func (s *site) octaviaWrites() []string {
	return slices.DeleteFunc(s.callsBy(s.cleatAgent(), "octavia"), isRead)
}

// wantNoRefusedWrite finds a write that came too early, and so had to be sent again.
func (s *site) wantNoRefusedWrite(what string, writes []string) {
	s.t.Helper()
	for _, write := range writes {
		if status := strings.Fields(write)[2]; !strings.HasPrefix(status, "2") {
			s.t.Errorf("%s: Octavia refused a write among %q", what, writes)
			return
		}
	}
}

// wantEachWriteOnce wants no object updated or deleted twice since the controller had made `earlier` writes to Octavia.
func (s *site) wantEachWriteOnce(what string, earlier int) {
	s.t.Helper()
	writes := s.octaviaWrites()[earlier:]
	s.wantNoRefusedWrite(what, writes)
	for i, write := range writes {
		if !strings.HasPrefix(write, "POST ") && slices.Contains(writes[:i], write) {
			s.t.Errorf("%s: %s was sent twice among %q", what, write, writes)
			return
		}
	}
}
