package infra

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// maxTeardownRounds bounds how often a teardown plans again because something appeared or changed.
const maxTeardownRounds = 6

// APIAnswer is what the Kubernetes API says about the resources of Services and claims.
type APIAnswer struct {
	Services []*corev1.Service
	// Claims gives the claim of each PersistentVolume as NAMESPACE/NAME, or "", by the ID of its volume.
	Claims map[string]string
	// Retained says, by ID, why a volume or a snapshot must stay.
	Retained map[string]string
}

// Teardown deletes a cluster's resources. Only its Provisioner must be set.
type Teardown struct {
	Provisioner *Provisioner
	// Volumes also deletes the volumes and snapshots of the cluster's driver.
	Volumes bool
	// AskAPI is called once, and only for a cluster that may have Services or claims. It gets the layout as the
	// cloud shows it, since a state that is lost or old lacks the API's address.
	AskAPI func(context.Context, state.Layout) (APIAnswer, error)
	// Announce gets the changes that the first plan lacked, before they are made.
	Announce func([]Change)

	asked bool
	// answer is nil unless the API has answered in this run. apiErr then says why, if it was asked.
	answer *APIAnswer
	apiErr error
}

// Plan reads the cloud and plans the deletion of all that the cluster created. It writes nothing.
func (t *Teardown) Plan(ctx context.Context) (*Plan, error) {
	d, err := t.planOnce(ctx)
	if err != nil {
		return nil, err
	}
	return d.plan, nil
}

// Run does a plan, and plans again until nothing is left: the cluster's controller may have been at work meanwhile.
// It returns the last plan. It succeeds only if that has nothing to delete, and nothing foreign is in the way.
func (t *Teardown) Run(ctx context.Context, plan *Plan) (*Plan, error) {
	r := &teardownRun{teardown: t, plan: plan, shown: slices.Clone(plan.Changes)}
	err := repeat(ctx, r.pause, func() (bool, error) {
		if r.rounds > 0 {
			done, err := r.planAgain(ctx)
			if done {
				return true, err
			}
		}
		return r.runPlan(ctx)
	})
	return r.plan, err
}

// teardownRun holds what the rounds of one Teardown.Run have come to.
type teardownRun struct {
	teardown *Teardown
	plan     *Plan
	// shown holds the changes that the user has seen.
	shown  []Change
	rounds int

	// stepsErr is the error of the last round's steps. failedIDs are the resources whose steps failed in that round
	// for another reason than an outdated plan.
	stepsErr  error
	failedIDs []string
	// createsVisibleAt is when reads must show the last thing that a run which was killed a moment ago has created.
	createsVisibleAt time.Time
}

// runPlan does the steps of one round. done is set if another round could do harm, or could not help.
func (r *teardownRun) runPlan(ctx context.Context) (done bool, err error) {
	var longestWait time.Duration
	for _, entry := range r.plan.Record.Resources {
		longestWait = max(longestWait, timeLeftToAppear(entry))
	}
	r.createsVisibleAt = time.Now().Add(longestWait)

	r.rounds++
	r.failedIDs, r.stepsErr = r.teardown.runSteps(ctx, r.plan)

	// After a 404 for what existed a moment ago, another plan would believe that it is gone, and leak it.
	mayPlanAgain := isStepFailure(r.stepsErr) && !errors.Is(r.stepsErr, errVanished)
	if r.stepsErr != nil && !mayPlanAgain {
		return true, r.stepsErr
	}
	return false, nil
}

// pause returns how long to wait after a round until the reads of the next plan can be trusted.
func (r *teardownRun) pause() time.Duration {
	pause := time.Until(r.createsVisibleAt)
	if isChanged(r.stepsErr) {
		pause = max(pause, lastRetryPause) // The change may not be in every read yet.
	}
	return pause
}

// planAgain makes the next plan, and announces what is new in it. done is set if that plan is not to run.
func (r *teardownRun) planAgain(ctx context.Context) (done bool, err error) {
	next, err := r.teardown.planOnce(ctx)
	if err != nil {
		return true, errors.Join(r.stepsErr, err)
	}
	next.repeatKeptFloatingIPs(r.shown)
	r.plan = next.plan

	if len(r.plan.steps) == 0 {
		saveErr := r.teardown.Provisioner.run(ctx, r.plan)
		return true, errors.Join(saveErr, next.blockedError())
	}

	added := changesNotIn(r.plan.Changes, r.shown)
	repeatsFailure := slices.ContainsFunc(r.plan.steps, func(s step) bool { return slices.Contains(r.failedIDs, s.ID) })
	deletesMore := slices.ContainsFunc(added, func(c Change) bool { return c.Action == Delete })
	isStuck := repeatsFailure && !deletesMore
	if isStuck || r.rounds == maxTeardownRounds {
		return true, errors.Join(r.unfinishedError(), next.blockedError())
	}

	if len(added) > 0 && r.teardown.Announce != nil {
		r.teardown.Announce(added)
	}
	r.shown = append(r.shown, added...)
	return false, nil
}

func (r *teardownRun) unfinishedError() error {
	if r.stepsErr != nil {
		return r.stepsErr
	}
	left := r.plan.steps[0]
	return fault.
		Errorf("%s %s (%s) is still there after it was deleted", left.Kind, left.Name, left.ID).
		WithFix("run this command again")
}

// runSteps also returns the IDs of the resources whose steps failed for another reason than an outdated plan.
func (t *Teardown) runSteps(ctx context.Context, plan *Plan) (failedIDs []string, err error) {
	var mu sync.Mutex
	watched := *plan
	watched.steps = slices.Clone(plan.steps)
	for i, s := range plan.steps {
		watched.steps[i].run = func(ctx context.Context) error {
			err := s.run(ctx)
			if err != nil && !isChanged(err) {
				mu.Lock()
				defer mu.Unlock()
				failedIDs = append(failedIDs, s.ID)
			}
			return err
		}
	}
	err = t.Provisioner.run(ctx, &watched)
	return failedIDs, err
}

// changesNotIn returns the changes that no earlier plan has shown.
func changesNotIn(changes, earlier []Change) []Change {
	type line struct{ action, id string }
	shown := map[line]bool{}
	for _, c := range earlier {
		shown[line{action: c.Action, id: c.ID}] = true
	}
	return filter(changes, func(c Change) bool { return !shown[line{action: c.Action, id: c.ID}] })
}

// repeatKeptFloatingIPs lists the floating IPs that an earlier plan has kept, with the reason that it gave. Once their
// ports are gone, nothing shows that they had to do with the cluster.
func (d *teardownPlanner) repeatKeptFloatingIPs(earlier []Change) {
	for _, kept := range earlier {
		_, exists := d.observed.floatingIP(kept.ID)
		if kept.Action != Keep || !exists {
			continue
		}

		i := slices.IndexFunc(d.plan.Changes, func(c Change) bool { return c.ID == kept.ID })
		if i < 0 {
			d.plan.Changes = append(d.plan.Changes, kept)
		} else if d.plan.Changes[i].Action == Keep {
			d.plan.Changes[i] = kept
		}
	}
}
