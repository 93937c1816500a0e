package quorum

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
)

var errDown = errors.New("down")

// membersOf makes a member of each letter: h is healthy, d is down, and l is a learner. A capital marks the leader.
func membersOf(letters string) (all Members) {
	for i, letter := range letters {
		m := Member{ID: uint64(i), Name: fmt.Sprint("m", i), Learner: letter == 'l', Leader: letter < 'a'}
		if letter == 'd' || letter == 'D' {
			m.Err = errDown
		}
		all = append(all, m)
	}
	return all
}

func TestNoMemberIsRemovedAtTheCostOfQuorum(t *testing.T) {
	// The first member is the one to remove. In "dh" and "dhhd" it votes although it cannot be reached, or the
	// membership could not have been read.
	for letters, allowed := range map[string]bool{
		"h": false, "hh": true, "hd": false, "dh": true, "lh": true, "hl": false,
		"hhh": true, "dhh": true, "hhd": false, "ddh": false,
		"hhhd": true, "dhhd": true, "hhdl": false, "dhhhd": true, "hhhdd": false,
	} {
		all := membersOf(letters)
		checkErr := all.CheckRemoval(all[0])
		_, planErr := all.PlanRemoval(all[0])
		if (checkErr == nil) != allowed || (planErr == nil) != allowed {
			t.Errorf("%s: the check gives %v, and the plan %v", letters, checkErr, planErr)
		}
	}
}

func TestNoMemberIsAddedWhileAVoterIsDown(t *testing.T) {
	for letters, allowed := range map[string]bool{"h": true, "hhh": true, "hl": true, "hhd": false, "hhhhd": false} {
		if err := membersOf(letters).CheckAddition(); (err == nil) != allowed {
			t.Errorf("%s: got %v", letters, err)
		}
	}
}

func TestAHealthyVoterTakesOverFromTheMemberThatLeaves(t *testing.T) {
	// The first member is the one to remove.
	for letters, want := range map[string]struct {
		staying    string
		moveLeader bool
	}{
		"Hh":   {staying: "m1", moveLeader: true},
		"Hdhh": {staying: "m2", moveLeader: true},
		"Hlh":  {staying: "m2", moveLeader: true},
		"hhH":  {staying: "m1"},
		"Dhh":  {staying: "m1"}, // a leader that is down cannot be asked to hand over
	} {
		all := membersOf(letters)
		got, err := all.PlanRemoval(all[0])
		if err != nil || got.Leaving.ID != 0 || got.Staying.Name != want.staying || got.MoveLeader != want.moveLeader {
			t.Errorf("%s: got %+v, %v; want %+v", letters, got, err, want)
		}
	}
}

func TestAMemberIsMatchedToItsServerByNameAndAddress(t *testing.T) {
	here, there := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	for name, test := range map[string]struct {
		member        Member
		serverAddress netip.Addr
		want          bool
	}{
		"both agree":                      {member: Member{Name: "a", Address: here}, serverAddress: here, want: true},
		"it has not started":              {member: Member{Address: here}, serverAddress: here, want: true},
		"the server's address is unknown": {member: Member{Name: "a", Address: here}, want: true},
		"the member's address is unknown": {member: Member{Name: "a"}, serverAddress: here, want: true},
		"a namesake":                      {member: Member{Name: "a", Address: there}, serverAddress: here},
		"the address is used again":       {member: Member{Name: "b", Address: here}, serverAddress: here},
		"nothing to compare":              {member: Member{Address: here}},
	} {
		if _, found := (Members{test.member}).OfServer("a", test.serverAddress); found != test.want {
			t.Errorf("%s: found is %t", name, found)
		}
	}
}

func TestOnlyAMemberThatAFailedJoinHasLeftIsCleared(t *testing.T) {
	own, other := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	outside := netip.MustParseAddr("192.0.2.1")
	join := Join{Name: "new", Address: own, Subnet: netip.MustParsePrefix("10.0.0.0/24"), Joined: []string{"old"}}

	for name, test := range map[string]struct {
		member Member
		want   bool
	}{
		"never started":              {member: Member{Address: other, Err: errDown}, want: true},
		"stuck as a learner":         {member: Member{Name: "stray", Address: other, Learner: true}, want: true},
		"this server's last attempt": {member: Member{Name: "new", Address: own}, want: true},
		"an unknown healthy voter":   {member: Member{Name: "stray", Address: other}},
		"joined, but down":           {member: Member{Name: "old", Address: other, Err: errDown}},
		"outside the subnet":         {member: Member{Name: "stray", Address: outside, Err: errDown}},
	} {
		if _, found := (Members{test.member}).LeftByFailedJoin(join); found != test.want {
			t.Errorf("%s: found is %t", name, found)
		}
	}
}
