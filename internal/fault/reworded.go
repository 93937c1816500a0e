package fault

import "cmp"

// Reworded is an error whose words are changed for its reader, such as to name a setting as the reader's file does.
// The change applies to the message and to all that Describe returns.
type Reworded struct {
	Err    error
	Reword func(string) string
}

func (r Reworded) Error() string { return r.Reword(r.Err.Error()) }

func (r Reworded) Unwrap() error { return r.Err }

// collectReworded is collect for the cause of r, in r's words. The choices are values, and stay as they are.
func (d *Description) collectReworded(r Reworded) string {
	cause := Describe(r.Err)
	d.Setting = cmp.Or(d.Setting, r.Reword(cause.Setting))
	if len(d.Choices) == 0 {
		d.Choices = cause.Choices
	}
	for _, fix := range cause.Fixes {
		d.addFix(r.Reword(fix))
	}
	return r.Reword(cause.Problem)
}
