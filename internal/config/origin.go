package config

import (
	"fmt"
	"strconv"

	"cleat/internal/fault"
)

// Origin is the place where a setting was written.
type Origin struct {
	// File is empty for an environment variable.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Key is the setting's name in that place, such as "auth_url" or "OS_AUTH_URL".
	Key string `json:"key,omitempty"`
}

// String gives "file:line: key", less the parts that are unknown.
func (o Origin) String() string {
	place := o.File
	if o.Line > 0 {
		place += ":" + strconv.Itoa(o.Line)
	}
	if place == "" || o.Key == "" {
		return place + o.Key
	}
	return place + ": " + o.Key
}

// errorf starts an error or a warning about this place. The caller adds the choices and the fix.
func (o Origin) errorf(format string, args ...any) *fault.Error {
	return fault.Wrap(&Fault{At: o, Err: fmt.Errorf(format, args...)})
}

// Fault is a problem at one place in the settings. It is always wrapped in a *fault.Error, which has the setting, the
// choices and the fix. errors.As finds both in one error, and CutOrigin takes them apart.
type Fault struct {
	At Origin
	// Err is the problem alone, without the place and without the fix.
	Err error
}

func (f *Fault) Error() string { return f.At.String() + ": " + f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// CutOrigin splits an error or a warning of this package into its place and the rest: the problem, the setting, the
// choices and the fix. found is false if err has no place, or if a caller has wrapped it in words of its own.
func CutOrigin(err error) (at Origin, rest *fault.Error, found bool) {
	whole, ok := err.(*fault.Error) //nolint:errorlint // the words of a wrapper would be lost
	if !ok {
		return Origin{}, nil, false
	}
	placed, ok := whole.Err.(*Fault) //nolint:errorlint // errorf puts it exactly here
	if !ok {
		return Origin{}, nil, false
	}

	withoutPlace := *whole
	withoutPlace.Err = placed.Err
	return placed.At, &withoutPlace, true
}
