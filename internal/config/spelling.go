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
	at, written := c.Origins[fullName(sectionGlobal, key)]
	if !written && !c.Global.UseClouds {
		at = c.Origins[fullName(sectionGlobal, "auth-url")]
	}
	name := clientName(key)
	if key == "os-endpoint-type" {
		name = "interface"
	}
	switch {
	case !slices.Contains(clientKeys(), name):
		return ""
	case strings.HasPrefix(at.Key, "OS_"):
		name = variableName(name)
	case slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(at.File)) && !strings.Contains(at.Key, "-"):
		name = yamlName(name)
	default:
		return ""
	}
	if written && !strings.Contains(key, "domain") { // a domain may stem from a key that serves for two
		return at.Key
	}
	return name
}
