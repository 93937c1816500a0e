// Package fault defines the error that a user can act on. It carries the setting at fault, the valid choices and the
// fix as data, so that the doctor and the JSON output can show them apart without reading the message.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// Error is a problem together with what a user can do about it.
type Error struct {
	// Err says what is wrong. It may wrap a cause, such as the cloud's answer.
	Err error
	// Setting names the setting at fault, such as "[Global] region". It is empty if no single one is.
	Setting string
	// Choices are the values that would work.
	Choices []string
	// Fix says what to do, in the imperative. If it is empty, the fix is to correct the Setting.
	Fix string
	// Note says how to go on once the problem is solved. It follows the message on lines of its own.
	Note string
}

// Errorf starts an Error with the problem, formatted as by fmt.Errorf.
func Errorf(format string, args ...any) *Error {
	return &Error{Err: fmt.Errorf(format, args...)}
}

// Wrap starts an Error whose problem is err.
func Wrap(err error) *Error {
	return &Error{Err: err}
}

// WithSetting names the setting at fault.
func (e *Error) WithSetting(name string) *Error {
	e.Setting = name
	return e
}

// WithChoices lists the values that would work.
func (e *Error) WithChoices(choices ...string) *Error {
	e.Choices = choices
	return e
}

// WithFix completes the Error with its fix, formatted as by fmt.Sprintf.
func (e *Error) WithFix(format string, args ...any) error {
	e.Fix = fmt.Sprintf(format, args...)
	return e
}

// WithNote completes the Error with a note, formatted as by fmt.Sprintf.
func (e *Error) WithNote(format string, args ...any) error {
	e.Note = fmt.Sprintf(format, args...)
	return e
}

// Advice returns the fix, or the request to correct the setting if there is no other.
func (e *Error) Advice() string {
	if e.Fix == "" && e.Setting != "" {
		return "correct " + e.Setting
	}
	return e.Fix
}

// Error gives the problem, the choices and the fix in one line, and the note below that.
func (e *Error) Error() string {
	if e.Note == "" {
		return e.firstLine()
	}
	return e.firstLine() + "\n" + e.Note
}

func (e *Error) firstLine() string {
	text := e.Err.Error()
	if len(e.Choices) > 0 {
		text += "; the choices are " + strings.Join(e.Choices, ", ")
	}
	advice := e.Advice()
	if advice == "" {
		return text
	}
	// After a chain of causes, one more colon would read as one more cause.
	if strings.Contains(text, ": ") {
		return text + "; " + advice
	}
	return text + ": " + advice
}

func (e *Error) Unwrap() error { return e.Err }

// Problem returns the message of err without the choices and the fix of the outermost Error in it.
func Problem(err error) string {
	found, ok := errors.AsType[*Error](err)
	if !ok {
		return err.Error()
	}
	// The errors around it have put their own words before or after its message.
	return strings.Replace(err.Error(), found.Error(), found.Err.Error(), 1)
}
