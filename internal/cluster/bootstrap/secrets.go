package bootstrap

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
)

// minSecretLine is the length from which a line of bootstrap.files counts as a secret. Hiding shorter ones, such as
// "}" or "true", would leave no log readable. agent.py has the same limit.
const minSecretLine = 8

// passwords returns the passwords in the spec's URLs, both as written and decoded.
func passwords(b spec.Bootstrap) (found []string) {
	for _, text := range []string{b.Proxy, b.PackageRepository} {
		_, rest, _ := strings.Cut(text, "://")
		authority, _, _ := strings.Cut(rest, "/")
		login := authority[:max(strings.LastIndex(authority, "@"), 0)]
		_, password, _ := strings.Cut(login, ":")
		if password == "" {
			continue
		}
		found = append(found, password)
		if decoded, err := url.PathUnescape(password); err == nil && decoded != password {
			found = append(found, decoded)
		}
	}
	return found
}

// Redactor hides secrets in text that came from a server or a pod: the spec's passwords, the lines of its files, and
// any further ones.
func Redactor(c *spec.Cluster, further ...string) *strings.Replacer {
	secrets := slices.Concat(passwords(c.Bootstrap), further)
	files := c.Bootstrap.Files
	for _, g := range c.Groups {
		files = slices.Concat(files, g.Files)
	}
	for _, file := range files {
		for line := range strings.Lines(file.Content) {
			line = strings.TrimSpace(line)
			if len(line) >= minSecretLine {
				secrets = append(secrets, line)
			}
		}
	}

	// The longest come first, or one that starts with another would be hidden only in part.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, secret, "(hidden)")
	}
	return strings.NewReplacer(pairs...)
}
