package firewall

import (
	"fmt"
	"slices"
	"strings"

	"cleat/internal/openstack"
)

// command returns the OpenStack command that adds the rule which a flow lacks to a group. A flow without a protocol
// or port stands for all.
func command(verdict Verdict, flow Flow, groupID string) string {
	direction := ingress
	if verdict == RepliesBlocked {
		direction = egress
	}

	words := []string{"openstack security group rule create", "--" + direction}
	words = append(words, "--ethertype", EtherTypeOf(flow.Source))
	if flow.Protocol == "" {
		words = append(words, "--protocol", "any")
	} else {
		words = append(words, "--protocol", strings.ToLower(flow.Protocol))
	}
	if flow.Port != 0 && direction == ingress {
		words = append(words, "--dst-port", fmt.Sprint(flow.Port))
	}
	return strings.Join(append(words, "--remote-ip", flow.Source.String(), groupID), " ")
}

// PodGroupMark ends the description of the group that admits routed pods. It is stored, so it must not change.
const PodGroupMark = "[cleat.v1 routes]"

// IsManaged reports whether a group is a Service's or the routed pods'. The controller writes the rules of such a
// group, and removes any other rule from it.
func IsManaged(group openstack.SecurityGroup) bool {
	return strings.HasPrefix(group.Name, "lb-sg-") || strings.HasSuffix(group.Description, PodGroupMark)
}

// groupToChange chooses the group of the port that a missing rule should go in. It prefers one that was chosen for
// another port, and never takes a managed one. The project's default group comes last, since servers outside the
// cluster have it too. The ID is empty if none fits.
func (f Filter) groupToChange(chosenIDs []string) openstack.SecurityGroup {
	var best openstack.SecurityGroup
	for _, group := range f.Groups {
		if slices.Contains(chosenIDs, group.ID) {
			return group
		}
		isBetter := best.ID == "" || best.Name == "default"
		if isBetter && !IsManaged(group) {
			best = group
		}
	}
	return best
}

// Advice gathers the commands that open a flow on many ports. Its zero value is empty.
type Advice struct {
	groupIDs, names, commands []string
}

// Add notes a port on which the flow met that verdict.
func (a *Advice) Add(filter Filter, verdict Verdict, flow Flow) {
	group := filter.groupToChange(a.groupIDs)
	line := command(verdict, flow, group.ID)
	if group.ID == "" {
		line = command(verdict, flow, "NEW-GROUP") + "; openstack port set --security-group NEW-GROUP PORT"
	} else if !slices.Contains(a.groupIDs, group.ID) {
		a.groupIDs = append(a.groupIDs, group.ID)
		a.names = append(a.names, fmt.Sprintf("%q", group.Name))
	}

	if !slices.Contains(a.commands, line) {
		a.commands = append(a.commands, line)
	}
}

// Groups names the groups that the commands change, for a message.
func (a *Advice) Groups() string {
	if len(a.names) == 0 {
		return "none"
	}
	return abridge(a.names, ", ")
}

// Commands returns the commands as one line.
func (a *Advice) Commands() string { return abridge(a.commands, "; ") }

// abridge joins the first few items, and counts the others.
func abridge(items []string, separator string) string {
	const most = 3
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
}
