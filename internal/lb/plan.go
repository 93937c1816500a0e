package lb

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
)

// maxNoticesOfAReason keeps an owner with many ports from getting an Event for each.
const maxNoticesOfAReason = 10

// Plan is what one round would do for an owner. It has no operations once the cloud is as it should be.
type Plan struct {
	// LoadBalancerID is empty if the owner has no load balancer yet.
	LoadBalancerID string
	// Operations run one at a time, in this order.
	Operations []*Operation
	Notices    []Notice
	// Err is what stays wrong even after the operations.
	Err error
	// Status is what the owner should show. Nil leaves its status as it is.
	Status *model.Status
	// RecheckIn, if set, is when the owner needs another pass although nothing has changed.
	RecheckIn time.Duration

	// childPending is set if a listener or pool was passed over because Octavia is still at work on it.
	childPending bool
}

// add appends an operation that needs the one before it in its sequence.
func (p *Plan) add(in sequence, a action) *Operation {
	op := &Operation{action: a, sequence: in}
	p.Operations = append(p.Operations, op)
	return op
}

// position marks the present end of the plan, so that what is added afterwards can be told apart.
func (p *Plan) position() int { return len(p.Operations) }

func (p *Plan) grewSince(position int) bool { return len(p.Operations) > position }

// markClosingSince marks the operations from a position on as ones that keep clients out.
func (p *Plan) markClosingSince(position int) {
	for _, op := range p.Operations[position:] {
		op.closes = true
	}
}

func (p *Plan) sortByUrgencySince(position int) {
	slices.SortStableFunc(p.Operations[position:], func(a, b *Operation) int { return cmp.Compare(a.urgency, b.urgency) })
}

func (p *Plan) hasSequence(in sequence) bool {
	return slices.ContainsFunc(p.Operations, func(op *Operation) bool { return op.sequence == in })
}

func (p *Plan) deletesLoadBalancer() bool {
	return slices.ContainsFunc(p.Operations, func(op *Operation) bool {
		_, deletes := op.action.(deleteLoadBalancer)
		return deletes
	})
}

// link fills in what each operation needs, once their order is final, and returns the plan.
func (p *Plan) link() *Plan {
	last := map[sequence]*Operation{}
	for _, op := range p.Operations {
		if previous := last[op.sequence]; previous != nil {
			op.Needs = append(op.Needs, previous)
		}

		needsPrerequisite := op.sequence != prerequisite && !op.closes
		if previous := last[prerequisite]; previous != nil && needsPrerequisite {
			op.Needs = append(op.Needs, previous)
		}
		last[op.sequence] = op
	}
	return p
}

func (p *Plan) fail(err error) { p.Err = errors.Join(p.Err, err) }

// failOnce is fail for an error that several parts of the plan may run into.
func (p *Plan) failOnce(err error) {
	if !errors.Is(p.Err, err) {
		p.fail(err)
	}
}

func (p *Plan) notice(reason, format string, args ...any) {
	n := Notice{Reason: reason, Message: clip.Middle(fmt.Sprintf(format, args...), clip.MaxEvent)}

	sameReason := 0
	for _, other := range p.Notices {
		if other.Reason == reason {
			sameReason++
		}
	}
	if sameReason < maxNoticesOfAReason && !slices.Contains(p.Notices, n) {
		p.Notices = append(p.Notices, n)
	}
}

func (p *Plan) recheckIn(delay time.Duration) { p.RecheckIn = sooner(p.RecheckIn, delay) }

// sooner returns the shorter of two delays. A present one of zero stands for none.
func sooner(present, delay time.Duration) time.Duration {
	if present == 0 {
		return delay
	}
	return min(present, delay)
}
