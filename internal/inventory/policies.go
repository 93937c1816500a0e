package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cleat/internal/openstack"
)

// rulesMaxAge is how long a policy's rules are remembered. It has the same reason as memberMaxAge.
const rulesMaxAge = memberMaxAge

// PolicyTree is a policy with its rules.
type PolicyTree struct {
	openstack.Policy
	Rules []openstack.PolicyRule
}

// policyReader reads the policies of listeners. Octavia lists rules by policy only, so it remembers them.
type policyReader struct {
	cloud *openstack.Client

	mu    sync.Mutex
	known map[string]knownRules // by policy
}

// knownRules is the last list of a policy's rules, with the policy as it was last seen.
type knownRules struct {
	policy openstack.Policy
	readAt time.Time
	list   []openstack.PolicyRule
}

// policiesOf returns the policies of each listener that names some, in their order, by the listener's ID.
func (r *policyReader) policiesOf(
	ctx context.Context, listeners []openstack.Listener,
) (map[string][]PolicyTree, error) {
	r.dropExpired()

	byListener := map[string][]PolicyTree{}
	for _, listener := range listeners {
		if len(listener.Policies) == 0 {
			continue
		}
		trees, err := r.read(ctx, listener.ID)
		if err != nil {
			return nil, err
		}
		byListener[listener.ID] = trees
	}
	return byListener, nil
}

func (r *policyReader) read(ctx context.Context, listenerID string) ([]PolicyTree, error) {
	policies, err := r.cloud.Policies(ctx, listenerID)
	if err != nil {
		return nil, err
	}

	trees := make([]PolicyTree, len(policies))
	reads, ctx := errgroup.WithContext(ctx)
	for i, policy := range policies {
		trees[i].Policy = policy
		reads.Go(func() (err error) {
			trees[i].Rules, err = r.rulesOf(ctx, policy)
			return err
		})
	}
	return trees, reads.Wait()
}

func (r *policyReader) rulesOf(ctx context.Context, policy openstack.Policy) ([]openstack.PolicyRule, error) {
	r.mu.Lock()
	known, isKnown := r.known[policy.ID]
	r.mu.Unlock()

	if !isKnown || !known.describes(policy) {
		list, err := r.cloud.PolicyRules(ctx, policy.ID)
		if err != nil {
			return nil, err
		}
		known = knownRules{readAt: time.Now(), list: list}
	}
	known.policy = policy

	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[policy.ID] = known
	return known.list, nil
}

// describes reports whether the remembered rules are still those of a freshly read policy.
//
// Octavia updates a policy's time of change whenever one of its rules changes, but also when another policy is put in
// front of it. To read the rules then would make one new route cost a request for each of the others.
func (k knownRules) describes(policy openstack.Policy) bool {
	untouched := k.policy.ChangedAt().Equal(policy.ChangedAt())
	moved := k.policy.Position != policy.Position
	if !untouched && !moved {
		return false
	}

	isOutdated := func(rule openstack.PolicyRule) bool {
		return rule.Status != openstack.ProvisioningActive || !slices.Contains(policy.Rules, openstack.Ref{ID: rule.ID})
	}
	return len(k.list) == len(policy.Rules) && !slices.ContainsFunc(k.list, isOutdated)
}

func (r *policyReader) dropExpired() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.known, func(_ string, known knownRules) bool { return time.Since(known.readAt) > rulesMaxAge })
}
