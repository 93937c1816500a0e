package owner

import (
	"strings"
	"testing"
)

func TestOnlyAnAddressThatIsProvablyOursAndUnwantedIsReleased(t *testing.T) {
	const own = placeOwnLoadBalancer
	for name, test := range map[string]struct {
		facts   addressFacts
		release bool
		reason  string
	}{
		"marked": {
			facts:   addressFacts{markedKept: true, origin: originUID, place: own},
			release: false, reason: "marked as kept",
		},
		"requested": {
			facts:   addressFacts{requested: true, origin: originUID, place: own},
			release: false, reason: "spec.loadBalancerIP",
		},
		"asked to keep": {
			facts:   addressFacts{keepAsked: true, origin: originUID, place: placeDetached},
			release: false, reason: "keep-floatingip",
		},
		"the user's": {
			facts:   addressFacts{origin: originUser, place: own},
			release: false, reason: "not allocated",
		},
		"moved away": {
			facts:   addressFacts{origin: originUID, place: placeElsewhere},
			release: false, reason: "another port",
		},
		"ours": {
			facts:   addressFacts{origin: originUID, place: own},
			release: true, reason: "for the Service",
		},
		"ours, spare": {
			facts:   addressFacts{origin: originUID, place: placeDetached},
			release: true, reason: "for the Service",
		},
		"ours, after rebuild": {
			facts:   addressFacts{origin: originUID, place: own, olderThanLoadBalancer: true},
			release: true, reason: "for the Service",
		},
		"a name, detached": {
			facts:   addressFacts{origin: originName, place: placeDetached},
			release: false, reason: "detached",
		},
		"another Service's": {
			facts:   addressFacts{origin: originOther, place: own},
			release: false, reason: "another object",
		},
		"a name, brought": {
			facts:   addressFacts{origin: originName, place: own, olderThanLoadBalancer: true},
			release: false, reason: "older",
		},
		"a name, in place": {
			facts:   addressFacts{origin: originName, place: own},
			release: true, reason: "for the load balancer",
		},
	} {
		if got := decideRelease(test.facts); got.Release != test.release || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: release is %t because %q, want %t and %q", name, got.Release, got.Reason, test.release, test.reason)
		}
	}
}
