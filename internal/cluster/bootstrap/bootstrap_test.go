package bootstrap

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
)

const awkward = "## template: jinja\n{{ x }} $(reboot) `y` 'ü\" \\ %n\r\n---\n\x00\xff"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sharedKeys are those of most tests' clusters, since making an RSA key is slow.
var sharedKeys = sync.OnceValue(func() *pki.Bundle { return must(pki.New()) })

func worker() Server {
	return Server{
		Cluster: &spec.Cluster{
			Name:              "prod.example",
			KubernetesVersion: "1.34.1",
			Network:           spec.Network{PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.96.0.0/16"},
		},
		Group:    spec.Group{Name: "pool", Role: spec.Worker},
		Name:     "prod-a",
		Address:  netip.MustParseAddr("10.0.0.5"),
		Subnet:   netip.MustParsePrefix("10.0.0.0/24"),
		Endpoint: netip.MustParseAddrPort("10.0.0.2:443"),
		PKI:      sharedKeys(),
		Token:    "abcdef.0123456789secret",
		Key:      strings.Repeat("5a", 32),

		EncryptionKey: []byte(strings.Repeat("e", 32)),
	}
}

func controlPlane(first bool) Server {
	s := worker()
	s.Group.Role, s.First = spec.ControlPlane, first
	return s
}

func opened(s Server) map[string]string { return must(Open(must(Render(s)), s.Key)) }

func settingsOf(t *testing.T, s Server) (got settings) {
	t.Helper()
	if err := json.Unmarshal([]byte(opened(s)[settingsPath]), &got); err != nil {
		t.Fatal(err)
	}
	return got
}

func readConfig(t *testing.T, userData []byte) (config cloudConfig) {
	t.Helper()
	if err := yaml.Unmarshal(userData, &config); err != nil {
		t.Fatal(err)
	}
	return config
}

func TestTheFirstServerGetsTheWholeConfigurationOfKubeadm(t *testing.T) {
	s := controlPlane(true)
	s.Name, s.Cluster.Name, s.PublicAddress = "1e3", "no", netip.MustParseAddr("198.18.0.9")
	s.Cluster.API.ExtraNames, s.Cluster.Bootstrap.ImageRegistry = []string{"*.example.org"}, "mirror.example:5000/k8s"
	s.Group.Taints = []string{"quiet=true:NoExecute"}
	want := `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - ttl: 1s
localAPIEndpoint:
  advertiseAddress: 10.0.0.5
  bindPort: 6443
nodeRegistration:
  name: "1e3"
  criSocket: unix:///run/containerd/containerd.sock
  taints:
    - key: node-role.kubernetes.io/control-plane
      effect: NoSchedule
    - key: quiet
      value: "true"
      effect: NoExecute
  kubeletExtraArgs:
    - name: cloud-provider
      value: external
    - name: provider-id
      value: openstack:///SERVER-UUID
    - name: node-ip
      value: 10.0.0.5
    - name: node-labels
      value: cleat.v1/group=pool
patches:
  directory: /etc/cleat/patches
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: "no"
kubernetesVersion: v1.34.1
controlPlaneEndpoint: 10.0.0.2:443
imageRepository: mirror.example:5000/k8s
dns:
  imageRepository: mirror.example:5000/k8s/coredns
networking:
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/16
apiServer:
  certSANs:
    - 198.18.0.9
    - '*.example.org'
  extraArgs:
    - name: encryption-provider-config
      value: /etc/kubernetes/cleat/encryption.yaml
    - name: shutdown-delay-duration
      value: 5s
  extraVolumes:
    - name: cleat-settings
      hostPath: /etc/kubernetes/cleat
      mountPath: /etc/kubernetes/cleat
      readOnly: true
  extraEnvs:
    - name: CLEAT_V1_ARGUMENTS
      value: encryption-provider-config,shutdown-delay-duration
controllerManager:
  extraArgs:
    - name: cloud-provider
      value: external
  extraEnvs:
    - name: CLEAT_V1_ARGUMENTS
      value: cloud-provider
`
	if diff := cmp.Diff(want, opened(s)[KubeadmConfigPath]); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyControlPlaneServersGetKeysAndJoinEtcd(t *testing.T) {
	wants := map[spec.Role]string{
		spec.Worker:       "0 keys, 0 taints, API { 0}",
		spec.ControlPlane: "4 keys, 1 taints, API {10.0.0.5 6443}",
	}
	for _, s := range []Server{worker(), controlPlane(false)} {
		files := opened(s)
		var join joinConfig
		if err := yaml.Unmarshal([]byte(files[KubeadmConfigPath]), &join); err != nil {
			t.Fatal(err)
		}
		found, pins := join.Discovery.Token, []string{must(s.PKI.CA.Pin())}
		if found.Token != s.Token || found.Endpoint != "10.0.0.2:443" || !slices.Equal(found.Pins, pins) {
			t.Errorf("%s: discovery is %+v", s.Group.Role, found)
		}
		keys := strings.Count(strings.Join(slices.Collect(maps.Values(files)), ""), "PRIVATE KEY-----") / 2
		got := fmt.Sprintf("%d keys, %d taints, API %v", keys, len(join.Node.Taints), join.ControlPlane.Local)
		if want := wants[s.Group.Role]; got != want {
			t.Errorf("%s: %s, want %s", s.Group.Role, got, want)
		}
	}
}

func TestKubeletGetsOnlyLabelsThatItMaySet(t *testing.T) {
	got := must(kubeletLabels(map[string]string{
		"tier": "no", "example.org/empty": "", "notk8s.io/a": "1", "kubernetes.io": "2", "node.kubernetes.io/pool": "3",
		"node-role.kubernetes.io/node": "", "node-restriction.kubernetes.io/safe": "x",
		"k8s.io/a": "x", "kops.k8s.io/instancegroup": "x",
	}))
	if want := "example.org/empty=,kubernetes.io=2,node.kubernetes.io/pool=3,notk8s.io/a=1,tier=no"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Whatever is the same for two unrelated servers cannot be a secret of either.
func TestAllThatDiffersBetweenServersIsSealed(t *testing.T) {
	rich := controlPlane(false)
	rich.Name, rich.Token, rich.Key = "other", "zzzzzz.zzzzzzzzzzzzzzzz", strings.Repeat("c3", 32)
	rich.PKI = must(pki.New())
	rich.Cluster.Bootstrap = spec.Bootstrap{
		Proxy:             "http://me:hunter2@proxy",
		PackageRepository: "https://me:hunter2@repo",
		Files:             []spec.File{{Path: "/hunter2", Content: "hunter2"}},
	}
	var readable []string
	for _, s := range []Server{worker(), controlPlane(true), rich} {
		userData := must(Document(must(Render(s))))
		files := readConfig(t, userData).Files
		encoded := files[len(files)-1].Content
		readable = append(readable, strings.Replace(string(userData), encoded, "", 1))
		sealed := must(base64.StdEncoding.DecodeString(encoded))
		if _, err := unpack(sealed[len(saltMagic)+saltSize:]); err == nil || len(compress(sealed)) < len(sealed) {
			t.Errorf("the sealed part of %v is not encrypted", s)
		}
	}
	if len(slices.Compact(readable)) != 1 {
		t.Errorf("the readable parts differ:\n%s", strings.Join(readable, "\n"))
	}
	text := fmt.Sprintf("%v %+v %#v", rich, rich, &rich)
	if strings.Contains(text, "zzz") || strings.Contains(text, "c3c3") {
		t.Errorf("a Server prints as %s", text)
	}
}

func TestSealOpensOnlyUnchangedAndWithItsKey(t *testing.T) {
	s := worker()
	for _, key := range []string{strings.Repeat("5b", 32), s.Key[2:], ""} {
		if _, err := Open(must(Render(s)), key); err == nil {
			t.Errorf("the key %q opens it", key)
		}
	}
	sealed := must(seal([]file{secretFile("/a", "text")}, s.Key))
	for i := range sealed {
		changed := slices.Clone(sealed)
		changed[i] ^= 1
		for _, bad := range [][]byte{changed, sealed[:i]} {
			if _, err := unseal(bad, s.Key); err == nil {
				t.Errorf("it opens after a change or a cut at byte %d", i)
			}
		}
	}
	other := must(seal([]file{secretFile("/a", "next")}, s.Key))
	if bytes.HasPrefix(other, sealed[:len(saltMagic)+saltSize]) {
		t.Error("two contents share a key stream")
	}
}

func TestRenderIsRepeatableAndLeavesRoom(t *testing.T) {
	s := controlPlane(true)
	s.Group.Labels = map[string]string{"a": "1", "b": "2", "c": "3"}
	s.Cluster.Bootstrap.Proxy = "http://proxy"
	userData := must(Render(s))
	if !bytes.Equal(userData, must(Render(s))) {
		t.Error("a second rendering differs")
	}
	if len(userData) > MaxSize/3 {
		t.Errorf("%d bytes of %d are used before the spec adds a file", len(userData), MaxSize)
	}
}

func TestFilesArriveUnchangedAndWin(t *testing.T) {
	s := worker()
	long := "/srv/it's $here/ü\n" + strings.Repeat("x", 200)
	s.Cluster.Bootstrap.Files = []spec.File{
		{Path: long, Content: awkward}, {Path: "/etc/modules-load.d/cleat.conf"}, {Path: containerdConfig},
	}
	if files := opened(s); files[long] != awkward || files["/etc/modules-load.d/cleat.conf"] != "" {
		t.Errorf("the files are %q", files)
	}
	if !settingsOf(t, s).OwnContainerd || settingsOf(t, worker()).OwnContainerd {
		t.Error("containerd's configuration is kept only if the spec gives it")
	}
}

func TestEachExtraCAHasItsOwnFile(t *testing.T) {
	s := worker()
	s.Cluster.Bootstrap.ExtraCA = "# ours\n" + s.PKI.CA.Public + s.PKI.EtcdCA.Public
	files := opened(s)
	const folder = "/usr/local/share/ca-certificates/"
	if files[folder+"cleat-1.crt"] != s.PKI.CA.Public || files[folder+"cleat-2.crt"] != s.PKI.EtcdCA.Public {
		t.Errorf("the files are %q", files)
	}
}

// systemd reads double quotes in an environment file as a shell does.
func TestProxyStaysText(t *testing.T) {
	s := worker()
	s.Cluster.Bootstrap.Proxy = "http://me:$HOME`id`\"'\\%41\nx=y@proxy:3128"
	s.Cluster.Bootstrap.NoProxy = []string{".example.org"}
	got := map[string]string{}
	for _, line := range must(syntax.NewParser().Parse(strings.NewReader(opened(s)[proxyPath]), "")).Stmts {
		assignment := line.Cmd.(*syntax.CallExpr).Assigns[0]
		got[assignment.Name.Value] = must(expand.Literal(nil, assignment.Value))
	}
	want := map[string]string{
		"http_proxy": s.Cluster.Bootstrap.Proxy, "https_proxy": s.Cluster.Bootstrap.Proxy,
		"no_proxy": "localhost,127.0.0.1,.svc,.cluster.local,10.0.0.2,10.244.0.0/16,10.96.0.0/16,10.0.0.0/24,.example.org",
	}
	if diff := cmp.Diff(want, got) + cmp.Diff(want, settingsOf(t, s).Proxy); diff != "" {
		t.Error(diff)
	}
}

func TestRepositoryIsOneWord(t *testing.T) {
	for given, want := range map[string]string{
		"":                                   "https://pkgs.k8s.io/core:/stable:/v1.34/deb/",
		"http://me:pw@repo/my debs/v{minor}": "http://me:pw@repo/my%20debs/v1.34/",
	} {
		s := worker()
		s.Cluster.Bootstrap.PackageRepository = given
		if got := settingsOf(t, s).Repository; got != want {
			t.Errorf("%q gives %q, want %q", given, got, want)
		}
	}
}

func TestBadInputIsRefusedWithoutShowingSecrets(t *testing.T) {
	for want, change := range map[string]func(*Server){
		"DNS label":       func(s *Server) { s.Name = "a b" },
		"address":         func(s *Server) { s.Address = netip.Addr{} },
		"first server":    func(s *Server) { s.First = true },
		"bootstrap token": func(s *Server) { s.Token = "hunter2" },
		"64 hex digits":   func(s *Server) { s.Key = "hunter2" },
		"1.31.0":          func(s *Server) { s.Cluster.KubernetesVersion = "1.30.9" },
		`label "a"`:       func(s *Server) { s.Group.Labels = map[string]string{"a": "b --anonymous-auth"} },
		`taint "a=b"`:     func(s *Server) { s.Group.Taints = []string{"a=b"} },
		`taint "a b:`:     func(s *Server) { s.Group.Taints = []string{"a b:NoSchedule"} },
		"extraCA":         func(s *Server) { s.Cluster.Bootstrap.ExtraCA = "/etc/ca.pem" },
		"absolute":        func(s *Server) { s.Cluster.Bootstrap.Files = []spec.File{{Path: "a"}} },
		"packageRepository": func(s *Server) {
			s.Cluster.Bootstrap.PackageRepository = "http://me:hunter2@repo/\ndeb http://other"
		},
		"octal": func(s *Server) {
			s.Cluster.Bootstrap.Files = []spec.File{{Path: "/a", Mode: "rw", Content: "hunter2"}}
		},
	} {
		s := worker()
		change(&s)
		_, err := Render(s)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
