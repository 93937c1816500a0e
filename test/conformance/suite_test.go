// Package conformance runs the conformance suite of Gateway API. Start it with `make conformance`.
package conformance

import (
	"testing"
	"time"

	"sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/config"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

// TestGatewayAPI runs the tests of the features that the GatewayClass lists in its status.
func TestGatewayAPI(t *testing.T) {
	options := conformance.DefaultOptions(t)
	options.ConformanceProfiles = []suite.ConformanceProfileName{
		suite.GatewayHTTPConformanceProfileName, suite.GatewayTLSConformanceProfileName,
		suite.GatewayTCPConformanceProfileName, suite.GatewayUDPConformanceProfileName,
	}
	// docs/reference/conformance.md has the reasons.
	options.SkipTests = []string{
		tests.HTTPRouteRequestHeaderModifier.ShortName,
		tests.TLSRouteHostnameIntersection.ShortName,
	}
	allowForOctavia(&options.TimeoutConfig)

	conformance.RunConformanceWithOptions(t, options)
}

// allowForOctavia lengthens the waits for a change. A Gateway boots a server, and a route takes several writes, which
// Octavia does one after the other. The time for a single request stays as it is.
func allowForOctavia(timeouts *config.TimeoutConfig) {
	const wait = 5 * time.Minute
	for _, timeout := range []*time.Duration{
		&timeouts.DefaultTestTimeout, &timeouts.MaxTimeToConsistency, &timeouts.LatestObservedGenerationSet,
		&timeouts.GatewayMustHaveAddress, &timeouts.GatewayMustHaveCondition,
		&timeouts.GatewayStatusMustHaveListeners, &timeouts.GatewayListenersMustHaveConditions,
		&timeouts.RouteMustHaveParents, &timeouts.HTTPRouteMustNotHaveParents, &timeouts.HTTPRouteMustHaveCondition,
		&timeouts.TLSRouteMustHaveCondition, &timeouts.TCPRouteMustHaveCondition, &timeouts.UDPRouteMustHaveCondition,
	} {
		*timeout = wait
	}
	timeouts.NamespacesMustBeReady = 2 * wait
	// The suite shares its processors with the cloud.
	timeouts.DefaultPollInterval = time.Second
}
