package owner

import "testing"

func TestWhoMayUseALoadBalancer(t *testing.T) {
	for name, test := range map[string]struct {
		facts accessFacts
		want  access
	}{
		"claimed": {
			facts: accessFacts{claimed: true, foreignMembers: true},
			want:  granted,
		},
		"another cluster's": {
			facts: accessFacts{claimedByOtherCluster: true, inHostsNamespace: true},
			want:  refusedOtherCluster,
		},
		"another cluster's, forced": {
			facts: accessFacts{claimedByOtherCluster: true, named: true, takeoverForced: true},
			want:  refusedOtherCluster,
		},
		"named only": {
			facts: accessFacts{named: true},
			want:  granted,
		},
		"a restored copy": {
			facts: accessFacts{named: true, foreignMembers: true, inHostsNamespace: true},
			want:  refusedForeignMembers,
		},
		"a restored copy, forced": {
			facts: accessFacts{named: true, foreignMembers: true, takeoverForced: true},
			want:  granted,
		},
		"a neighbour": {
			facts: accessFacts{inHostsNamespace: true},
			want:  granted,
		},
		"admitted by the owner": {
			facts: accessFacts{admittedByHost: true},
			want:  granted,
		},
		"admitted by a tag": {
			facts: accessFacts{admittedByTag: true},
			want:  granted,
		},
		"the first on an open one": {
			facts: accessFacts{unreserved: true},
			want:  granted,
		},
		"a stranger": {
			facts: accessFacts{},
			want:  refusedNamespace,
		},
		"a stranger, forced": {
			facts: accessFacts{takeoverForced: true},
			want:  refusedNamespace,
		},
	} {
		if got := decideAccess(test.facts); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}
