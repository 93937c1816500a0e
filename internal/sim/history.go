package sim

import (
	"maps"
	"reflect"
	"slices"
	"time"
)

// state is all the resources of a cloud. Tokens, users and projects are not part of it, so a login
// never lags. Its zero value is a cloud that holds nothing.
type state struct {
	servers       table[Server]
	flavors       table[Flavor]
	keyPairs      table[KeyPair]
	serverGroups  table[ServerGroup]
	networks      table[Network]
	subnets       table[Subnet]
	ports         table[Port]
	routers       table[Router]
	floatingIPs   table[FloatingIP]
	groups        table[SecurityGroup]
	rules         table[SecurityGroupRule]
	loadBalancers table[LoadBalancer]
	volumes       table[Volume]
	snapshots     table[Snapshot]
	backups       table[Snapshot]
	messages      table[cinderMessage]
	mappings      map[string][]string
	secrets       table[Secret]
	images        table[Image]
	containers    table[Container]
	credentials   table[ApplicationCredential]
}

// version is a copy of the state, and the time from which it held.
type version struct {
	since time.Time
	state state
}

// swapState exchanges the cloud's state for another. A second call undoes the first.
func (c *Cloud) swapState(other *state) {
	swap(&c.nova.servers, &other.servers)
	swap(&c.nova.flavors, &other.flavors)
	swap(&c.nova.keyPairs, &other.keyPairs)
	swap(&c.nova.groups, &other.serverGroups)
	swap(&c.neutron.networks, &other.networks)
	swap(&c.neutron.subnets, &other.subnets)
	swap(&c.neutron.ports, &other.ports)
	swap(&c.neutron.routers, &other.routers)
	swap(&c.neutron.floatingIPs, &other.floatingIPs)
	swap(&c.neutron.groups, &other.groups)
	swap(&c.neutron.rules, &other.rules)
	swap(&c.octavia.loadBalancers, &other.loadBalancers)
	swap(&c.cinder.volumes, &other.volumes)
	swap(&c.cinder.snapshots, &other.snapshots)
	swap(&c.cinder.backups, &other.backups)
	swap(&c.cinder.messages, &other.messages)
	swap(&c.cinder.mappings, &other.mappings)
	swap(&c.secrets, &other.secrets)
	swap(&c.images, &other.images)
	swap(&c.containers, &other.containers)
	swap(&c.keystone.credentials, &other.credentials)
}

func swap[T any](a, b *T) { *a, *b = *b, *a }

// copyState copies the present state. It shares with an earlier copy all that has not changed since.
func (c *Cloud) copyState(earlier state) state {
	return state{
		servers:       c.nova.servers.copy(earlier.servers, deepCopy),
		flavors:       c.nova.flavors.copy(earlier.flavors, deepCopy),
		keyPairs:      c.nova.keyPairs.copy(earlier.keyPairs, deepCopy),
		serverGroups:  c.nova.groups.copy(earlier.serverGroups, deepCopy),
		networks:      c.neutron.networks.copy(earlier.networks, deepCopy),
		subnets:       c.neutron.subnets.copy(earlier.subnets, deepCopy),
		ports:         c.neutron.ports.copy(earlier.ports, deepCopy),
		routers:       c.neutron.routers.copy(earlier.routers, deepCopy),
		floatingIPs:   c.neutron.floatingIPs.copy(earlier.floatingIPs, deepCopy),
		groups:        c.neutron.groups.copy(earlier.groups, deepCopy),
		rules:         c.neutron.rules.copy(earlier.rules, deepCopy),
		loadBalancers: c.octavia.loadBalancers.copy(earlier.loadBalancers, copyLoadBalancer),
		volumes:       c.cinder.volumes.copy(earlier.volumes, deepCopy),
		snapshots:     c.cinder.snapshots.copy(earlier.snapshots, deepCopy),
		backups:       c.cinder.backups.copy(earlier.backups, deepCopy),
		messages:      c.cinder.messages.copy(earlier.messages, deepCopy),
		mappings:      *deepCopy(&c.cinder.mappings),
		secrets:       c.secrets.copy(earlier.secrets, deepCopy),
		images:        c.images.copy(earlier.images, deepCopy),
		containers:    c.containers.copy(earlier.containers, copyContainer),
		credentials:   c.keystone.credentials.copy(earlier.credentials, deepCopy),
	}
}

