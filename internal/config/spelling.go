package config

import (
	"path/filepath"
	"slices"
	"strings"
)

// Spelling gives the name that a key of [Global] has where the user keeps it, such as "region_name" in a clouds.yaml
// or "OS_REGION_NAME". It is empty for a cloud.conf, and where the kind of file is in doubt.
func (c *Config) Spelling(key string) string {
	if !slices.Contains(c.Global.section().names(), key) {
		return ""
	}

	if c.Ingress != nil && !c.Global.UseClouds {
		return ingressSpelling(key)
	}

	// A key that is not written anywhere belongs in the file that has auth-url.
	at, written := c.Origins[fullName(sectionGlobal, key)]
	if !written && !c.Global.UseClouds {
		at = c.Origins[fullName(sectionGlobal, "auth-url")]
	}
	name := clientName(key)
	if key == "os-endpoint-type" {
		name = "interface"
	}

	inYAML := slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(at.File))
	switch {
	case !slices.Contains(clientKeys(), name):
		return ""
	case strings.HasPrefix(at.Key, "OS_"):
		name = variableName(name)
	case inYAML && !strings.Contains(at.Key, "-"):
		name = yamlName(name)
	default:
		return ""
	}

	// The domain of the user or of the project may come from a key that serves for both, such as domain_name.
	if written && !strings.Contains(key, "domain") {
		return at.Key
	}
	return name
}
