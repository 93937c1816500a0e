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
		"Names without a slash start with `" + Prefix + "`. " +
		"A \"key\" is one of [`[LoadBalancer]`](settings.md#loadbalancer).\n" +
		"An empty value counts as none, except where marked †: there it turns the key off for this Service.\n" +
		"[Load balancers](../load-balancers.md) has examples, and [the limits](../load-balancers.md#limits).\n" +
		fmt.Sprintf("A value may have %d bytes, unless its row says otherwise.\n", model.MaxValueBytes) +
		"\n| Annotation | Accepts | Default | Meaning |\n|---|---|---|---|\n")
	for _, a := range Annotations() {
		mark := ""
		if a.Value.EmptyCounts {
			mark = " †"
		}
		if a.Value.MaxBytes() != model.MaxValueBytes {
			a.Value.Accepts += fmt.Sprintf("; %d KiB", a.Value.MaxBytes()>>10)
		}
		fmt.Fprintf(&page, "| `%s`%s | %s | %s | %s |\n",
			strings.TrimPrefix(a.Key, Prefix), mark, a.Value.Accepts, a.Default, a.Meaning)
	}
	return page.String()
}
