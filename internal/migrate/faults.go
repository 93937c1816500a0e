package migrate

import (
	"fmt"
	"slices"
	"strings"

	"cleat/internal/installed"
)

// Fault is a move that has not lasted, will not last, or has broken something.
type Fault struct {
	Object, Problem, Fix string
	// Broken is set if the workload cannot work.
	Broken bool
}

// Faults finds the faults of a workload's installation.
func (i Installation) Faults() []Fault {
	const moveAgain = "run the commands that cleat doctor --migrate in-place --image IMAGE prints"
	var faults []Fault
	if sidecars := i.overwrittenSidecars(); len(sidecars) > 0 {
		fault := Fault{
			Object: i.Object, Broken: true, Fix: moveAgain,
			Problem: fmt.Sprintf("the sidecars %s have cleat's image, and cannot start", strings.Join(sidecars, ", ")),
		}
		if i.Method != ByHelm {
			fault.Fix = "apply the manifest again to restore their images, and then " + moveAgain
		}
		faults = append(faults, fault)
	}
	if i.Method != ByHelm || i.release == nil {
		return faults
	}

	current := i.release.current()
	switch {
	case i.Runs == Cleat && i.release.runs(current, Peer):
		faults = append(faults, Fault{
			Object: i.Object, Fix: moveAgain,
			Problem: fmt.Sprintf("runs cleat, but the values of the Helm release %s name the image of %s, "+
				"which a helm upgrade would bring back", i.Release, Peer),
		})
	case i.Runs == Peer && i.release.lostCleat():
		faults = append(faults, Fault{
			Object: i.Object,
			Problem: fmt.Sprintf("revision %d of the Helm release %s has replaced cleat with %s",
				current.Number, i.Release, Peer),
			Fix: "unless that was meant, " + moveAgain + ", and add the values that they write to your values file",
		})
	}
	return faults
}

// overwrittenSidecars names those that `kubectl set image '*=...'` has given cleat's image.
func (i Installation) overwrittenSidecars() (names []string) {
	if i.Runs != Cleat || i.program.Kind != installed.Driver {
		return nil
	}
	for _, container := range i.program.Pod.Containers {
		isOther := container.Name != i.program.Container.Name
		if isOther && container.Image == i.Image && len(container.Command) == 0 && sidecarOf(container) != "" {
			names = append(names, container.Name)
		}
	}
	return names
}

// runs reports whether a revision's manifest has a program of that product.
func (r *Release) runs(revision *Revision, product Product) bool {
	return slices.ContainsFunc(revision.Programs, func(p installed.Program) bool { return productOf(p, r) == product })
}

// lostCleat reports whether the last upgrade went from cleat to the peer, and was neither the way back nor a rollback.
func (r *Release) lostCleat() bool {
	current := r.current()
	before := r.newest(func(revision *Revision) bool { return revision.Number < current.Number })
	wasMeant := current.Description == movedBack || strings.HasPrefix(current.Description, "Rollback")
	return before != nil && r.runs(before, Cleat) && r.runs(current, Peer) && !wasMeant
}
