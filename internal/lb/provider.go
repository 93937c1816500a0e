package lb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

const providerOVN = "ovn"

func isAmphora(provider string) bool {
	return provider == "octavia" || strings.HasPrefix(provider, "amphora")
}

// namesProvider reports whether the configuration chooses a provider, and does not just have the default.
func namesProvider(settings *config.Config) bool {
	_, written := settings.Origins["[LoadBalancer] lb-provider"]
	return written && settings.LoadBalancer.Provider != ""
}

// ProviderAmong returns the provider of new load balancers, given those that the cloud has enabled.
// The default of lb-provider holds only where the cloud has it. An empty result leaves the choice to Octavia.
func ProviderAmong(settings *config.Config, enabled []openstack.Offer) string {
	configured := settings.LoadBalancer.Provider
	switch {
	case namesProvider(settings), len(enabled) == 0, hasOffer(enabled, configured):
		return configured
	case len(enabled) == 1:
		return enabled[0].Name
	default:
		return ""
	}
}

func hasOffer(offers []openstack.Offer, name string) bool {
	return slices.ContainsFunc(offers, func(offer openstack.Offer) bool { return offer.Name == name })
}

// lookUpProvider finds the provider that the load balancer has, or that a new one gets.
func (m *Manager) lookUpProvider(ctx context.Context, sit *situation) error {
	sit.providerIsNamed = namesProvider(m.config)
	switch {
	case sit.loadBalancer.Provider != "":
		sit.provider = sit.loadBalancer.Provider
		return nil
	case sit.providerIsNamed:
		sit.provider = sit.settings.Provider
		return nil
	}

	enabled, err := m.loadBalancers.Providers(ctx)
	hidden := hidesProviders(err)
	if err != nil && !hidden {
		return err
	}
	sit.provider = ProviderAmong(m.config, enabled)
	sit.providerIsGuess = sit.provider != "" && len(enabled) == 0
	sit.mayBeOVN = sit.provider == "" && (hidden || hasOffer(enabled, providerOVN))
	return nil
}

// hidesProviders goes by the status, since a 404 for a path that is not served has not the kind NotFound.
func hidesProviders(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	return ok && (failure.Kind == openstack.Denied || failure.Status == http.StatusNotFound)
}

// explainGuessedProvider adds a likely cause to the refusal of a create. Octavia has no code for a missing provider.
func explainGuessedProvider(provider string, err error) error {
	return fmt.Errorf("%w; the cloud does not list its providers, so the default %q was asked for: "+
		"if the cloud lacks that, set [LoadBalancer] lb-provider to one that it has, such as %s", err, provider, providerOVN)
}

// refusesOwnPort reports whether a create has failed as it does when the ovn provider is given a port.
func refusesOwnPort(request openstack.NewLoadBalancer, err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	mayBeOVN := request.Provider == providerOVN || request.Provider == ""
	return ok && mayBeOVN && request.PortID != "" && slices.Contains([]int{http.StatusConflict, http.StatusInternalServerError}, failure.Status)
}

func explainOwnPort(request openstack.NewLoadBalancer, err error) error {
	return fmt.Errorf("%w; up to OpenStack 2026.1 the ovn provider cannot use port %s, because it asks for a second port with the same address: "+
		"remove the annotation %sport-id, and choose the address with spec.loadBalancerIP", err, request.PortID, spec.Prefix)
}
