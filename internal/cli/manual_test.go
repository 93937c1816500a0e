package cli

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"cleat/internal/cluster/spec"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	link      = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug = regexp.MustCompile(`[^\w -]`)
)

// manual returns the text of each page by its path from the top of the checkout.
func manual(t *testing.T) map[string]string {
	t.Helper()
	root, pages := os.DirFS("../.."), map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md", "test/*/*.md"} {
		names, _ := fs.Glob(root, pattern)
		for _, name := range names {
			text, err := fs.ReadFile(root, name)
			if pages[name] = string(text); err != nil {
				t.Fatal(err)
			}
		}
	}
	if pages["README.md"] == "" {
		t.Fatal("the manual was not found")
	}
	return pages
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, linked := manual(t), map[string]bool{"README.md": true}
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := path.Join(path.Dir(name), file)
			if file == "" {
				target = name
			}
			_, err := os.Stat(path.Join("../..", target))
			hasAnchor := slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return anchor == strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
			})
			if linked[target] = linked[target] || target != name; !strings.HasPrefix(file, "https://") && (err != nil || anchor != "" && !hasAnchor) {
				t.Errorf("%s links to %s, which does not exist", name, match[1])
			}
		}
	}
	for name := range pages {
		if !linked[name] {
			t.Errorf("nothing links to %s", name)
		}
	}
}

func TestTheManualsExamplesParse(t *testing.T) {
	calls, specs := 0, 0
	for name, text := range manual(t) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			var err error
			switch language, code := block[1], block[2]; {
			case language == "sh":
				for _, args := range callsOfCleat(t, code) {
					if calls++; err == nil {
						err = parses(args)
					}
				}
			case strings.HasPrefix(code, "apiVersion: cleat/"):
				specs++
				_, err = spec.Parse([]byte(code))
			case language == "yaml" || language == "json":
				err = yaml.Unmarshal([]byte(code), new(yaml.Node))
			}
			if err != nil {
				t.Errorf("%s: %v in:\n%s", name, err, block[2])
			}
		}
	}
	if calls == 0 || specs == 0 {
		t.Errorf("found %d commands and %d specs", calls, specs)
	}
}

func TestTheSpecsReferenceHasEveryField(t *testing.T) {
	sample, err := os.ReadFile("../cluster/state/testdata/v1/sample/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	page := manual(t)["docs/reference/cluster-spec.md"]
	for _, field := range regexp.MustCompile(`(?m)^[ -]*(\w+):`).FindAllStringSubmatch(string(sample), -1) {
		if field[1] != "team" && !regexp.MustCompile("(?m)(^|[`.])"+field[1]+"[`.:]").MatchString(page) { // that one is a label
			t.Errorf("the page lacks %s", field[1])
		}
	}
}
