package config

import (
	"os"
	"path/filepath"
)

// standardDirs returns the folders in which the openstack client looks for clouds.yaml, in order.
func (r *reader) standardDirs() []string {
	dirs := []string{"."}
	if dir := r.getenv("XDG_CONFIG_HOME"); dir != "" {
		dirs = append(dirs, filepath.Join(dir, "openstack"))
	}
	if home := r.getenv("HOME"); home != "" {
		dirs = append(dirs, filepath.Join(home, ".config", "openstack"))
	}
	return append(dirs, "/etc/openstack")
}

// candidatePaths returns the paths that a file such as "clouds" may have in those folders, in order.
func candidatePaths(base string, dirs []string) []string {
	var paths []string
	for _, extension := range []string{".yaml", ".yml", ".json"} {
		for _, dir := range dirs {
			paths = append(paths, filepath.Join(dir, base+extension))
		}
	}
	return paths
}

func firstExisting(paths []string) string {
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return ""
}

// secureEntries returns the entries of secure.yaml, which override those of clouds.yaml.
func (r *reader) secureEntries(dirs []string) (map[string]yamlField, error) {
	named := r.expandHome(r.getenv("OS_CLIENT_SECURE_FILE"))
	return r.optionalEntries(append([]string{named}, candidatePaths("secure", dirs)...), "clouds")
}

// profileEntries returns the entries of clouds-public.yaml, which give defaults to those of the clouds.yaml in dir.
func (r *reader) profileEntries(dir string) (map[string]yamlField, error) {
	dirs := append([]string{dir}, r.standardDirs()...)
	return r.optionalEntries(candidatePaths("clouds-public", dirs), "public-clouds")
}

// optionalEntries is yamlEntries for the first of the paths that exists. If none does, there are no entries.
func (r *reader) optionalEntries(paths []string, topKey string) (map[string]yamlField, error) {
	path := firstExisting(paths)
	if path == "" {
		return map[string]yamlField{}, nil
	}
	text, err := r.readText(path)
	if err != nil {
		return nil, err
	}
	return yamlEntries(path, text, topKey)
}

// yamlEntries returns the members of the mapping under a file's top-level key.
func yamlEntries(path, text, topKey string) (map[string]yamlField, error) {
	root, err := parseYAML(path, text)
	if err != nil {
		return nil, err
	}
	fields, err := root.fields()
	if err != nil {
		return nil, err
	}
	return fields[topKey].fields()
}
