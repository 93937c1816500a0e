package config

import (
	"net/url"
	"regexp"
	"slices"
)

// Secret is text that prints as a mask, through fmt, slog and JSON alike.
type Secret string

const mask = "********"

// Reveal returns the text itself.
func (s Secret) Reveal() string { return string(s) }

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return mask
}

// GoString masks the secret under %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText masks the secret in JSON, YAML and structured logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

var (
	// credentialID is the form of an application credential's ID: a UUID, with or without hyphens.
	credentialID = regexp.MustCompile(`^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$`)
	// straySecret finds a secret inside another value, where it ends up when two lines run together.
	straySecret = regexp.MustCompile(`(?is)(?:password|secret|token)\s*=\s*(.+)`)
)

// OddCredentialID reports whether application-credential-id seems to hold the secret: it is too long for an ID, or
// the two seem to be swapped.
func (g Global) OddCredentialID() bool {
	const longestID = 36
	id, secret := g.ApplicationCredentialID, g.ApplicationCredentialSecret.Reveal()
	swapped := id != "" && !credentialID.MatchString(id) && credentialID.MatchString(secret)
	return len(id) > longestID || swapped
}

// Secrets returns the texts that no message may show.
func (g Global) Secrets() []string {
	secrets := []string{
		g.Password.Reveal(), g.Token.Reveal(), g.TrusteePassword.Reveal(), g.ApplicationCredentialSecret.Reveal(),
		g.CertFileContents.Reveal(), g.KeyFileContents.Reveal(),
	}
	if g.OddCredentialID() {
		secrets = append(secrets, g.ApplicationCredentialID)
	}
	if parsed, err := url.Parse(g.AuthURL); err == nil {
		password, _ := parsed.User.Password()
		secrets = append(secrets, password)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

// Secrets returns those of [Global], and any that ended up in another value because two lines ran together.
func (c *Config) Secrets() []string {
	secrets := c.Global.Secrets()
	for _, s := range c.list(maskedText) {
		if match := straySecret.FindStringSubmatch(s.Value); match != nil {
			secrets = append(secrets, match[1])
		}
	}
	return secrets
}

// SecretFiles returns the files from which a secret was read, and the client certificate's key.
func (c *Config) SecretFiles() []string {
	files := []string{c.Global.KeyFile}
	for _, k := range c.Global.section().keys {
		if k.secret() && k.name != "certfilecontents" {
			files = append(files, c.Origins[fullName(sectionGlobal, k.name)].File)
		}
	}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(file string) bool { return file == "" })
}
