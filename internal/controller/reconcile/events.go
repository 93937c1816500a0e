package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/flowcontrol"

	"cleat/internal/clip"
)

const (
	// RecentEvents is how many Events are kept to count their repeats. Of the library's 4,096, most would be of objects
	// that are long gone.
	RecentEvents = 256
	// FailureBurst is how many Events an object's failures give at once. The library has such a limit too, but cannot
	// keep to it when more objects fail than it remembers.
	FailureBurst = 25
	// FailureRepeat is the time between an object's Events of failure after that.
	FailureRepeat = 5 * time.Minute
	// renewAfter is when an Event that still holds is recorded again. By default, an Event expires after an hour.
	renewAfter = 45 * time.Minute
)

// Event is something that a pass has to tell about its object.
type Event struct {
	Warning bool
	Reason  string
	Message string
}

// Broadcaster sends Events to the API server.
type Broadcaster struct {
	events record.EventBroadcaster
}

// StartBroadcaster returns one that works until it is stopped or ctx ends.
func StartBroadcaster(ctx context.Context, kube kubernetes.Interface) *Broadcaster {
	correlation := record.CorrelatorOptions{LRUCacheSize: RecentEvents}
	events := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(correlation))
	events.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	return &Broadcaster{events: events}
}

// Stop ends the Broadcaster.
func (b *Broadcaster) Stop() { b.events.Shutdown() }

// Recorder returns one whose Events name a component as their source.
func (b *Broadcaster) Recorder(component string) Recorder {
	return Recorder{events: b.events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component})}
}

// Recorder records Events under one source.
type Recorder struct {
	events record.EventRecorder
}

// Record records an Event on an object, and shortens a message that is too long for that.
func (r Recorder) Record(object runtime.Object, event Event) {
	eventType := corev1.EventTypeNormal
	if event.Warning {
		eventType = corev1.EventTypeWarning
	}
	r.events.Event(object, eventType, event.Reason, clip.Middle(event.Message, clip.MaxEvent))
}

// History remembers what was told about one object, so that its passes do not flood it with Events.
// It is not safe for concurrent use, which the passes of one object do not need.
type History struct {
	toldAt   map[Event]time.Time
	failures flowcontrol.PassiveRateLimiter
}

// NewHistory returns that of an object about which nothing was told.
func NewHistory() *History {
	perSecond := float32(1 / FailureRepeat.Seconds())
	return &History{
		toldAt:   map[Event]time.Time{},
		failures: flowcontrol.NewTokenBucketPassiveRateLimiter(perSecond, FailureBurst),
	}
}

// TakeDue returns those of a pass's Events that are new or about to expire, and notes them as told.
//
// An Event that a pass no longer gives has ceased to hold, and is new if it comes back. That is not so after a pass
// that has failed, which may not have got as far.
func (h *History) TakeDue(events []Event, passFailed bool) []Event {
	maps.DeleteFunc(h.toldAt, func(event Event, told time.Time) bool {
		hasCeased := !passFailed && !slices.Contains(events, event)
		return hasCeased || time.Since(told) > renewAfter
	})

	var due []Event
	for _, event := range events {
		if _, told := h.toldAt[event]; !told {
			h.toldAt[event] = time.Now()
			due = append(due, event)
		}
	}
	return due
}

// IsDue reports whether TakeDue would return an Event, and notes nothing.
func (h *History) IsDue(event Event) bool {
	toldAt, told := h.toldAt[event]
	return !told || time.Since(toldAt) > renewAfter
}

// AllowFailure uses up one of the object's Events of failure, and reports whether there was one left.
func (h *History) AllowFailure() bool { return h.failures.TryAccept() }
