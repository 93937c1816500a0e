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
	pool *wantedPool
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
	listeners []*wantedListener
	pools     []*wantedPool
	byPort    map[model.Port]*wantedListener
}

func newWantedChildren(want *model.LoadBalancer, names owner.Names) wantedChildren {
	wanted := wantedChildren{byPort: make(map[model.Port]*wantedListener, len(want.Listeners))}
	namePool := func(pool *wantedPool, part string) {
		pool.name = names.Child(owner.Pool, part)
		pool.monitorName = names.Child(owner.Monitor, part)
	}

	poolsByKey := make(map[string]*wantedPool, len(want.Pools))
	for _, given := range want.Pools {
		pool := &wantedPool{Pool: given}
		if !pool.Dedicated {
			namePool(pool, owner.KeyPart(pool.Key))
		}
		poolsByKey[pool.Key] = pool
		wanted.pools = append(wanted.pools, pool)
	}

	// A name that holds a position goes stale when the listeners are reordered. Nothing is found by such a name.
	for i, given := range want.Listeners {
		position := strconv.Itoa(i)
		listener := &wantedListener{Listener: given, name: names.Child(owner.Listener, position)}
		listener.pool = poolsByKey[given.PoolKey]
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

// portOf returns the port that a listener holds.
func portOf(l openstack.Listener) model.Port { return model.PortOf(l.Protocol, l.Port) }
