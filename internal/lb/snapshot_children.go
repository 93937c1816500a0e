package lb

import (
	"slices"
	"strconv"

	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// This file matches the listeners and pools of a model with those in the cloud. A listener's key is its port. A pool
// is found through its listener if it is dedicated, and else by the name that its key gives it.

// wantedListener is a listener of the model, with its name in the cloud and its pool.
type wantedListener struct {
	model.Listener
	name string
	// pool has no key if the listener is to have no default pool.
	pool *wantedPool
}

// setsPoolAfterPolicies reports whether the default pool must wait for the policies, whose requests it would get.
func (l *wantedListener) setsPoolAfterPolicies() bool {
	return len(l.Policies) > 0 && !l.pool.Dedicated
}

// poolKeys returns those of all the pools that a listener leads to, each once.
func (l *wantedListener) poolKeys() []string {
	keys := []string{l.PoolKey}
	for _, policy := range l.Policies {
		keys = append(keys, policy.PoolKey)
	}
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == "" })
}

// wantedPool is a pool of the model, with the names that it and its monitor have in the cloud.
type wantedPool struct {
	model.Pool
	name        string
	monitorName string
	// listener is nil unless the pool is dedicated.
	listener *wantedListener
}

// sequence returns the one that the pool's operations belong to. A dedicated pool shares its listener's.
func (p *wantedPool) sequence() sequence {
	if p.Dedicated {
		return sequenceOfPort(p.listener.Port())
	}
	return sequenceOf(p.name)
}

// wantedChildren holds the model's listeners and pools, in its order.
type wantedChildren struct {
	listeners  []*wantedListener
	pools      []*wantedPool
	byPort     map[model.Port]*wantedListener
	poolsByKey map[string]*wantedPool
	// inherited is set if they are those of the model's Predecessor.
	inherited bool
}

func newWantedChildren(listeners []model.Listener, pools []model.Pool, names owner.Names) wantedChildren {
	wanted := wantedChildren{
		byPort:     make(map[model.Port]*wantedListener, len(listeners)),
		poolsByKey: make(map[string]*wantedPool, len(pools)),
	}
	namePool := func(pool *wantedPool, part string) {
		pool.name = names.Child(owner.Pool, part)
		pool.monitorName = names.Child(owner.Monitor, part)
	}

	for _, given := range pools {
		pool := &wantedPool{Pool: given}
		if !pool.Dedicated {
			namePool(pool, owner.KeyPart(pool.Key))
		}
		wanted.poolsByKey[pool.Key] = pool
		wanted.pools = append(wanted.pools, pool)
	}

	// A name that holds a position goes stale when the listeners are reordered. Nothing is found by such a name.
	for i, given := range listeners {
		position := strconv.Itoa(i)
		listener := &wantedListener{Listener: given, name: names.Child(owner.Listener, position)}
		listener.pool = wanted.poolsByKey[given.PoolKey]
		if listener.pool == nil {
			listener.pool = &wantedPool{Pool: model.Pool{Protocol: string(given.Port().Transport)}}
		}
		if listener.pool.Dedicated {
			listener.pool.listener = listener
			namePool(listener.pool, position)
		}
		wanted.byPort[given.Port()] = listener
		wanted.listeners = append(wanted.listeners, listener)
	}
	return wanted
}

// usesNodes reports whether some pool has Nodes as its members.
func (w wantedChildren) usesNodes() bool {
	return slices.ContainsFunc(w.pools, func(pool *wantedPool) bool { return pool.OnNodes })
}

