package inventory

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cleat/internal/openstack"
)

// memberMaxAge is how long a pool's members are remembered. Octavia's times have whole seconds, so a change in the
// same second as a read cannot be noticed, and is corrected only by reading again.
const memberMaxAge = time.Hour

// providersMaxAge suits what changes only when the operator restarts Octavia.
const providersMaxAge = 5 * time.Minute

// Tree is a load balancer with its children.
type Tree struct {
	openstack.LoadBalancer
	Listeners []openstack.Listener
	Pools     []PoolTree
	// Policies holds those of each listener by its ID, in their order.
	Policies map[string][]PolicyTree
}

// PoolTree is a pool with its children.
type PoolTree struct {
	openstack.Pool
	Members []openstack.Member
	Monitor *openstack.Monitor
}

// Pool returns the pool with that ID, or nil.
func (t *Tree) Pool(id string) *PoolTree {
	if i := slices.IndexFunc(t.Pools, func(p PoolTree) bool { return p.ID == id }); i >= 0 {
		return &t.Pools[i]
	}
	return nil
}

// LoadBalancers shares the reads of, and the waits for, a project's load balancers.
type LoadBalancers struct {
	cloud     *openstack.Client
	all       *Cached[[]openstack.LoadBalancer]
	byID      *Batch[string, map[string]openstack.LoadBalancer]
	listeners *Batch[string, []openstack.Listener]
	pools     *Batch[string, []openstack.Pool]
	monitors  *Batch[string, []openstack.Monitor]
	policies  *policyReader
	secrets   *Batch[string, map[string][]openstack.Secret]
	providers *Cached[[]openstack.Offer]
	poller    *Poller[openstack.LoadBalancer]

	mu      sync.Mutex
	members map[string]knownMembers // by pool
}

// knownMembers is the last list of a pool's members. It stays valid while the pool's time of change does, since Octavia
// updates that whenever a member changes. This saves a request for each pool.
type knownMembers struct {
	loadBalancerID string
	poolChanged    time.Time
	readAt         time.Time
	list           []openstack.Member
}

// NewLoadBalancers returns an inventory whose reads run under ctx.
func NewLoadBalancers(ctx context.Context, cloud *openstack.Client) *LoadBalancers {
	b := &LoadBalancers{
		cloud:     cloud,
		all:       NewCached(ctx, cloud.LoadBalancers).spaced(),
		listeners: NewBatch(ctx, cloud.Listeners).spaced(),
		pools:     NewBatch(ctx, cloud.Pools).spaced(),
		monitors:  NewBatch(ctx, cloud.Monitors).spaced(),
		policies:  &policyReader{cloud: cloud, known: map[string]knownRules{}},
		providers: NewCached(ctx, cloud.LoadBalancerProviders),
		members:   map[string]knownMembers{},
	}
	b.byID, b.poller = NewBatch(ctx, b.read), NewPoller(ctx, b.read)
	b.poller.gap = octaviaGap
	b.secrets = NewBatch(ctx, b.readSecrets).spaced()
	return b
}

// octaviaGap is the pause between polls. Besides the time waited, it grows with the number of pending load balancers,
// since Octavia then takes longer for each, and a read costs more.
func octaviaGap(waiters int, waited time.Duration) time.Duration {
	forLoad := min(time.Duration(waiters)*minPollGap, maxPollGap)
	return min(max(waited/4, forLoad), 2*maxPollGap)
}

// List returns all load balancers, freshly read.
func (b *LoadBalancers) List(ctx context.Context) ([]openstack.LoadBalancer, error) {
	return b.all.Get(ctx, 0)
}

// Providers returns the enabled providers, as they were a few minutes ago at most.
func (b *LoadBalancers) Providers(ctx context.Context) ([]openstack.Offer, error) {
	return b.providers.Get(ctx, providersMaxAge)
}

// Secrets returns those in Barbican whose names start with a prefix, freshly read.
func (b *LoadBalancers) Secrets(ctx context.Context, prefix string) ([]openstack.Secret, error) {
	byPrefix, err := b.secrets.Get(ctx, prefix)
	return byPrefix[prefix], err
}

func (b *LoadBalancers) readSecrets(ctx context.Context, prefixes []string) (map[string][]openstack.Secret, error) {
	byPrefix := map[string][]openstack.Secret{}
	for _, prefix := range prefixes {
		secrets, err := b.cloud.SecretsNamed(ctx, prefix)
		if err != nil {
			return nil, err
		}
		byPrefix[prefix] = secrets
	}
	return byPrefix, nil
}

// Get returns one load balancer, freshly read, or nil if it is gone.
func (b *LoadBalancers) Get(ctx context.Context, id string) (*openstack.LoadBalancer, error) {
	found, err := b.byID.Get(ctx, id)
	if loadBalancer, ok := found[id]; ok {
		return &loadBalancer, nil
	}
	return nil, err
}

