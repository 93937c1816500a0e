package infra

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// A create may take effect although its answer is lost, or the run is killed. So the record counts each create as
// unanswered before it is sent. While that count is above zero, cleat looks for the resource before it sends another.

const (
	// maxCreateDelay is how long after it was sent a create is expected to take effect. One that takes longer leaves
	// a duplicate, which the next plan deletes.
	maxCreateDelay = 30 * time.Second
	// maxTimeToAppear is how long after a create was sent reads may still lack its result.
	maxTimeToAppear = maxCreateDelay + inventory.MaxLag
)

// timeLeftToAppear returns how much longer it may take for the result of an unanswered create to show.
func timeLeftToAppear(entry state.Resource) time.Duration {
	if entry.ID != "" || entry.Sent.IsZero() {
		return 0
	}
	// The upper bound holds even if Sent was written by a machine whose clock is ahead.
	left := time.Until(entry.Sent.Add(maxTimeToAppear))
	return max(min(left, maxTimeToAppear), 0)
}

// create makes the resource with a key, by a request that returns its ID. It returns once the cloud's reads show it.
func (p *Provisioner) create(ctx context.Context, key string, send func() (id string, err error)) (string, error) {
	c := &creation{provisioner: p, key: key, send: send}
	if err := repeat(ctx, retryPauses(), func() (bool, error) { return c.try(ctx) }); err != nil {
		return "", err
	}

	collection := p.collection(kindOf(key), p.cluster.Record().Layout)
	err := awaitVisible(ctx, displayKind(key)+" "+c.id, func() (bool, error) {
		return p.cloud.Exists(ctx, collection, c.id)
	})
	return c.id, err
}

// creation holds what the tries of one create have come to.
type creation struct {
	provisioner *Provisioner
	key         string
	send        func() (id string, err error)

	tries   int
	id      string
	sendErr error
}

// try looks for the result of an earlier request, be that of this run or of one that was killed, and sends the request
// if there is none. The last try only looks.
func (c *creation) try(ctx context.Context) (done bool, err error) {
	c.tries++
	c.id, err = c.provisioner.adoptUnansweredCreate(ctx, c.key)
	if err != nil {
		return true, errors.Join(c.sendErr, fmt.Errorf("look for the result of an earlier create: %w", err))
	}
	if c.id != "" {
		return true, nil
	}

	wasRefused := c.sendErr != nil && !isTransient(c.sendErr)
	if wasRefused || c.tries == maxTries {
		return true, c.sendErr
	}
	return c.recordAndSend(ctx)
}

func (c *creation) recordAndSend(ctx context.Context) (done bool, err error) {
	p := c.provisioner
	err = p.editResource(ctx, c.key, func(r *state.Resource) {
		r.Unanswered++
		r.Sent = time.Now().UTC().Truncate(time.Second)
	})
	if err != nil {
		return true, err
	}

	c.id, c.sendErr = c.send()
	saveErr := p.editResource(ctx, c.key, func(r *state.Resource) { recordOutcome(r, c.id, c.sendErr) })
	if c.sendErr == nil || saveErr != nil {
		return true, errors.Join(c.sendErr, saveErr)
	}

	// Even a refusal calls for another look if an earlier request is unanswered: its result may be what is in the way.
	anyUnanswered := p.cluster.Record().Resources[c.key].Unanswered > 0
	worthAnotherTry := isTransient(c.sendErr) || anyUnanswered
	return !worthAnotherTry, c.sendErr
}

// recordOutcome notes the answer to a create in its entry. A create that may have taken effect stays unanswered.
func recordOutcome(entry *state.Resource, id string, err error) {
	if !openstack.IsUncertain(err) {
		entry.ID = id
		entry.Unanswered--
		return
	}

	// Unlike a gateway's time-out, these answers come when the work has ended. Only the lag of the reads is left to
	// wait for, so the create is dated back.
	failure, _ := errors.AsType[*openstack.Error](err)
	if failure.Status == http.StatusInternalServerError || failure.Status == http.StatusServiceUnavailable {
		entry.Sent = time.Now().Add(-maxCreateDelay).UTC().Truncate(time.Second)
	}
}

// adoptUnansweredCreate gives the result of an unanswered create time to appear, and records it.
// It returns "" if there is no such create, or if that has had no result.
func (p *Provisioner) adoptUnansweredCreate(ctx context.Context, key string) (string, error) {
	entry := p.cluster.Record().Resources[key]
	if entry.Unanswered == 0 {
		return "", nil
	}

	// However old the create is, a single list that lacks its result is not believed.
	const shortestSearch = 2 * time.Second
	deadline := time.Now().Add(max(timeLeftToAppear(entry), shortestSearch))

	var id string
	err := poll(ctx, time.Hour, "the result of an earlier create", func() (done bool, err error) {
		isLastLook := !time.Now().Before(deadline)
		id, err = p.findCreateResult(ctx, key)
		return id != "" || isLastLook, err
	})
	if err != nil || id == "" {
		return "", err
	}

	err = p.editResource(ctx, key, func(r *state.Resource) {
		r.ID = id
		r.Unanswered--
	})
	return id, err
}

// findCreateResult reads the cloud afresh for a resource whose create was not answered. It returns its ID, or "".
func (p *Provisioner) findCreateResult(ctx context.Context, key string) (string, error) {
	o := p.newObservation()
	var err error
	if kind := kindOf(key); kind == kindServer {
		err = o.listServersWithPorts(ctx)
	} else {
		err = o.list(ctx, kind)
	}
	if err != nil {
		return "", err
	}

	for _, c := range o.candidates(key) {
		c.facts.createUnanswered = true
		if decideOwnership(c.facts) == createResult {
			return c.id, nil
		}
	}
	return "", nil
}
