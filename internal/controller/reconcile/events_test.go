package reconcile

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"cleat/internal/clip"
)

func TestAnEventIsDueWhenItIsNewOrAboutToExpire(t *testing.T) {
	a, b := Event{Reason: "A"}, Event{Reason: "B"}
	passes := []struct {
		what   string
		after  time.Duration
		failed bool
		events []Event
		want   []Event
	}{
		{what: "new, and given twice", events: []Event{a, a}, want: []Event{a}},
		{what: "one more", after: time.Minute, events: []Event{a, b}, want: []Event{b}},
		{what: "not yet expiring", after: renewAfter - time.Minute, events: []Event{a, b}},
		{what: "the older is renewed", after: time.Second, events: []Event{a, b}, want: []Event{a}},
		{what: "a failed pass gives none", failed: true},
		{what: "they have held all along", events: []Event{a, b}},
		{what: "one ceases", events: []Event{b}},
		{what: "it comes back", events: []Event{a, b}, want: []Event{a}},
	}

	synctest.Test(t, func(t *testing.T) {
		history := NewHistory()
		for _, pass := range passes {
			time.Sleep(pass.after)
			for _, event := range pass.events {
				if due := history.IsDue(event); due != slices.Contains(pass.want, event) {
					t.Errorf("%s: IsDue(%v) is %t", pass.what, event, due)
				}
			}
			if got := history.TakeDue(pass.events, pass.failed); !slices.Equal(got, pass.want) {
				t.Errorf("%s: got %v, want %v", pass.what, got, pass.want)
			}
		}
	})
}

func TestFailuresGiveABurstOfEventsAndThenFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		history := NewHistory()
		wantAllowed := func(want int) {
			t.Helper()
			got := 0
			for range 2 * FailureBurst {
				allowed := history.AllowFailure()
				if allowed {
					got++
				}
			}
			if got != want {
				t.Errorf("%d failures were allowed, want %d", got, want)
			}
		}

		wantAllowed(FailureBurst)
		time.Sleep(FailureRepeat - time.Second)
		wantAllowed(0)
		time.Sleep(2 * time.Second)
		wantAllowed(1)
		time.Sleep(24 * time.Hour)
		wantAllowed(FailureBurst)
	})
}

func TestARecordedEventHasItsSourceAndTypeAndFitsTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewSimpleClientset()
		// The fake takes an Event only through a client for its own namespace.
		kube.PrependReactor("create", "events", func(action clienttesting.Action) (bool, runtime.Object, error) {
			event := action.(clienttesting.CreateAction).GetObject()
			return true, event, kube.Tracker().Add(event)
		})
		broadcaster := StartBroadcaster(t.Context(), kube)
		defer broadcaster.Stop()

		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "web"}}
		recorder := broadcaster.Recorder("tester")
		for _, eventType := range []string{corev1.EventTypeNormal, corev1.EventTypeWarning} {
			recorder.Record(node, Event{
				Warning: eventType == corev1.EventTypeWarning,
				Reason:  eventType,
				Message: strings.Repeat("x", 2*clip.MaxEvent),
			})
			time.Sleep(time.Second)
		}

		list, err := kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil || len(list.Items) != 2 {
			t.Fatalf("the Events are %v, with the error %v", list, err)
		}
		for _, event := range list.Items {
			if event.Type != event.Reason || event.Source.Component != "tester" || len(event.Message) != clip.MaxEvent {
				t.Errorf("the Event is %v", event)
			}
		}
	})
}
