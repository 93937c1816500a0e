// Package quorum decides how etcd's membership may change: whether a member may be added or removed, who leads after
// it, and which member belongs to which server. It does no I/O.
//
// etcd works only while a majority of its voting members is healthy, and a cluster that has lost that majority cannot
// be repaired through its API. A learner is a member that does not vote yet.
package quorum

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"cleat/internal/fault"
)

// Member is one member of the cluster's etcd.
type Member struct {
	ID uint64
	// Name is the name of the member's Node. It is empty until the member has started.
	Name    string
	Address netip.Addr
	Learner bool
	Leader  bool
	// Err says why the member is unhealthy. It is nil if the member has just answered a read that needs a quorum.
	Err error
}

// Healthy reports whether the member has answered.
func (m Member) Healthy() bool { return m.Err == nil }

func (m Member) String() string {
	if m.Name == "" {
		return fmt.Sprintf("%x (%s, never started)", m.ID, m.Address)
	}
	return m.Name
}

// Members is etcd's membership at one time.
type Members []Member

// CheckAddition refuses a new member while a voter is down, since the new one would raise the majority that is needed.
func (all Members) CheckAddition() error {
	_, unhealthy := all.countVoters()
	if len(unhealthy) == 0 {
		return nil
	}
	return fault.Errorf("a new etcd member would put quorum at risk while %s is unhealthy", strings.Join(unhealthy, ", ")).
		WithFix("repair that, or delete its server so that the next update replaces it")
}

// CheckRemoval refuses to remove a member unless a majority of the voters that stay is healthy. The leaving one
// need not answer, as it cannot once its API server is stopped: that the membership could be read shows a quorum now.
func (all Members) CheckRemoval(leaving Member) error {
	voters, unhealthy := all.without(leaving).countVoters()
	healthy := voters - len(unhealthy)
	if healthy <= voters/2 {
		return fault.Errorf("removing etcd member %s would lose quorum, since only %d of %d would be healthy",
			leaving, healthy, voters).WithFix("first repair %s", strings.Join(unhealthy, ", "))
	}
	return nil
}

// Removal says how to take one member out of etcd.
type Removal struct {
	Leaving Member
	// Staying is a healthy voter, which is asked to remove the member.
	Staying Member
	// MoveLeader is set if Leaving must first hand the leadership to Staying, which spares etcd an election.
	MoveLeader bool
}

// PlanRemoval says how to remove a member, or refuses as CheckRemoval does.
func (all Members) PlanRemoval(leaving Member) (Removal, error) {
	if err := all.CheckRemoval(leaving); err != nil {
		return Removal{}, err
	}

	// The check has found a healthy majority among the others, so there is such a voter.
	staying, _ := all.without(leaving).first(func(m Member) bool { return m.Healthy() && !m.Learner })
	return Removal{Leaving: leaving, Staying: staying, MoveLeader: leaving.Leader && leaving.Healthy()}, nil
}

// OfServer returns the member that runs on the server with this name and address. The address may be unknown.
func (all Members) OfServer(name string, address netip.Addr) (Member, bool) {
	return all.first(func(m Member) bool {
		if !address.IsValid() || !m.Address.IsValid() {
			return m.Name == name
		}
		// A member of that name at another address is another server's. One that has not started has no name.
		nameFits := m.Name == name || m.Name == ""
		return m.Address == address && nameFits
	})
}

// Join describes a control plane server that is about to join, and the cluster that it finds.
type Join struct {
	Name    string
	Address netip.Addr
	// Subnet is the cluster's. A member outside it is not cleat's to remove.
	Subnet netip.Prefix
	// Joined names the servers that have finished their own joins.
	Joined []string
}

// LeftByFailedJoin returns a member that an unfinished join has left behind, and that would block this join.
func (all Members) LeftByFailedJoin(join Join) (Member, bool) {
	return all.first(func(m Member) bool {
		neverJoined := join.Subnet.Contains(m.Address) && !slices.Contains(join.Joined, m.Name)
		isEarlierAttempt := m.Name == join.Name && m.Address == join.Address
		blocksJoin := !m.Healthy() || m.Learner || isEarlierAttempt
		return neverJoined && blocksJoin
	})
}

// countVoters counts the voting members, and describes each of them that is not healthy.
func (all Members) countVoters() (voters int, unhealthy []string) {
	for _, m := range all {
		if m.Learner {
			continue
		}
		voters++
		if !m.Healthy() {
			unhealthy = append(unhealthy, fmt.Sprintf("%s (%v)", m, m.Err))
		}
	}
	return voters, unhealthy
}

func (all Members) without(member Member) Members {
	return slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return m.ID == member.ID })
}

func (all Members) first(match func(Member) bool) (Member, bool) {
	i := slices.IndexFunc(all, match)
	if i < 0 {
		return Member{}, false
	}
	return all[i], true
}

// LossesSurvived returns how many of etcd's members may fail before the rest are no majority.
func LossesSurvived(members int) int { return (members - 1) / 2 }
