package cli

import (
	"slices"
	"time"

	"github.com/spf13/pflag"

	"cleat/internal/fault"
)

// checkedValue is the value of a flag that refuses more than its type does.
type checkedValue struct {
	pflag.Value
	check func(value string) error
}

func (v checkedValue) Set(value string) error {
	if err := v.Value.Set(value); err != nil {
		return err
	}
	return v.check(value)
}

// checkFlag has the parser check each value of a flag, so that a fault is named together with those of other flags.
// check returns a fault.Error whose problem continues the flag's name, and does not quote the value.
func checkFlag(flags *pflag.FlagSet, name string, check func(value string) error) {
	flag := flags.Lookup(name)
	flag.Value = checkedValue{Value: flag.Value, check: check}
}

// requirePositive makes flags that take a duration refuse one of zero or less.
func requirePositive(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		checkFlag(flags, name, func(value string) error {
			if duration, _ := time.ParseDuration(value); duration <= 0 { // the flag itself has parsed it
				return fault.Errorf("is not above zero").WithFix("give a positive duration")
			}
			return nil
		})
	}
}

// checkChoice refuses the value of a flag unless it is one of the choices.
func checkChoice(value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return fault.Errorf("does not take this value").WithChoices(choices...).WithFix("use one of them")
}
