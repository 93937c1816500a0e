package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

const ingressConfig = `cluster-name: prod
kubernetes: {api-host: "https://127.0.0.1:6443", kubeconfig: /etc/kubernetes/admin.conf}
openstack: {auth-url: "http://127.0.0.1:1/v3", user-id: u, password: hush, project-id: p}
octavia: {subnet-id: s}
`

func writeIngressConfig(t *testing.T, name, text string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func configureIngress(t *testing.T, home string, args ...string) *ingressCommand {
	t.Helper()
	set := pflag.NewFlagSet("test", pflag.ContinueOnError)
	c, err := addIngressFlags(set)
	if err != nil {
		t.Fatal(err)
	}
	if err := set.Parse(args); err != nil {
		t.Fatal(err)
	}
	if err := c.configure(func(name string) string { return map[string]string{"HOME": home}[name] }); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheIngressControllerRunsAloneAndClashesWithNoCloudController(t *testing.T) {
	home := writeIngressConfig(t, ".ingress_openstack.yaml", ingressConfig)
	c := configureIngress(t, home, "--debug")

	for flag, want := range map[string]string{
		"cluster-name": "prod", "master": "https://127.0.0.1:6443", "kubeconfig": "/etc/kubernetes/admin.conf",
		"secure-port": "0", "leader-elect": "true", "leader-elect-resource-name": peerIngress, "v": debugVerbosity,
	} {
		if got := c.controllerFlags.Lookup(flag).Value.String(); got != want {
			t.Errorf("--%s is %q, want %q", flag, got, want)
		}
	}
	if got := c.controller.Stock.Generic.Controllers; !slices.Equal(got, []string{"ingress"}) {
		t.Errorf("the controllers are %q", got)
	}
	if err := c.controller.Validate(); err != nil {
		t.Error(err)
	}
}

func TestTheIngressControllersFlagsOverruleItsDefaults(t *testing.T) {
	path := filepath.Join(writeIngressConfig(t, "config", ingressConfig), "config")
	c := configureIngress(t, "", "--config="+path, "--debug", "-v=1", "--secure-port=10300", "--leader-elect=false",
		"--vmodule=none=0", "--log-flush-frequency=1s", "--responder-service=a/b", "--secret-namespaces=shop")

	for flag, want := range map[string]string{
		"cloud-config": path, "v": "1", "secure-port": "10300", "leader-elect": "false",
	} {
		if got := c.controllerFlags.Lookup(flag).Value.String(); got != want {
			t.Errorf("--%s is %q, want %q", flag, got, want)
		}
	}
}

// Each of these ends before the controller contacts anything.
func TestThePeersNameLeadsToTheIngressController(t *testing.T) {
	misspelt := strings.Replace(ingressConfig, "subnet-id", "subnet_id", 1)
	dir := writeIngressConfig(t, "config", misspelt)
	for _, test := range []struct {
		arg, want string
		status    int
	}{
		{arg: "--version", want: "cleat ", status: exitOK},
		{arg: "--config=" + dir + "/missing.yaml", want: "missing.yaml: no such file", status: exitFailed},
		{arg: "--config=" + dir + "/config", want: "config:4: octavia.subnet_id: is an unknown key", status: exitFailed},
		{arg: "--controllers=*", want: "unknown flag --controllers", status: exitUsage},
		{arg: "stray", want: "takes no arguments", status: exitUsage},
	} {
		var output strings.Builder
		status := Main([]string{"/bin/" + peerIngress, test.arg}, &output, &output)
		if status != test.status || !strings.Contains(output.String(), test.want) {
			t.Errorf("%s: status %d, want %d and %q in:\n%s", test.arg, status, test.status, test.want, &output)
		}
	}
}
