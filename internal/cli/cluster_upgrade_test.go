package cli

import (
	"strings"
	"testing"
)

func TestUpgradeEditsOnlyTheVersionAndOnlyWithYes(t *testing.T) {
	sh := newTerminal(t)
	text := "# mine\n" + sh.expect(exitOK, createDev+"--kubernetes-version 1.34.3 --dry-run")
	writeFile(t, "spec.yaml", text)
	sh.expect(exitOK, "create -f spec.yaml --state store")
	const upgrade, get = "upgrade cluster dev.k8s.local --state store", "get cluster dev.k8s.local --state store -o yaml"

	sh.expect(exitOK, upgrade, "kubernetesVersion: 1.34.3 → 1.34.13", "Add --yes")
	sh.expect(exitFailed, upgrade+" --kubernetes-version 1.35 --yes", "all three numbers")
	if stored := sh.expect(exitOK, get); stored != text {
		t.Errorf("the spec has become %s", stored)
	}

	sh.expect(exitOK, upgrade+" --yes", "cleat rolling-update cluster")
	sh.expect(exitOK, upgrade+" --yes -o json", `"new": "1.35.12"`, `"saved": true`)
	if stored := sh.expect(exitOK, get); stored != strings.Replace(text, "1.34.3", "1.35.12", 1) {
		t.Errorf("the spec has become %s", stored)
	}
}
