package cli

import (
	"fmt"

	"github.com/spf13/pflag"
)

const detailedExitFlag = "detailed-exitcode"

// pendingError ends a preview that has found changes, if --detailed-exitcode is given. It is no failure: the exit
// status is exitPending, and the JSON has no error.
type pendingError struct{ what string }

func pendingf(format string, args ...any) error {
	return pendingError{what: fmt.Sprintf(format, args...)}
}

func (e pendingError) Error() string { return "changes are pending: " + e.what }

// addDetailedExitFlag adds the flag with which a command that previews returns a pendingError.
func addDetailedExitFlag(flags *pflag.FlagSet) {
	flags.Bool(detailedExitFlag, false, "Exit with 3 if changes are pending, and with 0 only if there are none.")
}
