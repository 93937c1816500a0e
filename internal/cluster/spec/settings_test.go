package spec

import (
	"fmt"
	"strings"
	"testing"
)

const smallSpec = `apiVersion: cleat/v1
kind: Cluster
name: dev
kubernetesVersion: "1.36.2"  # as agreed
cleatImage: example.com/cleat:1
image: ubuntu
groups:
  - {name: cp, role: control-plane, count: 1, flavor: m}
  - name: nodes
    count: 1
    flavor: m
`

func TestAWrongSettingIsRefusedByName(t *testing.T) {
	for added, want := range map[string]string{
		"networking: cilium":                                          "use flannel, or none",
		"backup: {interval: 60}":                                      "with its unit",
		"backup: {store: s3}":                                         "auto, swift, volume or none",
		"addons: {backup: {enabled: false}}":                          "store: none",
		"addons: {cleat: {values: text}}":                             "must be a block",
		"featureGates: {'A=true': true}":                              "featureGates has",
		"apiServer: {extraArgs: {'--token=hunter2': ''}}":             `has the name "--token"`,
		"etcd: {extraArgs: {data-dir: /mnt}}":                         "on whose value cleat relies",
		"scheduler: {extraVolumes: [{hostPath: etc}]}":                "must be absolute",
		"apiServer: {oidc: {issuerURL: 'http://id', clientID: k}}":    "not a plain HTTPS URL",
		"apiServer: {oidc: {issuerURL: 'https://id'}}":                "clientID is not set",
		"apiServer: {admission: {enable: [A], disable: [A]}}":         "both enables and disables",
		"apiServer: {admission: {configuration: {plugin: []}}}":       `unknown field "plugin"`,
		"apiServer:\n  auditPolicy:":                                  "has no value",
		"apiServer: {auditPolicy: {rules: [{level: Metadata}]}}":      "lacks its apiVersion",
		"kubeadmPatches: [{target: kubelet, patch: '{}'}]":            "each group has kubelet",
		"kubeadmPatches: [{target: etcd, patch: '[hunter2]'}]":        "does not have the shape",
		"    kubelet: {maxpods: 10}":                                  `unknown field "maxpods"`,
		"    kubelet: {maxPods: many}":                                "maxPods",
		"    kubelet: {serverTLSBootstrap: false}":                    "on whose value cleat relies",
		"    packages: ['-o', 'a b']":                                 "one NAME or NAME=VERSION",
		"    commands: ['echo \"hunter2']":                            "command 1",
		"    maxSurge: 0":                                             "use 1 or more",
		"    labels: {cleat.v1/group: x}":                             "cleat itself sets",
		"    files: [{path: /a, content: x}, {path: /a, content: y}]": "groups[nodes].files",
		"apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: All}]}}": "Unsupported value",
	} {
		_, err := Parse([]byte(smallSpec + added + "\n"))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: want %q, got %v", added, want, err)
		}
	}
}

func TestFreeSettingsSurviveWritingAndStayOutOfADiff(t *testing.T) {
	before, _ := Parse([]byte(smallSpec))
	after, err := Parse([]byte(smallSpec + `    kubelet: {maxPods: 50}
    commands: [echo hunter2]
addons: {cleat: {values: {note: hunter2, size: 1000000, on: "no", since: 2026-01-01}}, metricsServer: {enabled: true}}
apiServer: {extraArgs: {a: hunter2}}
kubeadmPatches: [{target: etcd, patch: "metadata: {name: hunter2}"}]
`))
	if err != nil {
		t.Fatal(err)
	}
	changes := fmt.Sprint(Diff(before, after))
	if strings.Contains(changes, "hunter2") || !strings.Contains(changes, "metricsServer.enabled: (none) → true") {
		t.Errorf("the diff is %s", changes)
	}

	text, _ := after.YAML()
	again, err := Parse(text)
	if err != nil || len(Diff(after, again)) > 0 {
		t.Errorf("written again, it is %s: %v", text, err)
	}
	if values := after.Addons.Cleat.Values; !strings.Contains(string(values), `"2026-01-01"`) {
		t.Errorf("the date did not stay text: %s", values)
	}
}

func TestAnUpgradeChangesNothingElseInTheText(t *testing.T) {
	for current, want := range map[string]string{"1.33.4": "1.33.13", "1.33.13": "1.34.13", "1.99.0": ""} {
		if got := NextVersion(current); got != want {
			t.Errorf("after %s comes %q, want %q", current, got, want)
		}
	}

	upgraded := strings.Replace(smallSpec, "1.36.2", "1.37.3", 1)
	windows := strings.NewReplacer("\n", "\r\n")
	for text, want := range map[string]string{
		smallSpec:                             upgraded,
		smallSpec + "etcdVersion: 3.6.11\n":   upgraded,
		"\ufeff" + windows.Replace(smallSpec): "\ufeff" + windows.Replace(upgraded),
	} {
		if got, err := WithKubernetesVersion([]byte(text), "1.37.3"); string(got) != want {
			t.Errorf("%q becomes %q: %v", text, got, err)
		}
	}

	oneLine := "{apiVersion: cleat/v1, kind: Cluster, kubernetesVersion: 1.36.2, etcdVersion: 3.6.11}"
	_, refusal := WithKubernetesVersion([]byte(oneLine), "1.37.3")
	if !strings.Contains(fmt.Sprint(refusal), "cleat edit cluster") {
		t.Errorf("a spec on one line gives %v", refusal)
	}
}

func TestAKeysCommentIsNoPartOfIt(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	for _, comment := range []string{"", " me@laptop\n", "\ta b"} {
		if got := (SSH{PublicKey: key + comment}).WithoutComment(); got != key {
			t.Errorf("with the comment %q it is %q", comment, got)
		}
	}
}
