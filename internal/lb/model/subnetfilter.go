package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/fault"
)

// MaxValueBytes is the length of the longest value of a setting, unless the setting declares another limit.
const MaxValueBytes = 1024

// CheckLength refuses a value that is longer than limit. It does not quote the value, which may be a pasted secret.
func CheckLength(value string, limit int) error {
	if len(value) <= limit {
		return nil
	}
	return fault.Errorf("it has %d bytes, and the limit is %d", len(value), limit).WithFix("use a shorter one")
}

// SubnetFilter chooses external subnets by name and tags. Its zero value is not in use.
type SubnetFilter struct {
	pattern string
	tags    string
	// name is the pattern without a leading "!", compiled. It is nil if there is no pattern.
	name *regexp.Regexp
}

// NewSubnetFilter reads the values of floating-subnet and floating-subnet-tags.
func NewSubnetFilter(pattern, tags string) (SubnetFilter, error) {
	if err := CheckLength(pattern, MaxValueBytes); err != nil {
		return SubnetFilter{}, fmt.Errorf("floating-subnet: %w", err)
	}
	if err := CheckLength(tags, MaxValueBytes); err != nil {
		return SubnetFilter{}, fmt.Errorf("floating-subnet-tags: %w", err)
	}
	if pattern == "" {
		return SubnetFilter{tags: tags}, nil
	}

	name, err := compilePattern(strings.TrimPrefix(pattern, "!"))
	if err != nil {
		return SubnetFilter{}, fmt.Errorf("floating-subnet %q is no usable glob, or ~ and regular expression: %w",
			clip.Quote(pattern), err)
	}
	return SubnetFilter{pattern: pattern, tags: tags, name: name}, nil
}

// InUse reports whether a name or tags were given.
func (f SubnetFilter) InUse() bool { return f.pattern != "" || f.tags != "" }

func (f SubnetFilter) String() string {
	return fmt.Sprintf("floating-subnet %q and floating-subnet-tags %q", clip.Quote(f.pattern), clip.Quote(f.tags))
}

// Matches reports whether a subnet has both the name and the tags that are asked for.
func (f SubnetFilter) Matches(name string, tags []string) bool {
	return f.matchesName(name) && f.matchesTags(tags)
}

func (f SubnetFilter) matchesName(name string) bool {
	if f.name == nil {
		return true
	}
	negated := strings.HasPrefix(f.pattern, "!")
	return f.name.MatchString(name) != negated
}

// matchesTags knows four forms, which mean the same as Neutron's filters tags-any, tags, not-tags and not-tags-any.
func (f SubnetFilter) matchesTags(tags []string) bool {
	if f.tags == "" {
		return true
	}
	list, negated := strings.CutPrefix(f.tags, "!")
	list, ampersand := strings.CutPrefix(list, "&")

	hasAny, hasAll := false, true
	for tag := range strings.SplitSeq(list, ",") {
		if slices.Contains(tags, strings.TrimSpace(tag)) {
			hasAny = true
		} else {
			hasAll = false
		}
	}

	switch {
	case negated && ampersand:
		return !hasAny
	case negated:
		return !hasAll
	case ampersand:
		return hasAll
	default:
		return hasAny
	}
}
