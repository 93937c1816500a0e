package spec

import (
	"bytes"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/fault"
)

// recommendedVersions has the newest release that this cleat knows of each minor version, up to its default.
func recommendedVersions() []string {
	return []string{"1.31.14", "1.32.13", "1.33.13", "1.34.13", "1.35.12", "1.36.8", DefaultKubernetesVersion}
}

// NextVersion returns the version of Kubernetes to upgrade to: the newest patch release of the current minor version,
// or once that is reached, of the next. It returns "" if this cleat knows no later one.
func NextVersion(current string) string {
	isLater := func(candidate string) bool {
		return version.MustParseGeneric(candidate).GreaterThan(version.MustParseGeneric(current))
	}
	known := recommendedVersions()
	if i := slices.IndexFunc(known, isLater); i >= 0 {
		return known[i]
	}
	return ""
}

// WithKubernetesVersion returns the text of a valid spec with another kubernetesVersion, and without an etcdVersion
// that does not go with that. Every other byte stays as its author wrote it.
func WithKubernetesVersion(text []byte, wanted string) ([]byte, error) {
	before, document, err := decode(text)
	if err != nil {
		return nil, err
	}
	if !fullVersion.MatchString(wanted) {
		return nil, fault.Errorf("--kubernetes-version is %q", wanted).WithSetting("--kubernetes-version").
			WithFix("give all three numbers, like %s", DefaultKubernetesVersion)
	}
	var written struct {
		Kubernetes yaml.Node `yaml:"kubernetesVersion"`
		Etcd       yaml.Node `yaml:"etcdVersion"`
	}
	_ = document.Decode(&written) // it has been decoded once

	expected := *before
	expected.KubernetesVersion = wanted
	lines := slices.Collect(bytes.Lines(text))
	replaceValue(lines, written.Kubernetes, wanted)
	if before.EtcdVersion != "" && Minor(before.EtcdVersion) != Minor(KubeadmEtcd(wanted)) {
		expected.EtcdVersion = ""
		lines = slices.Delete(lines, min(written.Etcd.Line-1, len(lines)), min(written.Etcd.Line, len(lines)))
	}

	// YAML has more ways to write a value than this edit knows.
	edited := bytes.Join(lines, nil)
	after, _, err := decode(edited)
	if err != nil || len(Diff(&expected, after)) > 0 {
		return nil, fault.Errorf("the spec is written in a way that this command cannot edit").
			WithFix(`set kubernetesVersion to %s with "cleat edit cluster"`, wanted)
	}
	return edited, nil
}

// replaceValue changes a scalar where it stands, inside any quotes.
func replaceValue(lines [][]byte, scalar yaml.Node, value string) {
	if scalar.Line < 1 || scalar.Line > len(lines) {
		return
	}
	line, start := lines[scalar.Line-1], 0
	for range scalar.Column - 1 {
		_, size := utf8.DecodeRune(line[start:])
		start += size
	}
	rest := bytes.Replace(line[start:], []byte(scalar.Value), []byte(value), 1)
	lines[scalar.Line-1] = slices.Concat(line[:start], rest)
}
