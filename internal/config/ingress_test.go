package config

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const ingressFile = `cluster-name: prod
openstack:
  auth-url: https://cloud.example/v3
  domain-name: Default
  username: kube
  # user-id: 1
  password: hush
  project-id: 007
  region: one
octavia:
  subnet-id: s
  floating-network-id: public
`

func ingressWith(old, replacement string) string {
	return strings.Replace(ingressFile, old, replacement, 1)
}

func TestTheIngressControllersFileIsReadAsPeopleSaveIt(t *testing.T) {
	usual := has("password", "hush", "tenant-id", "007", "user-domain-name", "Default", "region", "one",
		"[LoadBalancer] subnet-id", "s", "[LoadBalancer] floating-network-id", "public",
		"[LoadBalancer] internal-lb", "false", "[LoadBalancer] lb-provider", "")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ingressFile)
	if err != nil {
		t.Fatal(err)
	}

	testFiles(t, []fileTest{
		{"plain", ingressFile, usual},
		{"from Notepad", "\ufeff" + strings.ReplaceAll(ingressFile, "\n", "\r\n"), usual},
		{"from PowerShell", utf16, usual},
		{"pasted from a web page", strings.ReplaceAll(ingressFile, "  ", "\u00a0\u00a0"), usual},
		{"with a document mark and an empty block", "---\nkubernetes:\n" + ingressFile, usual},
		{"cut out of its ConfigMap", "    " + strings.ReplaceAll(ingressFile, "\n", "\n    "), usual},
		{"in capitals", ingressWith("octavia:\n  subnet-id", "Octavia:\n  Subnet-ID"), usual},
		{"with a dotted key", ingressWith("  region: one\n", "openstack.region: one\n"), usual},
		{
			"as JSON", `{"cluster-name": "c", "octavia": {"subnet-id": "s"}, "openstack": {"auth-url": "http://k",` +
				`"user-id": "u", "password": "hush", "trust-id": "t"}}`,
			has("trust-id", "t", "[LoadBalancer] subnet-id", "s"),
		},
		{
			"with every option",
			ingressFile + "  provider: amphorav2\n  flavor-id: f\n  manage-security-groups: 'true'\n" +
				"  provider-requires-serial-api-calls: yes\n",
			has("[LoadBalancer] lb-provider", "amphorav2", "[LoadBalancer] flavor-id", "f",
				"[LoadBalancer] manage-security-groups", "true", "[LoadBalancer] provider-requires-serial-api-calls", "true"),
		},
		{
			"without a floating network", ingressWith("floating-network-id: public", "floating-network-id:"),
			has("[LoadBalancer] internal-lb", "true"),
		},
		{
			"with a password that a comment cuts short", ingressWith("hush", "hush #made-up"),
			has("password", "hush").warns("f:7: openstack.password", "single quotes"),
		},
	})
}

func TestAMistakeInTheIngressControllersFileIsNamed(t *testing.T) {
	for _, test := range []fileTest{
		{"misspelt", ingressWith("subnet-id", "subent-id"), refused("f:11: octavia.subent-id", "did you mean subnet-id?")},
		{"underscores", ingressWith("cluster-name", "cluster_name"), refused("f:1:", "did you mean cluster-name?")},
		{"misspelt block", ingressWith("octavia", "octavai"), refused("f:10: octavai", "did you mean octavia?")},
		{"from a clouds.yaml", ingressWith("region:", "region_name:"), refused("f:9:", "did you mean region?")},
		{"not indented", ingressWith("  region", "region"), refused("f:9: region", "indent it under openstack:")},
		{"wrong block", ingressWith("region", "provider"), refused("openstack.provider", "indent it under octavia:")},
		{"unknown", ingressFile + "  colour: red\n", refused("f:13: octavia.colour: is an unknown key", "flavor-id")},
		{"no cluster", ingressWith("prod", ""), refused("f: cluster-name is missing")},
		{"no subnet", ingressWith("  subnet-id: s\n", ""), refused("f: octavia.subnet-id is missing")},
		{"no Keystone", ingressWith("https://cloud.example/v3", ""), refused("f: openstack.auth-url is missing")},
		{"no domain", ingressWith("Default", ""), refused("openstack.username also needs openstack.user-domain-name")},
		{"no switch", ingressFile + "  manage-security-groups: ture\n", refused("f:13:", "neither true nor false")},
		{"a block twice", ingressFile + "octavia:\n  provider: x\n", refused("f:13:", "repeats", "line 10")},
		{"a tab", ingressWith("  password", "\tpassword"), refused("f:7:", "tab")},
		{"an alias for a password", ingressWith("hush", "*hush"), refused("f:7:", "single quotes")},
		{"a tag for a password", ingressWith("hush", "!hush"), refused("f:7: openstack.password", "single quotes")},
		{"no blank after the colon", ingressWith(": hush", ":hush"), refused("f:7:")},
		{"a comma in a password", "openstack: {password: made,hush}\n", refused("f:1: is an unknown key", "single quotes")},
		{"the ConfigMap", "data:\n  config: |\n    cluster-name: c\nkind: ConfigMap\n", refused("is a Kubernetes manifest")},
		{"a cloud.conf", "[Global]\npassword = hush\n", refused("is a cloud.conf", "--controllers=ingress")},
		{"only a secret", "hush\n", refused("f: must hold indented lines")},
		{"empty", "# nothing\n", refused("is empty")},
	} {
		t.Run(test.name, func(t *testing.T) {
			writeFiles(t, texts{"f": test.text})
			got, err := LoadIngress("f", nil)
			test.want.check(t, got, err)
		})
	}
}

func TestTheIngressControllersFileNamesTheClusterAndSpellsItsKeys(t *testing.T) {
	writeFiles(t, texts{"f": ingressFile + "kubernetes:\n  api-host: https://api\n  kubeconfig: ~/admin.conf\n"})
	got, err := LoadIngress("f", func(name string) string { return texts{"HOME": "/home"}[name] })
	if err != nil {
		t.Fatal(err)
	}

	want := Ingress{ClusterName: "prod", APIHost: "https://api", Kubeconfig: "/home/admin.conf"}
	if *got.Ingress != want {
		t.Errorf("got %+v, want %+v", *got.Ingress, want)
	}
	if spelled := got.Spelling("tenant-name"); spelled != "openstack.project-name" {
		t.Errorf("tenant-name is spelled %q", spelled)
	}
}
