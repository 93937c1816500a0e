package service

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cleat/internal/lb/model"
)

var update = flag.Bool("update", false, "rewrite the annotations reference")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../../docs/reference/annotations.md"
	if *update {
		if err := os.WriteFile(path, []byte(reference()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	page, err := os.ReadFile(path)
	if diff := cmp.Diff(reference(), string(page)); err != nil || diff != "" {
		t.Errorf("%s is stale; run make generate (%v)\n%s", path, err, diff)
	}
}

func reference() string {
	var page strings.Builder
	page.WriteString("<!-- Generated from internal/lb/service/annotations.go by: make generate -->\n\n" +
		"# Service annotations\n\n" +
		"These annotations configure the [load balancer](load-balancers.md) of a Service. Write `" + Prefix + "`\n" +
		"before each name that has no slash, and put every value in quotes, as in `" + keepAnnotation + ": \"true\"`.\n\n" +
		"- \"As in cloud.conf\" means the key of the same name in [`[LoadBalancer]`](settings.md#loadbalancer).\n" +
		"- An empty value counts as no annotation. Where the name is marked †, it instead turns off the key in " +
		"cloud.conf for this Service.\n" +
		fmt.Sprintf("- A value may have up to %d bytes, unless its row gives another ", model.MaxValueBytes) +
		"[limit](load-balancers.md#limits).\n" +
		"- Some annotations need [the `amphora` provider or a recent Octavia]" +
		"(load-balancers.md#octavia-versions-and-providers).\n" +
		"\n| Annotation | Accepts | Default | Meaning |\n|---|---|---|---|\n")
	for _, a := range Annotations() {
		mark := ""
		if a.Value.EmptyCounts {
			mark = " †"
		}
		if a.Value.MaxBytes() != model.MaxValueBytes {
			a.Value.Accepts += fmt.Sprintf("; at most %d KiB", a.Value.MaxBytes()>>10)
		}
		fmt.Fprintf(&page, "| `%s`%s | %s | %s | %s |\n",
			strings.TrimPrefix(a.Key, Prefix), mark, a.Value.Accepts, a.Default, a.Meaning)
	}
	return page.String()
}
