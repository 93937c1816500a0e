package holdings

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"cleat/internal/checkup"
	"cleat/internal/fault"
	"cleat/internal/orphan"
)

// CheckNamed fails unless everything that the operator has named will be deleted.
func (h *Holdings) CheckNamed() error {
	var problems []error
	for _, name := range h.options.Named {
		i := slices.IndexFunc(h.decisions, func(d orphan.Decision) bool { return d.IsCalled(name) })
		switch {
		case i < 0:
			problems = append(problems, fault.Errorf("--include %q is no orphan of this cluster%s", name, h.useOf(name)).
				WithFix("name the ID of a listed orphan, or leave it out"))
		case h.decisions[i].Action != orphan.Delete:
			d := h.decisions[i]
			problems = append(problems, fault.Errorf("%s %s stays although it is named: %s", d.Kind, name, d.Reason).
				WithFix("put that right, or leave it out"))
		}
	}
	return errors.Join(problems...)
}

// useOf ends a sentence about a resource that is in use.
func (h *Holdings) useOf(name string) string {
	for _, resource := range h.Report.Resources {
		if (orphan.Orphan{Kind: resource.Kind, ID: resource.ID, Name: resource.Name}).IsCalled(name) {
			return ", but serves " + resource.Serves[0]
		}
	}
	return ""
}

// Prune deletes the orphans that the Report says to, one at a time, and records each Outcome there. It calls starting
// before each. A failure holds up only the orphans that go together with the one that failed.
//
// Whatever a prune leaves when it is interrupted is an orphan again, so running it once more finishes the work.
func (h *Holdings) Prune(ctx context.Context, starting func(Orphan)) error {
	deletedUnits := map[string]bool{}
	unfinished := 0
	for i, d := range h.decisions {
		if d.Action != orphan.Delete {
			continue
		}

		o := &h.Report.Orphans[i]
		blocker := h.unfinishedPartner(d)
		switch {
		case deletedUnits[o.unit]:
			o.Outcome = Deleted
		case ctx.Err() != nil:
			o.Outcome, o.Problem = Skipped, "the command was interrupted"
		case blocker != "":
			o.Outcome, o.Problem = Skipped, "it goes together with "+blocker+", which was not deleted"
		default:
			starting(*o)
			o.Outcome, o.Problem = h.pruneOne(ctx, d)
		}

		if o.Outcome != Deleted {
			unfinished++
		} else if o.unit != "" {
			deletedUnits[o.unit] = true
		}
	}

	if unfinished > 0 {
		return fault.Errorf("the prune has left %s that it was to delete", checkup.Count(unfinished, "orphan")).
			WithFix("see the reasons in the report, and run the command again")
	}
	return nil
}

// unfinishedPartner names an earlier orphan that was not deleted, and that this one requires or is required by.
func (h *Holdings) unfinishedPartner(d orphan.Decision) string {
	for i, other := range h.decisions {
		outcome := h.Report.Orphans[i].Outcome
		isUnfinished := outcome == Skipped || outcome == Failed
		arePartners := slices.Contains(d.Requires, other.ID) || slices.Contains(other.Requires, d.ID)
		if isUnfinished && arePartners {
			return string(other.Kind) + " " + other.ID
		}
	}
	return ""
}

// pruneOne reads the orphan's source again, and deletes the orphan only if the decision still holds.
func (h *Holdings) pruneOne(ctx context.Context, planned orphan.Decision) (outcome Outcome, problem string) {
	fresh, err := h.judgeAgain(ctx, planned)
	if err == nil && fresh.confirm != nil {
		err = fresh.confirm(ctx)
	}
	if err != nil {
		return Skipped, err.Error()
	}
	if err := fresh.remove(ctx); err != nil {
		return Failed, err.Error()
	}
	return Deleted, ""
}

func (h *Holdings) judgeAgain(ctx context.Context, planned orphan.Decision) (candidate, error) {
	if err := h.refreshNodes(ctx); err != nil {
		return candidate{}, err
	}
	found, err := h.sources[planned.Key()].read(ctx)
	if err != nil {
		return candidate{}, fmt.Errorf("read it again: %w", err)
	}
	h.doubts.Add(found.doubts)

	var orphans []orphan.Orphan
	for _, c := range found.orphans {
		orphans = append(orphans, c.Orphan)
	}
	decisions := orphan.Decide(orphans, h.rules())
	i := slices.IndexFunc(decisions, func(d orphan.Decision) bool { return d.Key() == planned.Key() })
	if i < 0 {
		return candidate{}, errors.New("it is no orphan any more: it is gone, or in use again")
	}

	isNew := func(id string) bool { return !slices.Contains(planned.Requires, id) }
	switch d := decisions[i]; {
	case d.Action != orphan.Delete:
		return candidate{}, errors.New("it has changed, and now " + d.Reason)
	case slices.ContainsFunc(d.Requires, isNew):
		return candidate{}, errors.New("it has changed, and now goes together with something else")
	}
	return found.orphans[slices.IndexFunc(found.orphans, func(c candidate) bool { return c.Key() == planned.Key() })], nil
}
