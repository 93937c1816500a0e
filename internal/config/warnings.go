package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	maxWarnings = 100
	// maxWarningsInError is how many warnings are added to the error of a load that fails.
	maxWarningsInError = 5
)

// warn records a warning, unless it repeats an earlier one or there are too many.
func (r *reader) warn(warning error) {
	earlier := r.config.Warnings
	if len(earlier) > maxWarnings || slices.Contains(earlier, warning.Error()) {
		return
	}
	if len(earlier) == maxWarnings {
		warning = errors.New("further warnings are left out")
	}

	r.config.Warnings = append(r.config.Warnings, warning.Error())
	if r.exam != nil {
		r.exam.Warnings = append(r.exam.Warnings, warning)
	}
}

// withWarnings adds the first warnings to err, since a misspelt key often explains a missing one.
func (r *reader) withWarnings(err error) error {
	warnings := r.config.Warnings
	if len(warnings) == 0 {
		return err
	}
	first := warnings[:min(len(warnings), maxWarningsInError)]
	return fmt.Errorf("%w (also: %s)", err, strings.Join(first, " | "))
}
