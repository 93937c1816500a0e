package backup

import (
	"context"
	"slices"
	"time"
)

const (
	// alwaysKept is how many of the newest backups stay, however old they are.
	alwaysKept = 24
	day        = 24 * time.Hour
	// clockSkew is how far a backup may be dated ahead and still count as the newest.
	clockSkew = 10 * time.Minute
	// staleMargin is added to two intervals, for a backup that is slow or whose pod is being moved.
	staleMargin = 10 * time.Minute
)

// Expired names the backups of a list that may be deleted. Beyond the newest, it keeps for some days the first
// scheduled backup of each day, and each that was asked for.
func Expired(newestFirst []Backup, now time.Time, retentionDays int) (names []string) {
	daysCovered := map[time.Time]bool{}
	for i, b := range slices.Backward(newestFirst) {
		date := b.Taken.Truncate(day)
		standsForItsDay := b.Reason == Scheduled && !daysCovered[date]
		if standsForItsDay {
			daysCovered[date] = true
		}

		isRecent := now.Sub(b.Taken) < time.Duration(retentionDays)*day
		isWorthKeeping := standsForItsDay || b.Reason != Scheduled
		switch {
		case i < alwaysKept:
		case isRecent && isWorthKeeping:
		default:
			names = append(names, b.Name)
		}
	}
	return names
}

// Prune deletes the backups that have expired, and the remains of writes that were cut short over a day ago.
func Prune(ctx context.Context, store Store, now time.Time, retentionDays int) error {
	all, err := store.List(ctx)
	if err != nil {
		return err
	}
	expired := Expired(all, now, retentionDays)
	return store.Delete(ctx, func(b Backup, isWhole bool) bool {
		if isWhole {
			return slices.Contains(expired, b.Name)
		}
		return now.Sub(b.Taken) > day
	})
}

// NewestTime returns when the newest backup of a list was taken, or the zero time. One that a wrong clock has dated
// ahead does not count, or no other would be taken until that date.
func NewestTime(newestFirst []Backup, now time.Time) time.Time {
	for _, b := range newestFirst {
		if b.Taken.Before(now.Add(clockSkew)) {
			return b.Taken
		}
	}
	return time.Time{}
}

// StaleAfter returns the age from which the newest backup shows that the schedule has failed.
func StaleAfter(interval time.Duration) time.Duration { return 2*interval + staleMargin }
