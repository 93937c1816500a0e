package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
	"cleat/internal/sleep"
)

// The pauses between tries double, and add up to 15 seconds.
const (
	firstPause = time.Second
	lastPause  = 8 * time.Second
)

// landingTime is how long a create may take to show after it was sent. One that takes longer has a twin, which the
// next plan deletes.
const landingTime = 30 * time.Second

// passing reports whether the same request could succeed soon. All other refusals are hopeless.
func passing(err error) bool {
	failure, ok := errors.AsType[*openstack.Error](err)
	if !ok {
		return false
	}
	// Contrail answers 400 when it times out on one of its locks.
	busy := strings.Contains(strings.ToLower(failure.Message), "try again")
	return failure.Kind == openstack.Unavailable || failure.Kind == openstack.Throttled || busy && failure.Kind != openstack.Quota
}

// contended also accepts a conflict, for writes to something that may still be busy.
func contended(err error) bool { return passing(err) || openstack.Is(err, openstack.Conflict) }

// retry repeats a call that is safe to repeat, for as long as again accepts its error.
func retry(ctx context.Context, again func(error) bool, call func() error) error {
	for pause := firstPause; ; pause *= 2 {
		if err := call(); err == nil || !again(err) || pause > lastPause || sleep.For(ctx, pause) != nil {
			return err
		}
	}
}

// fetch is retry for a read.
func fetch[T any](ctx context.Context, into *T, read func(context.Context) (T, error)) error {
	return retry(ctx, passing, func() (err error) {
		*into, err = read(ctx)
		return err
	})
}

func (p *Provisioner) edit(ctx context.Context, key string, change func(*state.Resource)) error {
	return p.cluster.Change(ctx, func(r *state.Record) { r.Edit(key, change) })
}

// inFlight returns how much longer the cloud may be at work on a create that it has not answered.
func inFlight(entry state.Resource) time.Duration {
	if entry.ID != "" || entry.Sent.IsZero() {
		return 0
	}
	return max(min(time.Until(entry.Sent.Add(landingTime)), landingTime), 0) // another machine's clock may have set it
}

// create records its intent, and then sends a request that returns the new resource's ID. While the outcome of an
// earlier one is unknown, be that of this run or of one that was killed, it looks for the resource first.
func (p *Provisioner) create(ctx context.Context, key string, send func() (string, error)) (id string, err error) {
	for pause := firstPause; ; pause *= 2 {
		found, lookErr := p.reclaim(ctx, key)
		switch {
		case lookErr != nil:
			return "", errors.Join(err, fmt.Errorf("look for the result of an earlier create: %w", lookErr))
		case found != "":
			return found, nil
		case err != nil && (!passing(err) || pause > lastPause):
			return "", err
		}
		if err := p.edit(ctx, key, func(r *state.Resource) { r.Unanswered, r.Sent = r.Unanswered+1, time.Now().UTC().Truncate(time.Second) }); err != nil {
			return "", err
		}
		id, err = send()
		saveErr := p.edit(ctx, key, func(r *state.Resource) {
			if !openstack.IsUncertain(err) {
				r.ID, r.Unanswered = id, r.Unanswered-1
			} else if failure, ok := errors.AsType[*openstack.Error](err); ok && slices.Contains([]int{500, 503}, failure.Status) {
				r.Sent = time.Time{} // unlike a gateway's time-out, these come when the work has ended
			}
		})
		// A refusal can be the doing of an earlier try that has landed since.
		doubt := p.cluster.Record().Resources[key].Unanswered > 0
		if err == nil || saveErr != nil || !passing(err) && !doubt || sleep.For(ctx, pause) != nil {
			return id, errors.Join(err, saveErr)
		}
	}
}

// reclaim takes up the result of a create that was not answered, and gives that time to appear.
func (p *Provisioner) reclaim(ctx context.Context, key string) (id string, err error) {
	entry := p.cluster.Record().Resources[key]
	if entry.Unanswered == 0 {
		return "", nil
	}
	deadline := time.Now().Add(inFlight(entry))
	err = await(ctx, time.Hour, "the result of an earlier create", func() (done bool, err error) {
		last := !time.Now().Before(deadline)
		id, err = p.find(ctx, key)
		return id != "" || last, err
	})
	if err != nil || id == "" {
		return "", err
	}
	return id, p.edit(ctx, key, func(r *state.Resource) { r.ID, r.Unanswered = id, r.Unanswered-1 })
}

// find reads the cloud afresh for a resource whose create was not answered.
func (p *Provisioner) find(ctx context.Context, key string) (string, error) {
	kind, _ := kindOf(key)
	v := &view{Provisioner: p, record: p.cluster.Record()}
	if err := v.read(ctx, kind); err != nil {
		return "", err
	}
	if ids := v.candidates(key); len(ids) > 0 {
		return slices.Min(ids), nil
	}
	return "", nil
}

// await repeats a check, ever more slowly, until it is done or the time is up.
func await(ctx context.Context, limit time.Duration, what string, check func() (done bool, err error)) error {
	for start := time.Now(); ; {
		var done bool
		if err := retry(ctx, passing, func() (err error) { done, err = check(); return err }); err != nil || done {
			return err
		}
		waited := time.Since(start)
		if waited > limit {
			return fmt.Errorf("waited %s for %s: ask the cloud's operator to look at it, and then run this command again", limit, what)
		}
		if err := sleep.For(ctx, min(max(waited/10, 500*time.Millisecond), 5*time.Second)); err != nil {
			return err
		}
	}
}
