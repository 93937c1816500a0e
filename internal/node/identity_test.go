package node

import (
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestParseProviderID(t *testing.T) {
	for text, want := range map[string]ProviderID{
		"openstack:///abc":          {"", "abc"},
		"openstack://RegionOne/abc": {"RegionOne", "abc"},
		"/abc":                      {"", "abc"},
		"RegionOne/abc":             {"RegionOne", "abc"},
		"openstack:///" + strings.ToUpper(unknownUUID): {"", unknownUUID},
	} {
		if got, err := ParseProviderID(text); got != want || err != nil {
			t.Errorf("ParseProviderID(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", "abc", "openstack://abc", "openstack:///", "openstack:////abc", "aws:///abc", "openstack://a/b/c",
	} {
		if got, err := ParseProviderID(text); err == nil {
			t.Errorf("ParseProviderID(%q) = %v, want an error", text, got)
		}
	}
}

func TestLabelValue(t *testing.T) {
	for name, want := range map[string]string{
		"nova":                          "nova",
		"Zone A / rack (2)":             "Zone-A-rack-2",
		"_é.az1.":                       "az1",
		"日本":                            "",
		strings.Repeat("a", 70):         strings.Repeat("a", 63),
		strings.Repeat("a", 62) + " bc": strings.Repeat("a", 62),
	} {
		if got := LabelValue(name); got != want || len(validation.IsValidLabelValue(got)) > 0 {
			t.Errorf("LabelValue(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestServerNamesFitTheirHostNames(t *testing.T) {
	long := strings.Repeat("worker", 12)
	for _, test := range []struct {
		server, node string
		fits         bool
	}{
		{"web-1", "web-1", true},
		{"Web_1", "web-1", true},
		{"My Web (1)", "my-web-1", true},
		{"-web-日本1-", "web-1", true},
		{"web-1", "web-1.novalocal", true},
		{"web-1", "web-1.example.org", true},
		{"Web-1.Example.org", "web-1", true},
		{"Web-1.Example.org", "web-1.example.org", true},
		{"Web-1.Example.org", "web-1-example-org", true},
		{"Web-1.Example.org", "web-1-example-org.novalocal", true},
		{"Web-1.Example.org", "web-1.novalocal", true},
		{long, long[:63], true},
		{long, long, true},
		{"web-1.example.org", "web-1.example.net", false},
		{"web-10", "web-1", false},
		{"web-1", "web-10", false},
		{"webx1", "web.1", false},
		{"old-web-1", "web-1", false},
		{"日本", "web-1", false},
	} {
		if got := couldBeNamed(test.server, test.node); got != test.fits {
			t.Errorf("couldBeNamed(%q, %q) = %v", test.server, test.node, got)
		}
		if pattern := namePattern(test.node); test.fits && !regexp.MustCompilePOSIX(pattern).MatchString(test.server) {
			t.Errorf("the filter %s for Node %q hides server %q", pattern, test.node, test.server)
		}
	}
	if regexp.MustCompilePOSIX(namePattern("web-1")).MatchString("web-10") {
		t.Error("the filter for web-1 lets web-10 through")
	}
}
