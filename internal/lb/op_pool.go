package lb

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// createPool makes an empty pool. It becomes the default pool of a listener if one is given.
type createPool struct {
	key      string
	request  openstack.NewPool
	listener ref
}

func (a createPool) target() string { return a.key + " " + a.request.Protocol }

func (a createPool) summary() Summary {
	return Summary{Verb: verbCreate, Kind: kindPool, Name: a.key, Detail: a.request.Protocol}
}

func (a createPool) apply(ctx context.Context, x *executor) error {
	a.request.ListenerID = x.idOf(a.listener)
	if a.request.ListenerID == "" {
		a.request.LoadBalancerID = x.loadBalancer.ID
	}

	id, err := x.clients.api.CreatePool(ctx, a.request)
	if err != nil {
		return err
	}
	x.recordID(id)
	return x.awaitWrite(ctx)
}

// updatePool sets the fields of a pool that differ from the model.
type updatePool struct {
	id     string
	key    string
	have   openstack.Pool
	change openstack.PoolChange
}

func (a updatePool) fields() string {
	var fields []string
	if a.change.Name != nil {
		fields = append(fields, "name")
	}
	if a.change.Method != nil {
		fields = append(fields, "algorithm "+*a.change.Method)
	}
	if a.change.Persistence != nil {
		fields = append(fields, "session affinity")
	}
	return strings.Join(fields, ", ")
}

func (a updatePool) target() string { return a.id + a.fields() }

func (a updatePool) summary() Summary {
	return Summary{Verb: verbUpdate, Kind: kindPool, Name: a.key, Detail: a.fields()}
}

func (a updatePool) apply(ctx context.Context, x *executor) error {
	if err := x.clients.api.UpdatePool(ctx, a.id, a.change); err != nil {
		return err
	}
	return x.awaitWrite(ctx)
}

// deletePool deletes a pool with its members and its monitor.
type deletePool struct {
	id    string
	label string
}

func (a deletePool) target() string { return a.id }

func (a deletePool) summary() Summary {
	return Summary{Verb: verbDelete, Kind: kindPool, Name: a.label, Detail: a.id}
}

func (a deletePool) apply(ctx context.Context, x *executor) error {
	defer x.clients.loadBalancers.Forget(a.id)
	if err := x.clients.api.DeletePool(ctx, a.id); err != nil {
		return err
	}
	return x.awaitWrite(ctx, a.id)
}

// poolRef is a pool that an operation on members or on a monitor belongs to.
type poolRef struct {
	ref ref
	// key is the pool's in the model.
	key string
}

// replaceMembers sets all members of a pool in one request.
type replaceMembers struct {
	pool       poolRef
	have       []openstack.Member
	members    []openstack.NewMember
	added      int
	changed    int
	removedIDs []string
}

func (a replaceMembers) target() string {
	return fmt.Sprint(a.pool.key, " ", a.added, a.changed, len(a.removedIDs))
}

func (a replaceMembers) summary() Summary {
	detail := fmt.Sprintf("members: add %d, change %d, remove %d", a.added, a.changed, len(a.removedIDs))
	return Summary{Verb: verbUpdate, Kind: kindPool, Name: a.pool.key, Detail: detail}
}

func (a replaceMembers) apply(ctx context.Context, x *executor) error {
	write := func(poolID string) error { return x.clients.api.ReplaceMembers(ctx, poolID, a.members) }
	return writeMembers(ctx, x, a.pool, write, a.removedIDs...)
}

// createMember adds one member to a pool.
type createMember struct {
	pool   poolRef
	member openstack.NewMember
}

func (a createMember) target() string { return memberTarget(a.pool, a.member) }

func (a createMember) summary() Summary { return memberSummary(verbCreate, a.pool, a.member) }

func (a createMember) apply(ctx context.Context, x *executor) error {
	write := func(poolID string) error { return x.clients.api.CreateMember(ctx, poolID, a.member) }
	return writeMembers(ctx, x, a.pool, write)
}

// updateMember changes one member, as when it begins to drain.
type updateMember struct {
	pool   poolRef
	have   openstack.NewMember
	member openstack.Member
}

func (a updateMember) target() string { return memberTarget(a.pool, a.member.NewMember) }

func (a updateMember) summary() Summary { return memberSummary(verbUpdate, a.pool, a.member.NewMember) }

func (a updateMember) apply(ctx context.Context, x *executor) error {
	write := func(poolID string) error {
		return x.clients.api.UpdateMember(ctx, poolID, a.member.ID, a.member.NewMember)
	}
	return writeMembers(ctx, x, a.pool, write)
}

// deleteMember removes one member from a pool.
type deleteMember struct {
	pool   poolRef
	member openstack.Member
	// comesBack is set if the next operation creates the member again.
	comesBack bool
}

func (a deleteMember) target() string {
	return a.pool.key + " " + memberAddress(a.member.NewMember).String()
}

func (a deleteMember) summary() Summary { return memberSummary(verbDelete, a.pool, a.member.NewMember) }

func (a deleteMember) apply(ctx context.Context, x *executor) error {
	write := func(poolID string) error { return x.clients.api.DeleteMember(ctx, poolID, a.member.ID) }
	return writeMembers(ctx, x, a.pool, write, a.member.ID)
}

// writeMembers makes a write to a pool's members, and keeps the inventory from serving them as they were before it.
func writeMembers(
	ctx context.Context, x *executor, pool poolRef, write func(poolID string) error, deletedIDs ...string,
) error {
	poolID := x.idOf(pool.ref)
	err := write(poolID)
	x.clients.loadBalancers.Forget(poolID)
	if err != nil {
		return err
	}

	defer x.clients.loadBalancers.Forget(poolID) // other passes may read the members during the wait
	return x.awaitWrite(ctx, deletedIDs...)
}

// memberAddress returns the address and port by which Octavia tells the members of a pool apart.
func memberAddress(m openstack.NewMember) netip.AddrPort {
	return netip.AddrPortFrom(m.Address, uint16(m.Port)) //nolint:gosec // a port number
}

func memberTarget(pool poolRef, m openstack.NewMember) string {
	return fmt.Sprint(pool.key, " ", memberAddress(m), isDraining(m), owner.IsStandby(m.Name))
}

func memberSummary(verb string, pool poolRef, m openstack.NewMember) Summary {
	detail := "of pool " + pool.key
	if model.IsPort(pool.key) {
		detail = "of port " + pool.key
	}
	switch {
	case verb == verbUpdate && isDraining(m):
		detail += ": drain"
	case verb != verbDelete && owner.IsStandby(m.Name):
		detail += ": stand by"
	}
	return Summary{Verb: verb, Kind: kindMember, Name: memberAddress(m).String(), Detail: detail}
}

func isDraining(m openstack.NewMember) bool {
	_, draining := owner.DrainingSince(m.Name)
	return draining
}
