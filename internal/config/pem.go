package config

import (
	"regexp"
	"strings"
)

const pemHeader = "-----BEGIN "

// encodedText matches a key that has lost its PEM header, or was encoded in base64 once more. A real path of that
// length starts with a slash, or has a dot, a hyphen or an underscore.
var encodedText = regexp.MustCompile(`^[A-Za-z0-9+][A-Za-z0-9+/=\s]{59,}$`)

// HasClientCertificate reports whether both a certificate and its key are given, as paths or as text.
func (g Global) HasClientCertificate() bool {
	hasCertificate := g.CertFile != "" || g.CertFileContents != ""
	hasKey := g.KeyFile != "" || g.KeyFileContents != ""
	return hasCertificate && hasKey
}

// movePEMText takes PEM text that stands where a path belongs as the file's content, as Terraform's provider does.
// Left as a path, a private key would be quoted in every message about that file.
func (v values) movePEMText() []error {
	var faults []error
	for _, name := range []string{"ca-file", "cert-file", "key-file"} {
		given := v[name]
		switch {
		case strings.Contains(given.text, pemHeader):
			given.text = tidyPEM(given.text)
			v[strings.ReplaceAll(name, "-", "")+"contents"] = given
			delete(v, name)
		case strings.Contains(given.text, "\n") || encodedText.MatchString(given.text):
			err := given.at.errorf("is neither a path nor PEM text").
				WithSetting(fullName(sectionGlobal, name)).
				WithFix("give the file's path, or all of its text from -----BEGIN on")
			faults = append(faults, err)
			delete(v, name)
		}
	}
	return faults
}

// tidyPEM drops the blanks that an editor leaves around lines.
func tidyPEM(text string) string {
	var tidy strings.Builder
	for line := range strings.Lines(strings.TrimSpace(text)) {
		tidy.WriteString(strings.TrimSpace(line) + "\n")
	}
	return tidy.String()
}

func holdsPrivateKey(text string) bool { return strings.Contains(text, "PRIVATE KEY-----") }

// refuseStrayKey keeps a private key out of the settings that are shown in messages.
func refuseStrayKey(k key, v value) error {
	if k.secret() || k.name == "cafilecontents" || !holdsPrivateKey(v.text) {
		return nil
	}
	return v.at.errorf("holds a private key, which does not belong here").
		WithFix("put a client certificate's key in [Global] key-file")
}
