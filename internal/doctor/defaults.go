package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/checkup"
)

// The annotations that make a class the default, with the exact value "true".
const (
	defaultStorageClass     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultStorageClass = "storageclass.beta.kubernetes.io/is-default-class"
	defaultSnapshotClass    = "snapshot.storage.kubernetes.io/is-default-class"
)

// checkDefaultClasses finds several defaults of a kind, and a class that was meant to be the default but is not.
func (c *cluster) checkDefaultClasses(_ context.Context, r *checkup.Result) {
	storage, err := c.storageClasses()
	if err != nil {
		readFailed(r, err)
		return
	}

	// The StorageClasses of all drivers compete, and the API server takes the newest.
	defaults := findDefaults(r, storage, defaultStorageClass, betaDefaultStorageClass)
	switch len(defaults) {
	case 0:
		r.Passf("no StorageClass is the default, so each claim must name one")
	case 1:
		r.Passf("the default StorageClass is %s", defaults[0].Name)
	default:
		r.Warn(checkup.Finding{
			Problem: fmt.Sprintf("%d StorageClasses are the default (%s), and a claim that names none gets the newest, %s",
				len(defaults), namesOf(defaults), defaults[0].Name),
			Fix: keepNewestDefault(defaults, defaultStorageClass, betaDefaultStorageClass),
		})
	}

	// Each driver has a default VolumeSnapshotClass of its own, and the snapshot controller refuses to choose.
	snapshot, err := c.snapshotClasses()
	readFailed(r, err)
	ours := slices.DeleteFunc(slices.Clone(snapshot), func(class volumeClass) bool { return !c.serves(class) })
	if defaults := findDefaults(r, ours, defaultSnapshotClass); len(defaults) > 1 {
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("%d VolumeSnapshotClasses of this driver are the default (%s), "+
				"so a VolumeSnapshot that names none fails", len(defaults), namesOf(defaults)),
			Fix: keepNewestDefault(defaults, defaultSnapshotClass),
		})
	}
}

// findDefaults returns the classes that have one of the marks, newest first, and by name among equals. It reports the
// other classes whose mark has a wrong spelling or value.
func findDefaults(r *checkup.Result, classes []volumeClass, marks ...string) []volumeClass {
	var defaults []volumeClass
	for _, class := range classes {
		if len(marksOf(class, marks)) > 0 {
			defaults = append(defaults, class)
			continue
		}

		for _, f := range (readKeys{annotations: marks}).mistakes(class.ObjectMeta) {
			r.Warn(f.About(class.object()))
		}
		for _, mark := range marks {
			value := class.Annotations[mark]
			if slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(strings.TrimSpace(value))) {
				r.Warn(checkup.Finding{
					Object:  class.object(),
					Problem: fmt.Sprintf("it is not the default, since the annotation %s is %q", mark, value),
					Fix:     `write exactly "true", or remove the annotation`,
				})
			}
		}
	}

	slices.SortFunc(defaults, func(a, b volumeClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return defaults
}

// marksOf returns those of the marks that are in force on a class.
func marksOf(class volumeClass, marks []string) []string {
	return slices.DeleteFunc(slices.Clone(marks), func(mark string) bool { return class.Annotations[mark] != "true" })
}

func namesOf(classes []volumeClass) string {
	var names []string
	for _, class := range classes {
		names = append(names, class.Name)
	}
	return strings.Join(names, ", ")
}

// keepNewestDefault is the fix that removes the marks from all defaults but the first.
func keepNewestDefault(defaults []volumeClass, marks ...string) string {
	var commands []string
	for _, class := range defaults[1:] {
		removals := strings.Join(marksOf(class, marks), "- ") + "-"
		command := fmt.Sprintf("kubectl annotate %s %s %s", strings.ToLower(class.Kind), class.Name, removals)
		commands = append(commands, command)
	}
	return fmt.Sprintf("leave only one, also in the chart or manifest that made it; to keep %s, run: %s",
		defaults[0].Name, strings.Join(commands, " && "))
}
