package orphan

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestOnlyWhatIsProvedOrNamedIsDeleted(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	named := []string{"A"}
	for name, test := range map[string]struct {
		orphan Orphan
		rules  Rules
		want   Action
		reason string
	}{
		"proved":            {orphan: Orphan{Proof: Proved}, want: Delete},
		"by ID":             {orphan: Orphan{Proof: ByID}, want: IfNamed, reason: "restored cluster"},
		"by name":           {orphan: Orphan{Proof: ByName}, want: IfNamed, reason: "only the cluster's name"},
		"by name and named": {orphan: Orphan{Proof: ByName}, rules: Rules{Named: named}, want: Delete},
		"with data":         {orphan: Orphan{Proof: Proved, Caution: "data"}, want: IfNamed, reason: "data"},
		"another is named":  {orphan: Orphan{Caution: "data"}, rules: Rules{Named: []string{"b"}}, want: IfNamed},
		"named by its address": {
			orphan: Orphan{Kind: FloatingIP, Name: "192.0.2.1"}, rules: Rules{Named: []string{"192.0.2.1"}}, want: Delete,
		},
		"a volume's name does not name it": {
			orphan: Orphan{Kind: Volume, Name: "data"}, rules: Rules{Named: []string{"data"}}, want: IfNamed,
		},
		"in use and named": {
			orphan: Orphan{Proof: Proved, Obstacle: "attached"}, rules: Rules{Named: named}, want: Keep, reason: "attached",
		},
		"named beside a twin": {rules: Rules{Named: named, Doubts: Doubts{Name: "twin"}}, want: Keep, reason: "twin"},
		"by ID and named beside a twin": {
			orphan: Orphan{Proof: ByID}, rules: Rules{Named: named, Doubts: Doubts{Name: "twin"}}, want: Delete,
		},
		"by ID and named beside a copy": {
			orphan: Orphan{Proof: ByID}, rules: Rules{Named: named, Doubts: Doubts{ID: "copy"}}, want: Keep, reason: "copy",
		},
		"by name and named beside a copy": {rules: Rules{Named: named, Doubts: Doubts{ID: "copy"}}, want: Keep},
		"proved beside both": {
			orphan: Orphan{Proof: Proved}, rules: Rules{Doubts: Doubts{Name: "twin", ID: "copy"}}, want: Delete,
		},
		"proved while all is in doubt": {
			orphan: Orphan{Proof: Proved}, rules: Rules{Named: named, Doubts: Doubts{All: "no Node"}}, want: Keep,
		},
		"young and named": {
			orphan: Orphan{Proof: Proved, Created: now.Add(-time.Minute)}, rules: Rules{Named: named, MinAge: time.Hour},
			want: Keep, reason: "less than 1h0m0s ago",
		},
		"old enough": {
			orphan: Orphan{Proof: Proved, Created: now.Add(-time.Hour)}, rules: Rules{MinAge: time.Hour}, want: Delete,
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.orphan.ID, test.rules.Now = "a", now
			got := Decide([]Orphan{test.orphan}, test.rules)[0]
			if got.Action != test.want || !strings.Contains(got.Reason, test.reason) {
				t.Errorf("got %s (%s), want %s (%s)", got.Action, got.Reason, test.want, test.reason)
			}
		})
	}
}

func TestAnOrphanStaysWithWhatItRequires(t *testing.T) {
	var got []string
	for _, d := range Decide([]Orphan{
		{Kind: Volume, ID: "volume", Proof: Proved, Requires: []string{"backup"}},
		{Kind: Backup, ID: "backup", Proof: Proved, Requires: []string{"snapshot"}},
		{Kind: Snapshot, ID: "snapshot", Proof: Proved, Caution: "data"},
		{Kind: LoadBalancer, ID: "busy", Proof: Proved, Obstacle: "in use"},
		{Kind: FloatingIP, ID: "address", Proof: Proved, Requires: []string{"busy"}},
		{Kind: SecurityGroup, ID: "group", Proof: Proved, Requires: []string{"unknown"}},
	}, Rules{Named: []string{"address", "volume"}}) {
		got = append(got, d.ID+" "+string(d.Action))
	}

	want := []string{"address keep", "busy keep", "group keep", "snapshot if-named", "backup if-named", "volume if-named"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyALiveNodeTiesAResourceToTheCluster(t *testing.T) {
	nodes := Nodes{"live": {Name: "a", Live: true}, "silent": {Name: "b"}}
	for servers, want := range map[string]struct{ live, stranger, other bool }{
		"":            {},
		"live":        {live: true},
		"live silent": {live: true},
		"live other":  {live: true, stranger: true},
		"silent":      {stranger: true, other: true},
		"other":       {stranger: true, other: true},
	} {
		tie := nodes.TieOf(strings.Fields(servers))
		if (tie.LiveNode != "") != want.live || (tie.Stranger != "") != want.stranger ||
			tie.SuggestsOtherCluster() != want.other {
			t.Errorf("the servers %q give %+v, want %+v", servers, tie, want)
		}
	}
}
