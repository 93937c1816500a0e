//go:build e2e

package e2e

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
)

func TestUserDataSuitsKubeadmAndCloudInit(t *testing.T) {
	t.Parallel()
	kubeadm := filepath.Join(labEnv(t, "KUBEBUILDER_ASSETS"), "kubeadm")
	version := strings.Trim(string(must(exec.Command(kubeadm, "version", "-o", "short").Output())(t)), "v\n")
	// accepts fails the test unless the command takes a file with that content, without a warning, and says so.
	accepts := func(t *testing.T, content []byte, approval string, command ...string) {
		file := filepath.Join(t.TempDir(), "input.yaml")
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command(command[0], append(command[1:], file)...).CombinedOutput()
		if err != nil || !strings.HasPrefix(string(out), approval) || strings.Count(string(out), "\n") > 1 {
			t.Errorf("%q: %v\n%s", command, err, out)
		}
	}
	for input, s := range bootstrapInputs(t, version) {
		for _, role := range []string{"first", string(spec.ControlPlane), string(spec.Worker)} {
			t.Run(input+"/"+role, func(t *testing.T) {
				s.Group.Role, s.First = spec.Role(role), role == "first"
				if s.First {
					s.Group.Role = spec.ControlPlane
				}

				userData := must(bootstrap.Render(s))(t)
				accepts(t, must(bootstrap.Document(userData))(t), "Valid ", "../lab/cloud-init", "schema")
				files := must(bootstrap.Open(userData, s.Key))(t)
				accepts(t, []byte(files[bootstrap.KubeadmConfigPath]), "ok", kubeadm, "config", "validate", "--config")
			})
		}
	}
}

func bootstrapInputs(t *testing.T, version string) map[string]bootstrap.Server {
	network := spec.Network{PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.96.0.0/16"}
	plain := bootstrap.Server{
		Cluster: &spec.Cluster{Name: "prod.example", KubernetesVersion: version, Network: network}, Name: "prod-a",
		Address: netip.MustParseAddr("10.0.0.5"), Subnet: netip.MustParsePrefix("10.0.0.0/24"),
		Endpoint: netip.MustParseAddrPort("10.0.0.2:443"),
		PKI:      must(pki.New())(t), Token: "123456.1234567890123456", Key: strings.Repeat("5a", 32),
		EncryptionKey: make([]byte, 32),
	}
	// YAML would take most of these for numbers, booleans or null.
	awkward := plain
	awkward.Name, awkward.PublicAddress = "1e3", netip.MustParseAddr("198.18.0.9")
	awkward.Group = spec.Group{
		Labels: map[string]string{"on": "0x1f", "example.org/empty": "", "node-role.kubernetes.io/node": ""},
		Taints: []string{"y=null:NoSchedule", "0777=1_000:NoExecute", "off:PreferNoSchedule"},
	}
	awkward.Cluster = &spec.Cluster{
		Name: "no", KubernetesVersion: version, Network: network,
		FeatureGates: map[string]bool{"A": true}, Etcd: spec.Etcd{ExtraArgs: map[string]string{"snapshot-count": "010"}},
		APIServer: spec.APIServer{AuditPolicy: `{"kind":"Policy"}`, ExtraArgs: map[string]string{"on": "no", "a": "$(b): #"}},
		Scheduler: spec.Component{ExtraVolumes: []spec.Volume{{HostPath: "/srv/it's: #ü"}}},
		API:       spec.API{ExtraNames: []string{"*.example.org", "2001:db8::1", "yes"}},
		Bootstrap: spec.Bootstrap{
			ImageRegistry: "mirror.example:5000/k8s", Proxy: "http://me:$x'%22@proxy:3128", ExtraCA: plain.PKI.EtcdCA.Public,
			Files: []spec.File{{Path: "/srv/it's: #ü", Content: "## template: jinja\n{{ x }} $(reboot) \"\\\n---\n\x00"}},
		},
	}
	return map[string]bootstrap.Server{"plain": plain, "awkward": awkward}
}
