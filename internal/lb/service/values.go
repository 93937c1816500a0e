package service

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
)

// maxNamespaces is how many namespaces shared-with-namespaces may list.
const maxNamespaces = 100

// Value is the form of an annotation's text.
type Value struct {
	// Accepts describes the form to a user.
	Accepts string
	// EmptyCounts is set if an empty text overrides the configuration. Otherwise it is as good as no annotation.
	EmptyCounts bool
	// maxBytes is zero for the usual limit.
	maxBytes int
	// store parses a text into the annotation's field. It leaves the field alone and returns false for a malformed one.
	store func(text string) bool
}

// MaxBytes is the length of the longest text that is accepted.
func (v Value) MaxBytes() int { return cmp.Or(v.maxBytes, model.MaxValueBytes) }

func (v Value) upTo(maxBytes int) Value {
	v.maxBytes = maxBytes
	return v
}

func (v Value) orEmpty() Value {
	v.EmptyCounts = true
	return v
}

// parse stores the annotation's text in its field, or says why it cannot.
func (a Annotation) parse(text string) error {
	if err := model.CheckLength(text, a.Value.MaxBytes()); err != nil {
		if a.Key == AddressAnnotation { // cleat writes this one, and simply writes a wrong one again
			return nil
		}
		return fmt.Errorf("annotation %s: %w", a.Key, err)
	}

	stored := a.Value.store(text)
	if !stored {
		return fault.Errorf("annotation %s is %q", a.Key, clip.Quote(text)).
			WithSetting(a.Key).WithFix("use %s", a.Value.Accepts)
	}
	return nil
}

// valueOf makes a Value from a parser.
func valueOf[T any](into *T, accepts string, parse func(text string) (T, bool)) Value {
	store := func(text string) bool {
		parsed, ok := parse(text)
		if ok {
			*into = parsed
		}
		return ok
	}
	return Value{Accepts: accepts, store: store}
}

func text(into *string, accepts string) Value {
	return valueOf(into, accepts, func(text string) (string, bool) { return text, true })
}

// boolean takes only the two exact words. cloud-provider-openstack ignores any other spelling, so such a spelling
// must not begin to have an effect in a takeover.
func boolean(into *bool) Value {
	return valueOf(into, "true or false", func(text string) (bool, bool) {
		return text == "true", text == "true" || text == "false"
	})
}

func integer(into *int, least, most int) Value {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	return valueOf(into, accepts, func(text string) (int, bool) {
		number, err := strconv.Atoi(text)
		return number, err == nil && number >= least && number <= most
	})
}

// duration is a whole number in the unit that the annotation's Meaning names.
func duration(into *int) Value { return integer(into, 0, math.MaxInt32) }

func choice(into *string, choices ...string) Value {
	last := len(choices) - 1
	accepts := strings.Join(choices[:last], ", ") + " or " + choices[last]
	return valueOf(into, accepts, func(text string) (string, bool) { return text, slices.Contains(choices, text) })
}

func identifier(into *string) Value {
	return valueOf(into, "an ID", func(text string) (string, bool) {
		id := strings.ToLower(text)
		return id, len(validation.IsDNS1123Label(id)) == 0
	})
}

func hostname(into *string) Value {
	return valueOf(into, "a DNS name in lower case", func(text string) (string, bool) {
		_, err := netip.ParseAddr(text)
		isAddress := err == nil
		return text, !isAddress && len(validation.IsDNS1123Subdomain(text)) == 0
	})
}

// address accepts any text, because cleat writes the annotation and simply writes a wrong one again.
func address(into *netip.Addr) Value {
	return valueOf(into, "an IP address", func(text string) (netip.Addr, bool) {
		parsed, _ := netip.ParseAddr(text)
		return parsed, true
	})
}

// namespaces leaves the set empty if any item is malformed, so that a doubt admits nobody.
func namespaces(into *model.Namespaces) Value {
	accepts := fmt.Sprintf("up to %d namespaces, separated by commas, or * for all", maxNamespaces)
	return valueOf(into, accepts, parseNamespaces)
}

func parseNamespaces(text string) (model.Namespaces, bool) {
	if strings.TrimSpace(text) == "*" {
		return model.Namespaces{All: true}, true
	}

	var listed []string
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		if len(listed) == maxNamespaces || len(validation.IsDNS1123Label(item)) > 0 {
			return model.Namespaces{}, false
		}
		listed = append(listed, item)
	}

	slices.Sort(listed)
	return model.Namespaces{Listed: slices.Compact(listed)}, true
}
