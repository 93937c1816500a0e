package spec

import (
	"strings"
	"testing"
)

const minimal = `apiVersion: cleat/v1
kind: Cluster
name: dev.k8s.local
kubernetesVersion: 1.34.3
cleatImage: example.com/cleat:1
image: ubuntu
groups:
  - {name: cp, role: control-plane, count: 3, flavor: small}
`

func TestABadSpecIsRefusedByName(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(minimal, old, replacement, 1) }
	for text, want := range map[string]string{
		"":                                            `a spec starts with "apiVersion: cleat/v1"`,
		with("cleat/v1", "cleat/v2"):                  "use a newer cleat",
		with("cleat/v1", "kops.k8s.io/v1a"):           "a spec of kops",
		minimal + "---\n" + minimal:                   "more than one YAML document",
		minimal + "zone: [a]":                         `line 9: unknown field "zone"; did you mean "zones"?`,
		minimal + "api: {bastion: true}":              `unknown field "bastion"; the fields here are loadBalancer,`,
		minimal + "zones: az1":                        "must be a list",
		minimal + "image: twice":                      `repeats the key "image" of line 6`,
		with("3,", "three,"):                          "must be a whole number",
		with("3,", "3.5,"):                            `count is "3.5"`,
		with("3,", "03,"):                             `count is "03"`,
		minimal + "  - {name: a, flavor: x}":          "or 0 for no servers",
		with("example.com/cleat:1", "YOUR_IMAGE"):     "--cleat-image",
		with("3,", "2,"):                              "etcd needs a majority",
		with("dev.k8s.local", "../Dev"):               "the cluster's name",
		with("1.34.3", "1.34.3\netcdVersion: '3.6'"):  "like 3.6.11",
		with("1.34.3", "1.37.3\netcdVersion: 3.6.11"): "goes with etcd 3.7: remove etcdVersion",
		with("1.34.3", "'1.34'"):                      "all three numbers",
		with("control-plane", "node"):                 "give it to exactly one",

		minimal + "  - {name: cp, count: 1, flavor: x}":                      "two groups",
		minimal + "  - {name: a, count: -1}":                                 "2 problems",
		minimal + "  - {name: a, count: 1, flavor: x, taints: ['a b']}":      "the taint",
		minimal + "  - {name: a, count: 1, flavor: x, labels: {a: '$(id)'}}": "the label",
		minimal + "network: {cidr: 10.244.1.0/24}":                           "overlaps network.podCIDR",
		minimal + "api: {access: [192.0.2.7/24]}":                            "write 192.0.2.0/24, or 192.0.2.7/32",
		minimal + "network: {serviceCIDR: 172.0.0.0/8}":                      "at most",
		with("3,", "5,") + "network: {podCIDR: 10.244.0.0/22}":               "each of 4 Nodes",
		with("3,", "3, taints: ['a:NoSchedule'],"):                           "would keep cleat's controller off",
		minimal + "api: {access: []}":                                        "would lock cleat out",
		minimal + "api: {loadBalancer: none}":                                "need a load balancer",
		minimal + "bootstrap: {files: [{path: /a/../b, content: x}]}":        "must be absolute",
		minimal + "bootstrap: {proxy: 'user:hunter2@proxy'}":                 "bootstrap.proxy is not a URL",
		minimal + "ssh: {publicKey: 'PRIVATE KEY hunter2'}":                  "not one OpenSSH public key",
	} {
		_, err := Parse([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q and no secret, got %v for:\n%s", want, err, text)
		}
	}
}

func FuzzAnAcceptedSpecCanBeStored(f *testing.F) {
	for _, seed := range []string{
		minimal,
		"\ufeff" + strings.ReplaceAll(minimal, "\n", "\r\n"),
		"---\n" + minimal + "---\n",
		minimal + "ssh: {access: []}",
	} {
		if _, err := Parse([]byte(seed)); err != nil {
			f.Errorf("%v in %q", err, seed)
		}
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := Parse(text)
		if err != nil {
			return
		}
		if text, err = c.YAML(); err == nil {
			_, err = Parse(text)
		}
		if err != nil {
			t.Errorf("%v in:\n%s", err, text)
		}
	})
}
