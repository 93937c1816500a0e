package lbmanager

import (
	"context"
	"time"

	"cleat/internal/lb"
	"cleat/internal/lb/model"
)

// observeRepeat is the shortest time between two looks at an owner whose passes fail.
const observeRepeat = time.Minute

// Traffic remembers what keeps clients from one owner's load balancer. Its zero value is ready for use.
type Traffic struct {
	// obstacles are those of the last diagnosis, each with the time since which it has been seen.
	obstacles map[lb.Obstacle]time.Time
	// observedAt is when the load balancer was last read after a failed pass.
	observedAt time.Time
}

// Finding is the part of a diagnosis that is worth telling.
type Finding struct {
	Notices     []lb.Notice
	Unreachable bool
	// RecheckIn, if set, is when an obstacle that may pass by itself has had the time for that.
	RecheckIn time.Duration
}

// ObserveAfterFailure reads a published load balancer, since whatever has failed the pass may also have stopped its
// traffic. It returns nil if that is not due.
func (t *Traffic) ObserveAfterFailure(
	ctx context.Context, manager *lb.Manager, want *model.LoadBalancer,
) (*lb.Observation, error) {
	if time.Since(t.observedAt) < observeRepeat {
		return nil, nil
	}
	t.observedAt = time.Now()
	return manager.Observe(ctx, want)
}

// Diagnose notes when each obstacle was first seen, and reports those that have had the time to pass by themselves.
func (t *Traffic) Diagnose(ctx context.Context, manager *lb.Manager, observation *lb.Observation) (Finding, error) {
	diagnosis, err := manager.Diagnose(ctx, observation)
	if err != nil {
		return Finding{}, err
	}

	var finding Finding
	firstSeen := map[lb.Obstacle]time.Time{}
	for _, obstacle := range diagnosis.Obstacles {
		since, known := t.obstacles[obstacle]
		if !known {
			since = time.Now()
		}
		firstSeen[obstacle] = since

		left := diagnosis.SettleTime - time.Since(since)
		if obstacle.MayPass && left > 0 {
			finding.RecheckIn = max(finding.RecheckIn, left)
			continue
		}
		finding.Notices = append(finding.Notices, obstacle.Notice())
		if !obstacle.Partial {
			finding.Unreachable = true
		}
	}
	t.obstacles = firstSeen
	return finding, nil
}
