package model

import (
	"errors"
	"fmt"
	"regexp"
)

// kindForm is the form of Kubernetes' kinds. It leaves out the separators of the names and tags in the cloud.
var kindForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

// Validate finds the mistakes of a front end, for which no plan can be made. A user's mistakes are in Problems.
func (b *LoadBalancer) Validate() error {
	if !kindForm.MatchString(b.Owner.Kind) {
		return fmt.Errorf("the owner's kind is %q", b.Owner.Kind)
	}
	if len(b.Address.Families) == 0 {
		return errors.New("it has no address family")
	}

	listenerCounts := make(map[string]int, len(b.Pools))
	for _, pool := range b.Pools {
		if _, taken := listenerCounts[pool.Key]; taken {
			return fmt.Errorf("two pools have the key %q", pool.Key)
		}
		listenerCounts[pool.Key] = 0
	}

	ports := make(map[Port]bool, len(b.Listeners))
	for _, listener := range b.Listeners {
		if ports[listener.Port()] {
			return fmt.Errorf("two listeners have the port %s", listener.Port())
		}
		if err := listener.validate(listenerCounts); err != nil {
			return fmt.Errorf("the listener of port %s %w", listener.Port(), err)
		}
		ports[listener.Port()] = true
		listenerCounts[listener.PoolKey]++
	}

	for _, pool := range b.Pools {
		if count := listenerCounts[pool.Key]; pool.Dedicated && count != 1 {
			return fmt.Errorf("the dedicated pool %q has %d listeners", pool.Key, count)
		}
	}
	return nil
}

// validate takes a map whose keys are those of the model's pools.
func (l Listener) validate(pools map[string]int) error {
	if _, known := pools[l.PoolKey]; !known && l.PoolKey != "" {
		return fmt.Errorf("names the unknown pool %q", l.PoolKey)
	}

	conditions := make(map[string]bool, len(l.Policies))
	for _, policy := range l.Policies {
		condition := Condition(policy.Rules)
		_, isKnown := pools[policy.PoolKey]
		hasPool := isKnown && policy.PoolKey != ""
		isRedirect := policy.Redirect != Redirect{}
		switch {
		case len(policy.Rules) == 0 || len(policy.Rules) > MaxRules:
			return fmt.Errorf("has a policy of %s with %d rules", policy.Label, len(policy.Rules))
		case conditions[condition]:
			return fmt.Errorf("has two policies for %s", condition)
		case hasPool == isRedirect:
			return fmt.Errorf("has a policy of %s that needs either a known pool or a redirect", policy.Label)
		}
		conditions[condition] = true
	}
	return nil
}
