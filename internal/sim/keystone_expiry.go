package sim

import "time"

// credentialTime is how Keystone writes an application credential's end: in UTC, without a zone.
const credentialTime = "2006-01-02T15:04:05.000000"

// ExpiringAt returns a value for ApplicationCredential.ExpiresAt.
func ExpiringAt(t time.Time) *string { return new(t.UTC().Format(credentialTime)) }

func (a *ApplicationCredential) expiredBy(now time.Time) bool {
	return a.ExpiresAt != nil && !now.Before(must(time.Parse("2006-01-02T15:04:05", *a.ExpiresAt)))
}
