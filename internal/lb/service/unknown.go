package service

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/clip"
	"cleat/internal/fault"
)

// misspelling is a key that has no effect, and was probably meant to be one of cleat's annotations.
type misspelling struct {
	key   string
	value string
	// isLabel is set if the key is right, but stands among the labels.
	isLabel bool
	// meant is the annotation that the key resembles. It is empty for a key under Prefix that resembles none.
	meant string
}

// String starts a sentence about the key.
func (m misspelling) String() string {
	if m.isLabel {
		return m.key + " is a label, not an annotation,"
	}
	return "annotation " + clip.End(m.key, 2*clip.MaxQuote) + " is not known"
}

// readUnknown deals with the keys that look like cleat's but are not. It must run after all else is read.
// If such a key was meant to restrict or to keep something, the Service is treated as if it might be right.
func (r *reader) readUnknown(declared []Annotation) {
	handled := map[string]bool{}
	var harmless []error

	for _, m := range findMisspellings(r.service, declared) {
		if r.leavesNoDoubt(m) || handled[m.meant] {
			harmless = append(harmless, m.withoutEffect())
			continue
		}

		handled[m.meant] = r.takeSafeSide(m)
		if !handled[m.meant] {
			harmless = append(harmless, m.withoutEffect())
		}
	}

	if rest := len(harmless) - clip.MaxListed; rest > 0 {
		more := fmt.Errorf("%d more annotations are not known and have no effect", rest)
		harmless = append(harmless[:clip.MaxListed], more)
	}
	r.want.Ignored = append(r.want.Ignored, harmless...)
}

func findMisspellings(service *corev1.Service, declared []Annotation) []misspelling {
	var found []misspelling
	for _, key := range []string{InternalAnnotation, keepAnnotation} {
		if value, present := service.Labels[key]; present {
			found = append(found, misspelling{key: key, value: value, isLabel: true, meant: key})
		}
	}

	unknown := maps.Clone(service.Annotations)
	for _, annotation := range declared {
		delete(unknown, annotation.Key)
	}
	if len(unknown) == 0 {
		return found
	}

	speller := newSpeller(declared)
	for _, key := range slices.Sorted(maps.Keys(unknown)) {
		meant := speller.correct(key)
		if meant != "" || strings.HasPrefix(key, Prefix) {
			found = append(found, misspelling{key: key, value: unknown[key], meant: meant})
		}
	}
	return found
}

// leavesNoDoubt reports whether the right spelling would restrict or keep no more than is in force anyway.
func (r *reader) leavesNoDoubt(m misspelling) bool {
	value := strings.ToLower(strings.TrimSpace(m.value))
	turnsOff := slices.Contains([]string{"", "false", "no", "off", "0"}, value)

	switch m.meant {
	case InternalAnnotation:
		return turnsOff || r.want.Address.Internal
	case keepAnnotation:
		return turnsOff || r.want.Address.Floating.Keep
	case rangesAnnotation:
		return value == "" || len(r.want.Firewall.SourceRanges) > 0
	default:
		return value == "" || r.given[m.meant]
	}
}

// takeSafeSide keeps the address, or opens nothing more, if ignoring a misspelling could lose or expose something.
// It reports whether that is so.
func (r *reader) takeSafeSide(m misspelling) bool {
	want := r.want
	refusal := fault.Errorf("%s and nothing more is opened while it may be meant to restrict", m).
		WithFix("write the annotation %s, or remove it", m.meant)

	switch strings.TrimPrefix(m.meant, Prefix) {
	case "keep-floatingip":
		want.Address.Floating.Keep = true
		want.Ignored = append(want.Ignored, fault.Errorf("%s and the address is kept in case that was meant", m).
			WithFix("write the annotation %s", m.meant))
	case InternalAnnotation, rangesAnnotation, "default-tls-container-ref":
		want.Problems = slices.Insert(want.Problems, 0, refusal) // first, so that a shortened Event has it
	case "class", "subnet-id", "network-id", "port-id", "node-selector",
		"floating-network-id", "floating-subnet-id", "floating-subnet", "floating-subnet-tags":
		want.PlacementDoubts = append(want.PlacementDoubts, refusal)
		want.Ignored = append(want.Ignored, fault.Errorf("%s and has no effect", m).
			WithFix("write the annotation %s", m.meant))
	default:
		return false
	}
	return true
}

// withoutEffect describes a misspelling that changes nothing. The suggestion has a prefix only if that was wrong too.
func (m misspelling) withoutEffect() error {
	problem := errors.New(m.String() + " and has no effect")
	if m.meant == "" {
		return problem
	}

	suggestion := m.meant
	if !m.isLabel && strings.HasPrefix(m.key, Prefix) {
		suggestion = strings.TrimPrefix(m.meant, Prefix)
	}
	return fault.Wrap(problem).WithFix("did you mean %q?", suggestion)
}
