package node

import (
	"regexp"
	"slices"
	"strings"
)

const maxHostname = 63

var notInHostname = regexp.MustCompile(`[^a-z0-9.-]+`)

// hostnames gives the two host names that Nova makes of a server's name: until Wallaby it kept dots,
// and since then it turns them into dashes.
func hostnames(serverName string) (dotted, dashed string) {
	const lastLatin1 = 0xff
	letters := slices.DeleteFunc([]rune(serverName), func(r rune) bool { return r > lastLatin1 })
	name := strings.ToLower(string(letters[:min(len(letters), maxHostname)]))
	name = notInHostname.ReplaceAllString(strings.NewReplacer(" ", "-", "_", "-").Replace(name), "")
	dotted = strings.Trim(name, ".-")
	return dotted, strings.ReplaceAll(dotted, ".", "-")
}

// couldBeNamed reports whether a server of that name could register as the Node. Two names with different
// domains do not fit, unless the Node's is one that Nova or Neutron adds by default.
func couldBeNamed(serverName, nodeName string) bool {
	dotted, dashed := hostnames(serverName)
	for _, form := range []string{strings.ToLower(serverName), dotted, dashed} {
		withOrWithoutDomain := nodeName == form || strings.HasPrefix(nodeName, form+".")
		if form != "" && withOrWithoutDomain {
			return true
		}
	}

	short := firstLabel(dotted)
	return short != "" && slices.Contains([]string{short, short + ".novalocal", short + ".openstacklocal"}, nodeName)
}

// namePattern is a filter for Nova that lets through the names for which couldBeNamed holds, and few others.
// It spells out both cases, since not every database ignores case.
func namePattern(nodeName string) string {
	const (
		gap = "[^a-zA-Z0-9]"
		// A label of longName or more letters may be only the start of a server's name, which Nova cut short.
		longName = 32
	)
	label := firstLabel(nodeName)

	var pattern strings.Builder
	pattern.WriteString("^")
	for _, letter := range strings.Split(notInHostname.ReplaceAllString(label, ""), "") {
		if letter != "-" {
			pattern.WriteString(gap + "*[" + letter + strings.ToUpper(letter) + "]")
		}
	}
	if len(label) < longName {
		pattern.WriteString("(" + gap + ".*)?$")
	}
	return pattern.String()
}

// HostNames returns the host names that follow from a server's name alone: in full or up to the first dot, and with or
// without a domain that Nova or Neutron adds by default. Unlike couldBeNamed, it admits no other domain.
func HostNames(serverName string) []string {
	dotted, dashed := hostnames(serverName)
	if dotted == "" {
		return nil
	}

	names := []string{strings.ToLower(serverName)}
	for _, form := range []string{dotted, dashed, firstLabel(dotted)} {
		names = append(names, form, form+".novalocal", form+".openstacklocal")
	}
	slices.Sort(names)
	return slices.Compact(names)
}