// read lists when that is cheaper, and asks singly for whatever the list lacks, since only that can say "gone".
func (b *LoadBalancers) read(ctx context.Context, ids []string) (map[string]openstack.LoadBalancer, error) {
	found := map[string]openstack.LoadBalancer{}
	if len(ids) > 1 {
		all, err := b.List(ctx)
		if err != nil {
			return nil, err
		}
		for _, loadBalancer := range all {
			found[loadBalancer.ID] = loadBalancer
		}
	}
	for _, id := range ids {
		if _, ok := found[id]; ok {
			continue
		}
		loadBalancer, err := b.cloud.LoadBalancer(ctx, id)
		if err != nil {
			return nil, err
		}
		if loadBalancer != nil {
			found[id] = *loadBalancer
		}
	}
	return found, nil
}

// Settled waits until a load balancer is not pending, and returns it, or nil if it is gone.
// If ctx ends first, it returns the last state seen, if any, with the error.
func (b *LoadBalancers) Settled(ctx context.Context, id string) (*openstack.LoadBalancer, error) {
	loadBalancer, found, err := b.poller.Wait(ctx, id, func(loadBalancer openstack.LoadBalancer, found bool) bool {
		return !found || !loadBalancer.Status.Pending()
	})
	if !found {
		return nil, err
	}
	return &loadBalancer, err
}

// Tree reads the children of a load balancer.
func (b *LoadBalancers) Tree(ctx context.Context, loadBalancer openstack.LoadBalancer) (*Tree, error) {
	tree := &Tree{LoadBalancer: loadBalancer}
	mine := openstack.Ref{ID: loadBalancer.ID}
	reads, ctx := errgroup.WithContext(ctx)
	reads.Go(func() error {
		all, err := b.listeners.Get(ctx, loadBalancer.ID)
		if err != nil {
			return err
		}
		for _, listener := range all {
			if slices.Contains(listener.LoadBalancers, mine) {
				tree.Listeners = append(tree.Listeners, listener)
			}
		}
		tree.Policies, err = b.policies.policiesOf(ctx, tree.Listeners)
		return err
	})
	reads.Go(func() error {
		all, err := b.pools.Get(ctx, loadBalancer.ID)
		if err != nil {
			return err
		}
		for _, pool := range all {
			if slices.Contains(pool.LoadBalancers, mine) {
				tree.Pools = append(tree.Pools, PoolTree{Pool: pool})
			}
		}
		return b.fillPools(ctx, tree)
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return tree, nil
}

// fillPools reads the members and the monitor of each of a tree's pools.
func (b *LoadBalancers) fillPools(ctx context.Context, tree *Tree) error {
	var monitorIDs []string
	reads, ctx := errgroup.WithContext(ctx)
	for i := range tree.Pools {
		pool := &tree.Pools[i]
		if pool.MonitorID != "" {
			monitorIDs = append(monitorIDs, pool.MonitorID)
		}
		reads.Go(func() (err error) {
			pool.Members, err = b.membersOf(ctx, tree.ID, pool.Pool)
			return err
		})
	}
	if len(monitorIDs) > 0 {
		reads.Go(func() error {
			all, err := b.monitors.Get(ctx, monitorIDs...)
			for i := range tree.Pools {
				pool := &tree.Pools[i]
				if j := slices.IndexFunc(all, func(m openstack.Monitor) bool { return m.ID == pool.MonitorID }); j >= 0 {
					pool.Monitor = &all[j]
				}
			}
			return err
		})
	}
	return reads.Wait()
}

func (b *LoadBalancers) membersOf(
	ctx context.Context, loadBalancerID string, pool openstack.Pool,
) ([]openstack.Member, error) {
	b.mu.Lock()
	known, ok := b.members[pool.ID]
	b.mu.Unlock()
	if ok && known.describes(pool) {
		return known.list, nil
	}
	list, err := b.cloud.Members(ctx, pool.ID)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members[pool.ID] = knownMembers{
		loadBalancerID: loadBalancerID, poolChanged: pool.ChangedAt(), readAt: time.Now(), list: list,
	}
	return list, nil
}

// describes reports whether the remembered members are still those of a freshly read pool.
func (k knownMembers) describes(pool openstack.Pool) bool {
	expired := time.Since(k.readAt) > memberMaxAge
	poolUnchanged := !k.poolChanged.IsZero() && k.poolChanged.Equal(pool.ChangedAt())
	if expired || !poolUnchanged || len(k.list) != len(pool.Members) {
		return false
	}

	listed := make(map[string]bool, len(pool.Members))
	for _, ref := range pool.Members {
		listed[ref.ID] = true
	}
	return !slices.ContainsFunc(k.list, func(m openstack.Member) bool {
		return !listed[m.ID] || m.Status != openstack.ProvisioningActive
	})
}

// Forget drops the remembered members of a pool, or of all pools of a load balancer. Call it after writing to one.
func (b *LoadBalancers) Forget(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for poolID, known := range b.members {
		if poolID == id || known.loadBalancerID == id || time.Since(known.readAt) > memberMaxAge {
			delete(b.members, poolID)
		}
	}
}
