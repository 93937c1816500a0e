package service

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"cleat/internal/config"
)

const (
	// maxTypos is by how many letters a prefix, or a name under a foreign prefix, may be off.
	maxTypos = 3
	// distinctiveLength is the length from which a name with a typo is unlikely to be another controller's.
	distinctiveLength = 12
)

// speller finds the annotation that an unknown key was meant to be. It compares letters and digits only, so that
// case and separators play no part. The more a prefix may be someone else's, the closer the name must be.
type speller struct {
	// meant maps each name, and each other wording of it, to the annotation's key.
	meant map[string]string
	names []string
}

func newSpeller(declared []Annotation) *speller {
	wordings := map[string][]string{
		InternalAnnotation: {
			"internal", "internal-lb", "internal-load-balancer", "load-balancer-internal",
			"openstack-internal", "openstack-internal-lb", "openstack-lb-internal", "openstack-load-balancer-internal",
		},
		rangesAnnotation: {"source-ranges", "allowed-cidrs"},
		keepAnnotation:   {"keep-ip", "keep-fip", "keep-address", "retain-floatingip", "preserve-floatingip"},
		TLSAnnotation:    {"tls-container-ref", "default-tls-ref", "default-tls-secret-ref"},
	}

	meant := map[string]string{}
	for _, a := range declared {
		_, name, _ := strings.Cut(a.Key, "/")
		meant[letters(name)] = a.Key
		for _, wording := range wordings[a.Key] {
			meant[letters(wording)] = a.Key
		}
	}

	return &speller{meant: meant, names: slices.Sorted(maps.Keys(meant))}
}

// correct returns the key that was meant, or "" if the given one resembles none.
func (s *speller) correct(key string) string {
	prefix, name := splitKey(key)

	switch {
	case resembles(prefix, letters(Prefix)):
		return s.underOwnPrefix(letters(name))
	case prefix == "" || resembles(prefix, kubernetesPrefixes()...):
		return s.underSharedPrefix(name)
	default:
		return underForeignPrefix(letters(name))
	}
}

func (s *speller) underOwnPrefix(name string) string {
	if nearest := config.Nearest(name, s.names); nearest != "" {
		return s.meant[nearest]
	}
	if strings.Contains(name, "internal") {
		return InternalAnnotation
	}
	return ""
}

// underSharedPrefix corrects a key that has one of Kubernetes' own prefixes, or none. Other clouds use those prefixes
// too, and start their names with their own, so a short name must match closely.
func (s *speller) underSharedPrefix(given string) string {
	name := letters(given)
	if rest, ours := strings.CutPrefix(name, "openstack"); ours {
		if key := s.underOwnPrefix(rest); key != "" {
			return key
		}
	}

	nearest := config.Nearest(name, s.names)
	start, endsInIt := strings.CutSuffix(name, nearest)
	anotherClouds := endsInIt && len(start) > 1 // as in aws-load-balancer-internal
	onlySeparatorsDiffer := name == nearest && len(given) > len(name)
	tooShortToTell := len(nearest) < distinctiveLength && !onlySeparatorsDiffer
	if anotherClouds || tooShortToTell {
		return ""
	}
	return s.meant[nearest]
}

// underForeignPrefix knows only the names that can mean nothing outside OpenStack.
func underForeignPrefix(name string) string {
	for _, key := range []string{InternalAnnotation, keepAnnotation, TLSAnnotation} {
		if _, known, _ := strings.Cut(key, "/"); resembles(name, letters(known)) {
			return key
		}
	}
	return ""
}

// splitKey returns the letters of a key's prefix, and its name. It finds a known prefix that lacks its slash too.
func splitKey(key string) (prefix, name string) {
	if before, after, ok := strings.Cut(key, "/"); ok {
		return letters(before), after
	}

	whole := letters(key)
	for _, known := range append(kubernetesPrefixes(), letters(Prefix)) {
		if rest, ok := strings.CutPrefix(whole, known); ok {
			return known, rest
		}
	}
	return "", key
}

func kubernetesPrefixes() []string {
	return []string{
		"servicebetakubernetesio", "servicealphakubernetesio", "servicekubernetesio", "betakubernetesio", "kubernetesio",
		"servicebetak8sio", "servicebetaopenstackorg", "openstackorg", "octaviaopenstackorg",
	}
}

func resembles(text string, candidates ...string) bool {
	return slices.ContainsFunc(candidates, func(candidate string) bool {
		similarLength := max(len(text)-len(candidate), len(candidate)-len(text)) <= maxTypos
		return similarLength && levenshtein.ComputeDistance(text, candidate) <= maxTypos
	})
}

// letters returns the letters and digits of a text, in lower case.
func letters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}
