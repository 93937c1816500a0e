package cli

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"cleat/internal/diff"
	"cleat/internal/sim"
)

func TestReplaceShowsItsDiffAndSavesNothingInADryRun(t *testing.T) {
	sh := newTerminal(t)
	const replace, preview = "replace -f spec.yaml --state store", " --dry-run --detailed-exitcode"
	text := sh.expect(exitOK, createDev+"--dry-run")
	writeFile(t, "spec.yaml", text)
	sh.expect(exitPending, replace+preview+" --force", "a new cluster")
	sh.expect(exitFailed, "get cluster dev.k8s.local --state store", "no cluster named")
	sh.expect(exitOK, replace+" --force -o json", `"saved": true`)
	sh.expect(exitOK, replace+preview, "is unchanged")

	writeFile(t, "spec.yaml", strings.Replace(text, "m1.small", "m1.large", 1))
	sh.expect(exitUsage, replace+" --detailed-exitcode", "add --dry-run")
	sh.expect(exitPending, replace+preview, "~ groups[nodes].flavor: m1.small → m1.large")

	var report specReport
	out := sh.expect(exitOK, replace+" -o json")
	want := diff.Of("groups[nodes].flavor", "m1.small", "m1.large")
	if err := json.Unmarshal([]byte(out), &report); err != nil || !report.Saved || !slices.Equal(report.Diff, want) {
		t.Errorf("%v in %s", err, out)
	}
	sh.expect(exitOK, replace+preview)
}

func TestAClustersPlanShowsOldAndNewValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sh := newTerminal(t)
		conf := sh.connect(sim.New(sim.Options{}))
		const update = "update cluster dev.k8s.local --state store --wait-for infrastructure"
		sh.expect(exitOK, createDev+"--state store --os-dns-servers 192.0.2.1 --cloud-config "+conf)
		sh.expect(exitOK, update+" --yes")

		writeFile(t, "spec.yaml", sh.expect(exitOK, createDev+"--dry-run --os-dns-servers 192.0.2.2 "+
			"--admin-access 198.51.100.0/24 --master-size m1.large"))
		sh.expect(exitOK, "replace -f spec.yaml --state store")
		sh.expect(exitOK, update, "dns_nameservers: 192.0.2.1 → 192.0.2.2", "allowed_cidrs: anywhere → ")

		var report struct{ Changes []struct{ Diff diff.Fields } }
		out := sh.expect(exitOK, update+" -o json")
		hasResolvers := func(c struct{ Diff diff.Fields }) bool {
			return slices.Equal(c.Diff, diff.Of("dns_nameservers", "192.0.2.1", "192.0.2.2"))
		}
		if err := json.Unmarshal([]byte(out), &report); err != nil || !slices.ContainsFunc(report.Changes, hasResolvers) {
			t.Errorf("%v in %s", err, out)
		}
	})
}
