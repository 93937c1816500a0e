package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/cluster/state"
	"cleat/internal/graph"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// maxDeleteRounds bounds how often a delete plans again because something appeared or changed.
const maxDeleteRounds = 6

// ErrAPISilent marks a Kubernetes API that gives no answer at all, unlike one that refuses a request.
var ErrAPISilent = errors.New("the Kubernetes API does not answer")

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
	*Provisioner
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
	d, err := t.plan(ctx)
	if err != nil {
		return nil, err
	}
	return d.Plan, nil
}

// Run does a plan, and plans again until nothing is left: the cluster's controller may have been at work meanwhile.
// It returns the last plan. It succeeds only if that has nothing to delete, and nothing of another's is in the way.
func (t *Teardown) Run(ctx context.Context, plan *Plan) (*Plan, error) {
	named := slices.Clone(plan.Changes)
	for round := 1; ; round++ {
		landed := time.Now().Add(landingLeft(plan.Record))
		failed, err := t.runSteps(ctx, plan)
		// After a denial of what existed a moment ago, another plan would believe that it is gone.
		cannotGoOn := !errors.As(err, new(*graph.Failure)) || errors.Is(err, errVanished)
		if err != nil && cannotGoOn {
			return plan, err
		}

		pause := time.Until(landed)
		if errors.Is(err, errChanged) {
			pause = max(pause, lastPause) // the change may not be in every read yet
		}
		if err := sleep.For(ctx, pause); err != nil {
			return plan, err
		}
		next, planErr := t.plan(ctx)
		if planErr != nil {
			return plan, errors.Join(err, planErr)
		}
		next.recallAddresses(named)

		if len(next.steps) == 0 {
			return next.Plan, errors.Join(t.run(ctx, next.Plan), next.blockage())
		}
		news := unnamed(next.Changes, named)
		failsAgain := slices.ContainsFunc(next.steps, func(s step) bool { return slices.Contains(failed, s.ID) })
		hopeless := failsAgain && !slices.ContainsFunc(news, func(c Change) bool { return c.Action == Delete })
		if hopeless || round == maxDeleteRounds {
			return next.Plan, errors.Join(unfinished(err, next.steps[0]), next.blockage())
		}

		if len(news) > 0 && t.Announce != nil {
			t.Announce(news)
		}
		named, plan = append(named, news...), next.Plan
	}
}

// landingLeft is how much longer a run that was killed a moment ago may still create something.
func landingLeft(record *state.Record) (longest time.Duration) {
	for _, entry := range record.Resources {
		longest = max(longest, inFlight(entry))
	}
	return longest
}

// runSteps also returns the IDs of the resources whose steps failed for another reason than an outdated plan.
func (t *Teardown) runSteps(ctx context.Context, plan *Plan) (failed []string, err error) {
	var mu sync.Mutex
	watched := *plan
	watched.steps = slices.Clone(plan.steps)
	for i, s := range plan.steps {
		watched.steps[i].run = func(ctx context.Context) error {
			err := s.run(ctx)
			if err != nil && !errors.Is(err, errChanged) {
				mu.Lock()
				defer mu.Unlock()
				failed = append(failed, s.ID)
			}
			return err
		}
	}
	err = t.run(ctx, &watched)
	return failed, err
}

// unnamed returns the changes that no earlier plan has shown.
func unnamed(changes, named []Change) []Change {
	type line struct{ action, id string }
	shown := map[line]bool{}
	for _, c := range named {
		shown[line{c.Action, c.ID}] = true
	}
	return slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return shown[line{c.Action, c.ID}] })
}

func unfinished(err error, left step) error {
	if err != nil {
		return err
	}
	return fmt.Errorf("%s %s (%s) is still there after it was deleted: run this command again", left.Kind, left.Name, left.ID)
}

// recallAddresses lists the addresses that an earlier plan has kept, with the reason that it gave. Once their ports
// are gone, nothing shows that they had to do with the cluster.
func (d *deletePlanner) recallAddresses(earlier []Change) {
	for _, kept := range earlier {
		exists := slices.ContainsFunc(d.floating, func(f openstack.FloatingIP) bool { return f.ID == kept.ID })
		if kept.Action != Keep || !exists {
			continue
		}

		i := slices.IndexFunc(d.Changes, func(c Change) bool { return c.ID == kept.ID })
		if i < 0 {
			d.Changes = append(d.Changes, kept)
		} else if d.Changes[i].Action == Keep {
			d.Changes[i] = kept
		}
	}
}
