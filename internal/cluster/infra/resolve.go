package infra

import (
	"fmt"
	"strconv"
	"strings"

	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// maxChoices is how many names an error lists.
const maxChoices = 12

func networkIDAndName(n openstack.Network) (string, string)             { return n.ID, n.Name }
func subnetIDAndName(s openstack.Subnet) (string, string)               { return s.ID, s.Name }
func routerIDAndName(r openstack.Router) (string, string)               { return r.ID, r.Name }
func securityGroupIDAndName(g openstack.SecurityGroup) (string, string) { return g.ID, g.Name }

// resolve finds the one resource that a setting names, by ID or by name. The setting may have its flag after it,
// in brackets.
func resolve[T any](setting, wanted string, list []T, idAndName func(T) (id, name string)) (T, error) {
	var found, none T
	var allNames, matchingIDs []string
	for _, resource := range list {
		id, name := idAndName(resource)
		if id == wanted {
			return resource, nil
		}
		allNames = append(allNames, name)
		if name == wanted {
			found = resource
			matchingIDs = append(matchingIDs, id)
		}
	}

	field, _, _ := strings.Cut(setting, " (")
	switch len(matchingIDs) {
	case 1:
		return found, nil
	case 0:
		problem := fault.Errorf("%s is %q, which this project does not have", setting, wanted).WithSetting(field)
		return none, withSuggestion(problem, wanted, allNames)
	default:
		return none, fault.
			Errorf("%s is %q, and %d have that name", setting, wanted, len(matchingIDs)).
			WithSetting(field).
			WithFix("give one of the IDs %s", strings.Join(matchingIDs, ", "))
	}
}

// withSuggestion completes the error for a wrong name with the name that is most like it, or else with the choices.
func withSuggestion(problem *fault.Error, wanted string, names []string) error {
	names = filter(sortedSet(names), func(name string) bool { return name != "" })
	if near := config.Nearest(wanted, names); near != "" {
		return problem.WithFix("did you mean %q?", near)
	}
	if len(names) == 0 {
		problem.Err = fmt.Errorf("%w: it has none to choose from", problem.Err)
		return problem
	}

	var choices []string
	for _, name := range names[:min(len(names), maxChoices)] {
		choices = append(choices, strconv.Quote(name))
	}
	if len(names) > maxChoices {
		choices = append(choices, fmt.Sprintf("%d more", len(names)-maxChoices))
	}
	return problem.WithChoices(choices...)
}
