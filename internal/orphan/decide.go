package orphan

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Doubts say why a kind of Proof cannot be trusted in this project. Each is a clause for people, or empty.
type Doubts struct {
	// Name is a sign that another cluster has this one's name, or that this one has another name.
	Name string
	// ID is a sign that another cluster has this one's ID, and so its name too.
	ID string
	// All is a reason to delete nothing.
	All string
}

// Add takes over those of other that d lacks.
func (d *Doubts) Add(other Doubts) {
	d.Name = cmp.Or(d.Name, other.Name)
	d.ID = cmp.Or(d.ID, other.ID)
	d.All = cmp.Or(d.All, other.All)
}

// AddRival records a sign that another cluster makes the marks which amount to a Proof.
func (d *Doubts) AddRival(proof Proof, sign string) {
	if proof == ByName {
		d.Add(Doubts{Name: "another cluster may have this one's name, since " + sign})
	} else {
		d.Add(Doubts{ID: "another cluster may have this one's ID, since " + sign})
	}
}

// Rules are what a decision depends on besides the orphans themselves.
type Rules struct {
	Doubts Doubts
	// Named holds the IDs and addresses that the operator has asked to delete.
	Named []string
	// MinAge is how long before Now an orphan must have been created.
	MinAge time.Duration
	Now    time.Time
}

// Action is what a prune does with an orphan.
type Action string

// The actions.
const (
	Delete Action = "delete"
	// IfNamed is for an orphan that stays only because the operator has not named it, or one that it requires.
	IfNamed Action = "if-named"
	Keep    Action = "keep"
)

// Decision is the Action for one orphan.
type Decision struct {
	Orphan
	Action Action
	// Reason explains IfNamed and Keep.
	Reason string
}

// Decide returns a Decision for each orphan, in the order in which they must be deleted.
func Decide(orphans []Orphan, rules Rules) []Decision {
	decisions := make([]Decision, len(orphans))
	for i, o := range orphans {
		decisions[i] = Decision{Orphan: o}
		decisions[i].Action, decisions[i].Reason = decideAlone(o, rules)
	}
	slices.SortFunc(decisions, func(a, b Decision) int {
		return cmp.Or(
			cmp.Compare(deletionRank(a.Kind), deletionRank(b.Kind)), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})

	// Holding one back may hold back another that requires it.
	for changed := true; changed; {
		changed = holdBackDependents(decisions)
	}
	return decisions
}

// decideAlone is the one decision on whether an orphan may be deleted. The first case that applies decides.
func decideAlone(o Orphan, rules Rules) (Action, string) {
	doubts := rules.Doubts
	isNamed := slices.ContainsFunc(rules.Named, o.IsCalled)
	isYoung := rules.MinAge > 0 && rules.Now.Sub(o.Created) < rules.MinAge

	switch {
	case o.Obstacle != "":
		return Keep, o.Obstacle
	case doubts.All != "":
		return Keep, doubts.All
	case o.Proof == ByName && doubts.Name != "":
		return Keep, doubts.Name
	case o.Proof != Proved && doubts.ID != "":
		return Keep, doubts.ID
	case isYoung:
		return Keep, fmt.Sprintf("it was created less than %s ago, so its object may be on its way", rules.MinAge)
	case isNamed:
		return Delete, ""
	case o.Caution != "":
		return IfNamed, o.Caution
	case o.Proof == ByName:
		return IfNamed, "only the cluster's name speaks for it, and another cluster may have the same"
	case o.Proof == ByID:
		return IfNamed, "it has the cluster's ID but leads to none of its Nodes, and a restored cluster has the same ID"
	default:
		return Delete, ""
	}
}

// holdBackDependents holds back each orphan that requires one which stays. It reports whether there was any.
func holdBackDependents(decisions []Decision) (changed bool) {
	byID := map[string]Decision{}
	for _, d := range decisions {
		byID[d.ID] = d
	}

	for i := range decisions {
		d := &decisions[i]
		for _, id := range d.Requires {
			required, isOrphan := byID[id]
			const together = "it can go only together with "
			switch {
			case d.Action == Keep, required.Action == Delete, required.Action == d.Action:
				continue
			case !isOrphan:
				d.Action, d.Reason = Keep, together+id+", which is no orphan of this cluster"
			case required.Action == IfNamed:
				d.Action, d.Reason = IfNamed, fmt.Sprintf("%s%s %s, which is not named", together, required.Kind, id)
			default:
				d.Action, d.Reason = Keep, fmt.Sprintf("%s%s %s, which stays", together, required.Kind, id)
			}
			changed = true
		}
	}
	return changed
}
