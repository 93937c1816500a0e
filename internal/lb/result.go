package lb

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/lb/model"
)

// retryWait is the pause before the next pass after a waitError.
const retryWait = 5 * time.Second

// Result is the outcome of a pass.
type Result struct {
	// LoadBalancerID is the load balancer that Ensure has found or made.
	LoadBalancerID string
	// Status is what the owner should show. Nil leaves its status as it is.
	Status  *model.Status
	Notices []Notice
	// Changed tells that the cloud was written to.
	Changed bool
	// Unfinished tells that EnsureInSteps has stopped part of the way. It then gives no Status.
	Unfinished bool
	// RecheckIn, if set, is the latest time for the next pass.
	RecheckIn time.Duration
	// Observation is for Diagnose. It is nil unless the pass has left the load balancer with nothing more to write.
	Observation *Observation
	// WasGuest tells that the owner has left a shared load balancer which it had named itself, and which still exists.
	WasGuest bool

	// hadCertificates tells that the owner has left a load balancer on which it terminated TLS.
	hadCertificates bool
}

// LeftBehind reports whether Delete has left a load balancer, or the owner's listeners, in the cloud.
func (r *Result) LeftBehind() bool {
	return slices.ContainsFunc(r.Notices, func(n Notice) bool { return n.Reason == reasonLeftAlone })
}

func (r *Result) addNotices(notices []Notice) {
	for _, n := range notices {
		if !slices.Contains(r.Notices, n) {
			r.Notices = append(r.Notices, n)
		}
	}
}

// finish returns the result, and asks for an early next pass if the error ends by itself.
func (r *Result) finish(err error) (Result, error) {
	if isWait(err) {
		r.RecheckIn = retryWait
	}
	return *r, err
}

// waitError is a failure that ends by itself, and so is retried without backing off.
type waitError struct{ error }

func (e waitError) Unwrap() error { return e.error }

func isWait(err error) bool {
	_, ok := errors.AsType[waitError](err)
	return ok
}

// Notice is something that the owner's user must know, although the pass may succeed. It becomes an Event.
type Notice struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// The reasons of notices.
const (
	reasonForcedInternal   = "LoadBalancerForcedInternal"
	reasonSearchFailed     = "LoadBalancerExternalNetworkSearchFailed"
	reasonRangesIgnored    = "LoadBalancerSourceRangesIgnored"
	reasonZoneIgnored      = "LoadBalancerAvailabilityZonesIgnored"
	reasonFloatingSkipped  = "LoadBalancerFloatingIPSkipped"
	reasonRename           = "LoadBalancerRename"
	reasonMethodUnknown    = "LoadBalancerLbMethodUnknown"
	reasonNoMembers        = "UnAvailableLoadBalancer"
	reasonSettingIgnored   = "LoadBalancerSettingIgnored"
	reasonImmutable        = "LoadBalancerImmutableField"
	reasonSingleStack      = "LoadBalancerSingleStack"
	reasonHeld             = "LoadBalancerChangeHeld"
	reasonReplaced         = "LoadBalancerReplaced"
	reasonEndpointsUnknown = "LoadBalancerEndpointsUnknown"
	reasonLeftAlone        = "LoadBalancerLeftAlone"
	reasonAddressReleased  = "LoadBalancerAddressReleased"
	reasonAddressKept      = "LoadBalancerAddressKept"
	reasonStillPublic      = "LoadBalancerStillPublic"
	reasonUnreachable      = "LoadBalancerUnreachable"
	reasonNodesUnreachable = "LoadBalancerNodesUnreachable"
)

// Routine reports whether a notice tells of something that went as asked, and so is no warning.
func (n Notice) Routine() bool {
	return n.Reason == reasonAddressReleased || n.Reason == reasonAddressKept
}

// leftAlone tells an owner that goes why it may not take a load balancer along. Without a refusal it returns nil.
func leftAlone(want *model.LoadBalancer, refusal error) []Notice {
	if refusal == nil {
		return nil
	}
	message := fmt.Sprintf("A load balancer stays although the %s goes: %v", want.Owner.Kind, refusal)
	return []Notice{{Reason: reasonLeftAlone, Message: message}}
}
