package openstack

import (
	"strings"
	"time"
)

// Time is a time that a service may write without its zone, which is then UTC.
type Time struct{ time.Time }

// UnmarshalJSON leaves the zero time for what it cannot read, since no list should fail for a date.
func (t *Time) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	for _, layout := range []string{"2006-01-02T15:04:05", time.RFC3339} {
		if parsed, err := time.Parse(layout, text); err == nil {
			t.Time = parsed
		}
	}
	return nil
}
