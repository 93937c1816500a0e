package spec

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gobwas/glob"
)

// SubnetFilter chooses external subnets by name and tags. Its zero value is not in use.
type SubnetFilter struct {
	pattern, tags string
	matchName     func(string) bool
}

// NewSubnetFilter reads the values of floating-subnet and floating-subnet-tags.
func NewSubnetFilter(pattern, tags string) (SubnetFilter, error) {
	filter := SubnetFilter{pattern: pattern, tags: tags}
	body := strings.TrimPrefix(pattern, "!")
	if expression, ok := strings.CutPrefix(body, "~"); ok {
		compiled, err := regexp.Compile("^(?:" + expression + ")$")
		if err != nil {
			return SubnetFilter{}, err
		}
		filter.matchName = compiled.MatchString
	} else if pattern != "" {
		compiled, err := glob.Compile(body, '/')
		if err != nil {
			return SubnetFilter{}, err
		}
		filter.matchName = compiled.Match
	}
	return filter, nil
}

// InUse reports whether a name or tags were given.
func (f SubnetFilter) InUse() bool { return f.pattern != "" || f.tags != "" }

func (f SubnetFilter) String() string {
	return fmt.Sprintf("floating-subnet %q and floating-subnet-tags %q", f.pattern, f.tags)
}

// Matches reports whether a subnet passes both tests.
func (f SubnetFilter) Matches(name string, tags []string) bool {
	if f.matchName != nil && f.matchName(name) == strings.HasPrefix(f.pattern, "!") {
		return false
	}
	if f.tags == "" {
		return true
	}
	list, negated := strings.CutPrefix(f.tags, "!")
	list, ampersand := strings.CutPrefix(list, "&")
	hasAny, hasAll := false, true
	for tag := range strings.SplitSeq(list, ",") {
		has := slices.Contains(tags, strings.TrimSpace(tag))
		hasAny, hasAll = hasAny || has, hasAll && has
	}
	// The four forms are Neutron's tags-any, tags, not-tags and not-tags-any.
	if ampersand != negated {
		return hasAll != negated
	}
	return hasAny != negated
}
