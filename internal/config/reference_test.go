package config

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the settings reference")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference/settings.md"
	if *update {
		if err := os.WriteFile(path, []byte(reference()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(reference(), mustRead(t, path)); diff != "" {
		t.Errorf("%s is stale; run make generate\n%s", path, diff)
	}
}

// introductions has the paragraph that stands above each section's table.
var introductions = map[string]string{
	sectionGlobal: "These keys say which cloud to use and how to log in. " +
		"A section `[Global \"name\"]` takes the same keys for a further cloud.",
	sectionNetworking: "These keys decide which addresses of its server a Node gets. Only the controller reads them.",
	sectionRoute:      "Set this only if your pod network relies on the cloud's routes.",
	sectionLoadBalancer: "These keys are the defaults for Services of type LoadBalancer. " +
		"A Service can override many of them with [annotations](annotations.md).",
	sectionBlockStorage: "The volume driver reads these keys. The chart's node pods do not see cloud.conf, " +
		"so put `node-volume-attach-limit` into the value `csi.node.config`.",
	sectionMetadata: "These keys say how a server [learns its identity](metadata.md). " +
		"The chart's node pods take them from the value `csi.node.config`.",
	namedSection(sectionClass, "name"): "A class is a named choice of networks. " +
		"A Service picks one with the annotation `loadbalancer.openstack.org/class`.",
}

func reference() string {
	var page strings.Builder
	page.WriteString("<!-- Generated from internal/config/table.go by: make generate -->\n\n" +
		"# Settings\n\nThis page lists every key that cleat reads from cloud.conf. " +
		"[Configuration](configuration.md) has the syntax and the other kinds of file, and\n" +
		"[Write a cloud.conf](../guides/write-a-cloud-conf.md) makes a first one. " +
		"The keys of `[Global]`, except `region`, take effect while cleat runs.\nAll others need a restart.\n")
	class := new(LoadBalancerClass).section()
	class.name = namedSection(class.name, "name")
	for _, s := range append(Defaults().sections(), class) {
		fmt.Fprintf(&page, "\n## [%s]\n\n%s\n\n", s.name, introductions[s.name])
		page.WriteString("| Key | Type | Default | Meaning |\n|---|---|---|---|\n")
		for _, k := range s.keys {
			fmt.Fprintf(&page, "| `%s` | %s | %s | %s |\n", k.name, typeName(k), code(k.text()), k.help+aliasNote(k))
		}
		if s.retired != nil {
			fmt.Fprintf(&page, "\nThese old keys have no effect, and get a warning: %s.\n", joinItems(s.retired, "`%s`"))
		}
	}
	return page.String()
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func aliasNote(k key) string {
	for alias, name := range globalAliases() {
		if name == k.name {
			return " It may also be spelt " + code(alias) + "."
		}
	}
	return ""
}

func typeName(k key) string {
	switch k.field.(type) {
	case *Secret:
		return "secret"
	case *bool, *exactBool:
		return "true or false"
	case *int, *count:
		return "number"
	case *time.Duration:
		return "duration"
	case *[]string:
		return "text, repeatable"
	case *[]netip.Prefix:
		return "CIDRs, comma-separated"
	case *webURL, *endpointURL:
		return "URL"
	case *filePath:
		return "path"
	case *endpointType:
		return "`public`, `internal` or `admin`"
	case *lbVersion:
		return "`v2`"
	}
	return "text"
}

// TestEachKeyHasItsOwnField catches a declaration that points at its neighbour's field.
func TestEachKeyHasItsOwnField(t *testing.T) {
	owners := map[string]string{}
	for _, s := range Defaults().sections() {
		for _, k := range s.keys {
			address := fmt.Sprintf("%p", k.field)
			if owners[address] != "" {
				t.Errorf("%s and %s share a field", owners[address], k.name)
			}
			owners[address] = k.name
		}
	}
}
