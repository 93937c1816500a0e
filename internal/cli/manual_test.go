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
			if err != nil {
				t.Fatal(err)
			}
			pages[name] = string(text)
		}
	}

	if pages["README.md"] == "" {
		t.Fatal("the manual was not found")
	}
	return pages
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	linked := map[string]bool{"README.md": true}
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			target, exists := follow(pages, name, match[1])
			if !exists {
				t.Errorf("%s links to %s, which does not exist", name, match[1])
			}
			linked[target] = linked[target] || target != name
		}
	}

	for name := range pages {
		if !linked[name] {
			t.Errorf("nothing links to %s", name)
		}
	}
}

// follow returns the file that a link on a page leads to, and whether that file and the link's anchor exist.
// Links to the web are not checked.
func follow(pages map[string]string, page, address string) (target string, exists bool) {
	file, anchor, _ := strings.Cut(address, "#")
	if strings.HasPrefix(file, "https://") {
		return file, true
	}

	target = page
	if file != "" {
		target = path.Join(path.Dir(page), file)
	}
	if _, err := os.Stat(path.Join("../..", target)); err != nil {
		return target, false
	}

	hasAnchor := slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
		return anchor == strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
	})
	return target, anchor == "" || hasAnchor
}

func TestTheManualsExamplesParse(t *testing.T) {
	calls, specs := 0, 0
	for name, text := range manual(t) {
		for _, block := range codeBlock.FindAllStringSubmatch(text, -1) {
			var err error
			switch language, code := block[1], unindented(block); {
			case language == "sh":
				lines := callsOfCleat(t, code)
				calls += len(lines)
				err = allParse(lines)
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

// unindented returns the code of a match of codeBlock as a reader sees it. A block in a list is indented like its
// fence, and YAML's "---" counts only at the start of a line.
func unindented(block []string) string {
	indent, _, _ := strings.Cut(block[0], "```")
	return strings.ReplaceAll("\n"+block[2], "\n"+indent, "\n")[1:]
}

func allParse(lines [][]string) error {
	for _, args := range lines {
		if err := parses(args); err != nil {
			return err
		}
	}
	return nil
}

func TestTheSpecsReferenceHasEveryField(t *testing.T) {
	sample, err := os.ReadFile("../cluster/state/testdata/v1/sample/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	page := manual(t)["docs/reference/cluster-spec.md"]
	for _, field := range regexp.MustCompile(`(?m)^[ -]*(\w+):`).FindAllStringSubmatch(string(sample), -1) {
		const sampleLabel = "team" // a key of the sample's labels, not a field
		mention := regexp.MustCompile("(?m)(^|[`.])" + field[1] + "[`.:]")
		if field[1] != sampleLabel && !mention.MatchString(page) {
			t.Errorf("the page lacks %s", field[1])
		}
	}
}
