package cluster_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"cleat/internal/cluster/quorum"
)

// memoryEtcd is etcd's membership. It fails the test at any change that would endanger a real one.
type memoryEtcd struct {
	t      *testing.T
	events *eventLog

	mu      sync.Mutex
	members []*etcdMember
	lastID  uint64
}

type etcdMember struct {
	id                    uint64
	name                  string
	address               netip.Addr
	learner, leader, down bool
}

func (e *memoryEtcd) find(match func(*etcdMember) bool) *etcdMember {
	if i := slices.IndexFunc(e.members, match); i >= 0 {
		return e.members[i]
	}
	return nil
}

func (e *memoryEtcd) named(name string) *etcdMember {
	return e.find(func(m *etcdMember) bool { return m.name == name })
}

func (e *memoryEtcd) hasQuorum() bool {
	var up, down int
	for _, m := range e.members {
		switch {
		case m.learner:
		case m.down:
			down++
		default:
			up++
		}
	}
	return up > down
}

// reach fails unless the member on a Node can serve a request that needs a quorum.
func (e *memoryEtcd) reach(ctx context.Context, node string) error {
	member := e.named(node)
	switch {
	case member == nil || member.down:
		return errors.New("connection refused")
	case member.learner || !e.hasQuorum():
		return errors.New("request timed out")
	}
	return ctx.Err()
}

func (e *memoryEtcd) Members(ctx context.Context, node string) (members quorum.Members, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.reach(ctx, node); err != nil {
		return nil, err
	}
	for _, m := range e.members {
		members = append(members, quorum.Member{
			ID: m.id, Name: m.name, Address: m.address, Learner: m.learner, Leader: m.leader,
		})
	}
	return members, nil
}

func (e *memoryEtcd) MoveLeader(ctx context.Context, node string, to uint64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.reach(ctx, node); err != nil {
		return err
	}

	from, target := e.named(node), e.find(func(m *etcdMember) bool { return m.id == to })
	if !from.leader || target.down || target.learner {
		e.t.Errorf("the leadership is moved from %+v to %+v", from, target)
	}
	from.leader, target.leader = false, true
	e.events.add("etcd is led by %s", target.name)
	return nil
}

func (e *memoryEtcd) RemoveMember(ctx context.Context, node string, id uint64) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.reach(ctx, node); err != nil {
		return err
	}

	leaving := e.find(func(m *etcdMember) bool { return m.id == id })
	e.members = slices.DeleteFunc(e.members, func(m *etcdMember) bool { return m == leaving })
	if leaving.leader || leaving.name == node || !e.hasQuorum() {
		e.t.Errorf("%s removes %+v, and quorum is then %t", node, leaving, e.hasQuorum())
	}
	e.events.add("etcd removes %s", leaving.name)
	return nil
}

// add adds a server's member: the first as the leader, and each later one as a learner.
func (e *memoryEtcd) add(name string, address netip.Addr) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if obstacle := e.find(func(m *etcdMember) bool { return m.learner || m.down }); obstacle != nil {
		e.t.Errorf("%s joins etcd beside %+v", name, obstacle)
	}

	e.lastID++
	isFirst := len(e.members) == 0
	e.members = append(e.members, &etcdMember{
		id: e.lastID, name: name, address: address, learner: !isFirst, leader: isFirst,
	})
	e.events.add("etcd adds %s", name)
}

// reset forgets all members, as a restore does.
func (e *memoryEtcd) reset() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.members = nil
}

func (e *memoryEtcd) promote(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	member := e.named(name)
	if member == nil {
		e.t.Errorf("the member %s was removed in the middle of its join", name)
		return
	}
	member.learner = false
	e.events.add("etcd promotes %s", name)
}

func (e *memoryEtcd) setDown(name string, down bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.named(name).down = down
}

func (e *memoryEtcd) names() (names []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, m := range e.members {
		names = append(names, short(m.name))
	}
	return names
}

func (e *memoryEtcd) wantMembers(t *testing.T, want ...string) {
	t.Helper()
	if got := e.names(); !slices.Equal(got, want) {
		t.Errorf("etcd has the members %q, want %q", got, want)
	}
}
