package cli

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

// An operator who meets an Event or a metric searches the manual for its name.
func TestTheManualListsEveryEventAndMetric(t *testing.T) {
	pages := manual(t)
	for page, search := range map[string]struct {
		folders []string
		name    *regexp.Regexp
	}{
		"docs/reference/events.md": {
			folders: []string{"lb", "node", "controller/services", "controller/routes"},
			name:    regexp.MustCompile(`(?:\b[rR]eason(?:\w+ +=|:)|EventType\w+,|tell\(service,) +"([A-Z]\w+)"`),
		},
		"docs/reference/metrics.md": {
			folders: []string{"."},
			name:    regexp.MustCompile(`(?:Name:|gauge\(|counter\() *"((?:cleat|openstack|cloudprovider)_\w+)"`),
		},
	} {
		names := namesInSource(t, search.folders, search.name)
		if len(names) == 0 {
			t.Errorf("found no names for %s", page)
		}
		for _, name := range names {
			if !strings.Contains(pages[page], "`"+name+"`") {
				t.Errorf("%s lacks %s", page, name)
			}
		}
	}
}

// namesInSource returns what the pattern's group matches in the program's code under some folders of internal/.
func namesInSource(t *testing.T, folders []string, pattern *regexp.Regexp) []string {
	t.Helper()
	root := os.DirFS("..")
	var names []string
	for _, folder := range folders {
		err := fs.WalkDir(root, folder, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			code, err := fs.ReadFile(root, path)
			for _, match := range pattern.FindAllStringSubmatch(string(code), -1) {
				names = append(names, match[1])
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return names
}
