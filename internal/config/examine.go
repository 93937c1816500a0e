package config

import "errors"

// Examination is all that is wrong with the settings. Most of its errors are a *fault.Error around a *Fault.
type Examination struct {
	// Config holds what could be read. It is never nil, but fit for a login only if Syntax and Credential are empty.
	Config *Config
	// Syntax says why the file cannot be read at all. The rest is then unknown.
	Syntax []error
	// Values are those outside [Global] that the controller or the volume driver refuses.
	Values []error
	// Credential says why [Global] is refused.
	Credential []error
	Warnings   []error

	// stepFaults are all the faults of a step that found several, and returned only the first.
	stepFaults []error
}

// Examine reads as Load does, but goes on after a fault wherever the rest does not depend on it.
func Examine(source Source) *Examination {
	r := newReader(source.Getenv)
	r.exam = &Examination{}
	r.examine(source)
	r.exam.Config = r.finish()
	return r.exam
}

func (r *reader) examine(source Source) {
	exam := r.exam
	for _, path := range source.paths() {
		if err := r.readFile(path); err != nil {
			exam.Syntax = exam.allFaults(err)
			return
		}
	}
	if err := r.checkInternalRequest(); err != nil {
		exam.Values = append(exam.Values, err)
	}

	// A clouds.yaml or an openrc file is parsed only now, so a fault on one of its lines counts as one of syntax.
	c, err := r.credential(source.paths(), source.Cloud)
	placed, isPlaced := errors.AsType[*Fault](err)
	if isPlaced && placed.At.Line > 0 && len(r.clientFiles) > 0 {
		exam.Syntax = []error{err}
		return
	}

	if err == nil {
		err = r.setGlobal(c)
	}
	if err != nil {
		exam.Credential = exam.allFaults(err)
	}
}

// firstFault returns the first of a step's faults, and keeps them all for an examination.
func (r *reader) firstFault(faults []error) error {
	if r.exam != nil {
		r.exam.stepFaults = faults
	}
	return faults[0]
}

// allFaults returns every fault of the step that has just failed with err.
func (e *Examination) allFaults(err error) []error {
	if len(e.stepFaults) > 0 {
		return e.stepFaults
	}
	return []error{err}
}
