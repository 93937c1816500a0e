package lb

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

const (
	providerOVN     = "ovn"
	providerSetting = "[LoadBalancer] lb-provider"
)

func isAmphora(provider string) bool {
	return provider == "octavia" || strings.HasPrefix(provider, "amphora")
}

// provider is the one that a load balancer has, or that a new one asks for.
type provider struct {
	// name is empty if Octavia is left to choose.
	name string
	// mayBeOVN is set if Octavia may then choose ovn, so that the features are not known before the create.
	mayBeOVN bool
	// isConfigured is set if the configuration names a provider, and does not just have the default.
	isConfigured bool
	// isGuess is set if name is only that default, and the cloud does not say whether it has such a provider.
	isGuess bool
}

func configuresProvider(settings *config.Config) bool {
	_, written := settings.Origins[providerSetting]
	return written && settings.LoadBalancer.Provider != ""
}

// ProviderAmong returns the provider of new load balancers, given those that the cloud has enabled.
// The default of lb-provider holds only where the cloud has it. An empty result leaves the choice to Octavia.
func ProviderAmong(settings *config.Config, enabled []openstack.Offer) string {
	configured := settings.LoadBalancer.Provider
	switch {
	case configuresProvider(settings), len(enabled) == 0, hasProvider(enabled, configured):
		return configured
	case len(enabled) == 1:
		return enabled[0].Name
	default:
		return ""
	}
}

func hasProvider(enabled []openstack.Offer, name string) bool {
	return slices.ContainsFunc(enabled, func(provider openstack.Offer) bool { return provider.Name == name })
}

// observeFeatures finds out what the load balancer can do.
func (o *observer) observeFeatures(ctx context.Context, snap *snapshot) error {
	version, err := o.clients.api.Version(ctx, openstack.Octavia)
	if err != nil {
		return err
	}
	snap.provider, err = o.providerOf(ctx, snap.loadBalancer, snap.want.Placement.Provider)
	if err != nil {
		return err
	}

	snap.features = newFeatures(version, snap.provider.name)
	snap.features.userVIPGroups = len(snap.loadBalancer.VIPGroups) > 0

	if !snap.features.tags() && len(owner.Tags(snap.loadBalancer.Tags)) > 0 {
		return waitError{fault.Errorf("load balancer %s has tags, yet Octavia shows no version that has them",
			snap.loadBalancer.ID).WithFix("check that the root of its endpoint serves the list of versions")}
	}
	return nil
}

// providerOf takes the zero value for a load balancer that is yet to be made. chosen is the owner's choice, if any.
func (o *observer) providerOf(ctx context.Context, b openstack.LoadBalancer, chosen string) (provider, error) {
	isConfigured := configuresProvider(o.config)
	switch {
	case b.Provider != "":
		return provider{name: b.Provider, isConfigured: isConfigured}, nil
	case chosen != "":
		return provider{name: chosen, isConfigured: true}, nil
	case isConfigured:
		return provider{name: o.config.LoadBalancer.Provider, isConfigured: true}, nil
	}

	enabled, err := o.clients.loadBalancers.Providers(ctx)
	hidden := hidesProviders(err)
	if err != nil && !hidden {
		return provider{}, err
	}

	name := ProviderAmong(o.config, enabled)
	if name == "" {
		return provider{mayBeOVN: hidden || hasProvider(enabled, providerOVN)}, nil
	}
	return provider{name: name, isGuess: len(enabled) == 0}, nil
}

// hidesProviders reports whether the cloud does not let a project list its providers. It goes by the status, since a
// 404 for a path that is not served does not have the kind NotFound.
func hidesProviders(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}
	return failure.Kind == openstack.Denied || failure.Status == http.StatusNotFound
}