// recordVersion adds the present state to the history, and forgets what no read can ask for any more.
// A cloud without lag keeps no history.
func (c *Cloud) recordVersion() {
	var longestLag time.Duration
	for _, lag := range c.opts.ReadLag {
		longestLag = max(longestLag, lag)
	}

	if longestLag == 0 {
		c.history = nil
		return
	}
	if c.history == nil { // the first version stands for all earlier times
		c.history = []version{{state: c.copyState(state{})}}
		return
	}

	latest := &c.history[len(c.history)-1]
	present := c.copyState(latest.state)
	if latest.since.Equal(c.now) {
		latest.state = present
		return
	}
	c.history = append(c.history, version{since: c.now, state: present})
	c.history = slices.Delete(c.history, 0, c.versionAt(c.now.Add(-longestLag)))
}

// versionAt returns the index of the version that held at a time, or else of the oldest.
func (c *Cloud) versionAt(at time.Time) int {
	index := 0
	for index+1 < len(c.history) && !c.history[index+1].since.After(at) {
		index++
	}
	return index
}

// copy copies a table. Rows that equal those of an earlier copy are shared with it.
func (t *table[T]) copy(earlier table[T], copyRow func(*T) *T) table[T] {
	copies := make(map[*T]*T, len(t.rows))
	changed := len(t.rows) != len(earlier.rows)
	for id, row := range t.byID {
		copies[row] = earlier.byID[id]
		if !reflect.DeepEqual(row, copies[row]) {
			copies[row] = copyRow(row)
			changed = true
		}
	}

	if !changed {
		return earlier
	}

	copied := table[T]{byID: make(map[string]*T, len(t.byID))}
	for id, row := range t.byID {
		copied.byID[id] = copies[row]
	}
	copied.rows = each(t.rows, func(row *T) *T { return copies[row] })
	return copied
}

// copyLoadBalancer also points the copied children at their copied parents.
func copyLoadBalancer(original *LoadBalancer) *LoadBalancer {
	lb := deepCopy(original)
	for _, listener := range lb.Listeners {
		listener.lb = lb
		for _, policy := range listener.Policies {
			policy.listener = listener
			for _, rule := range policy.Rules {
				rule.policy = policy
			}
		}
	}

	for _, pool := range lb.Pools {
		pool.lb = lb
		for _, member := range pool.Members {
			member.pool = pool
		}
		if pool.Monitor != nil {
			pool.Monitor.pool = pool
		}
	}
	return lb
}

func copyContainer(original *Container) *Container {
	container := deepCopy(original)
	container.metadata, container.objects = original.metadata.Clone(), maps.Clone(original.objects)
	for name, o := range container.objects {
		container.objects[name] = deepCopy(o)
	}
	return container
}

// deepCopy copies exported fields at every depth. Unlike clone it keeps the unexported ones, by assignment.
func deepCopy[T any](original *T) *T {
	copied := *original
	unshare(reflect.ValueOf(&copied).Elem())
	return &copied
}

// unshare replaces the pointers, slices and maps in a value with copies.
func unshare(value reflect.Value) {
	kind := value.Kind()
	switch {
	case kind == reflect.Struct:
		for i := range value.NumField() {
			unshare(value.Field(i))
		}
	case !value.CanSet() || value.IsZero():
	case kind == reflect.Pointer:
		value.Set(unshared(value.Elem()).Addr())
	case kind == reflect.Slice:
		items := reflect.MakeSlice(value.Type(), value.Len(), value.Len())
		reflect.Copy(items, value)
		for i := range items.Len() {
			unshare(items.Index(i))
		}
		value.Set(items)
	case kind == reflect.Map:
		entries := reflect.MakeMapWithSize(value.Type(), value.Len())
		for key, entry := range value.Seq2() {
			entries.SetMapIndex(key, unshared(entry))
		}
		value.Set(entries)
	}
}

func unshared(original reflect.Value) reflect.Value {
	copied := reflect.New(original.Type()).Elem()
	copied.Set(original)
	unshare(copied)
	return copied
}