// children holds the listeners and pools in the cloud. Its indexes keep the cost of a plan linear in their number.
// Its zero value is that of a load balancer that does not exist.
type children struct {
	// tree has the children of all owners.
	tree      *inventory.Tree
	byPort    map[model.Port]*openstack.Listener
	poolsByID map[string]*inventory.PoolTree
	// policies holds those of each listener by its ID, and routed the IDs of the pools that they name.
	policies map[string][]inventory.PolicyTree
	routed   map[string]bool

	ownListeners []openstack.Listener
	ownByPort    map[model.Port]*openstack.Listener
	// ownMembers are those of all the owner's pools that are in use.
	ownMembers []openstack.Member

	// poolsByKey holds the existing pool for each wanted one that has such.
	poolsByKey map[string]*inventory.PoolTree
	// standalone holds the IDs of those among them that are not dedicated.
	standalone map[string]bool
}

func newChildren(tree *inventory.Tree, relation *owner.Relation, wanted wantedChildren) children {
	c := children{
		tree:       tree,
		byPort:     map[model.Port]*openstack.Listener{},
		poolsByID:  map[string]*inventory.PoolTree{},
		ownByPort:  map[model.Port]*openstack.Listener{},
		poolsByKey: map[string]*inventory.PoolTree{},
		standalone: map[string]bool{},
		policies:   tree.Policies,
		routed:     poolsOfPolicies(tree),
	}
	for i, pool := range tree.Pools {
		c.poolsByID[pool.ID] = &tree.Pools[i]
	}
	for i, l := range tree.Listeners {
		c.byPort[portOf(l)] = &tree.Listeners[i]
		if relation.OwnsListener(l) {
			c.ownByPort[portOf(l)] = &tree.Listeners[i]
			c.ownListeners = append(c.ownListeners, l)
		}
	}

	for _, want := range wanted.pools {
		have := c.match(want, relation)
		if have == nil {
			continue
		}
		c.poolsByKey[want.Key] = have
		if !want.Dedicated {
			c.standalone[have.ID] = true
			c.ownMembers = append(c.ownMembers, have.Members...)
		}
	}
	for _, l := range c.ownListeners {
		if pool := c.poolOf(l); pool != nil && !c.standalone[pool.ID] {
			c.ownMembers = append(c.ownMembers, pool.Members...)
		}
	}
	return c
}

func poolsOfPolicies(tree *inventory.Tree) map[string]bool {
	ids := map[string]bool{}
	for _, policies := range tree.Policies {
		for _, policy := range policies {
			ids[policy.PoolID] = true
		}
	}
	return ids
}

// match returns the existing pool for a wanted one, or nil.
func (c children) match(want *wantedPool, relation *owner.Relation) *inventory.PoolTree {
	if want.Dedicated {
		l := c.ownByPort[want.listener.Port()]
		if l == nil {
			return nil
		}
		have := c.poolOf(*l)
		if have != nil && relation.IsNamedByKey(have.Name) { // other listeners may use it, or the model may still ask for it
			return nil
		}
		return have
	}

	// While a pool is being replaced, two have its name. The one that can stay counts.
	var match *inventory.PoolTree
	for i, have := range c.tree.Pools {
		if !relation.Joined || relation.CurrentName(owner.Pool, have.Name) != want.name {
			continue
		}
		match = &c.tree.Pools[i]
		if have.Protocol == want.Protocol && have.Status != openstack.ProvisioningError {
			break
		}
	}
	return match
}

// poolOf returns a listener's default pool, or nil.
func (c children) poolOf(l openstack.Listener) *inventory.PoolTree { return c.poolsByID[l.PoolID] }

// membersBehind returns those of a listener's default pool, and of the pools of its policies.
func (c children) membersBehind(l openstack.Listener) []openstack.Member {
	poolIDs := []string{l.PoolID}
	for _, policy := range c.policies[l.ID] {
		poolIDs = append(poolIDs, policy.PoolID)
	}

	var members []openstack.Member
	for _, id := range poolIDs {
		if pool := c.poolsByID[id]; pool != nil {
			members = append(members, pool.Members...)
		}
	}
	return members
}

// portOf returns the port that a listener holds.
func portOf(l openstack.Listener) model.Port { return model.PortOf(l.Protocol, l.Port) }
