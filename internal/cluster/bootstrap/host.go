package bootstrap

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

const (
	defaultRepository = "https://pkgs.k8s.io/core:/stable:/v{minor}/deb/"
	containerdConfig  = "/etc/containerd/config.toml"
	proxyPath         = "/etc/cleat/proxy.env"
	// laterMinors is how many later minor versions' repositories a server knows: four years of Kubernetes' releases.
	laterMinors = 12
)

type file struct {
	path    string
	mode    int64
	content string
}

// publicFile is a file that every user of the server may read.
func publicFile(path, content string) file { return file{path: path, mode: 0o644, content: content} }

// secretFile is a file that only root may read.
func secretFile(path, content string) file { return file{path: path, mode: 0o600, content: content} }

// settings is what agent.py needs to know.
type settings struct {
	Name         string `json:"name"`
	First        bool   `json:"first"`
	ControlPlane bool   `json:"controlPlane"`
	Version      string `json:"version"`
	Endpoint     string `json:"endpoint"`
	CA           string `json:"ca"`
	TokenID      string `json:"tokenID"`
	Repository   string `json:"repository"`
	PackageKey   string `json:"packageKey"`
	Registry     string `json:"registry"`
	// LaterRepositories are those of the next minor versions, whose copy of the signing key may be newer.
	LaterRepositories []string `json:"laterRepositories,omitempty"`
	// OwnContainerd says that the spec's files configure containerd.
	OwnContainerd bool              `json:"ownContainerd"`
	Proxy         map[string]string `json:"proxy,omitempty"`
	// Passwords, and the lines of the files at SpecFiles, are kept off the console.
	Passwords []string `json:"passwords,omitempty"`
	SpecFiles []string `json:"specFiles,omitempty"`
	Packages  []string `json:"packages,omitempty"`
	Commands  []string `json:"commands,omitempty"`
	Restore   *Restore `json:"restore,omitempty"`
}

// files lists what is sealed. Of two files with one path the later wins, so the spec's come last.
func (s Server) files() ([]file, error) {
	kubeadm, err := s.kubeadmConfig()
	if err != nil {
		return nil, err
	}
	extra, err := extraFiles(slices.Concat(s.Cluster.Bootstrap.Files, s.Group.Files))
	if err != nil {
		return nil, err
	}
	settings, err := s.settings(extra)
	if err != nil {
		return nil, err
	}
	trusted, err := trustFiles(s.Cluster.Bootstrap.ExtraCA)
	if err != nil {
		return nil, err
	}

	kubelet, err := s.kubeletPatches()
	if err != nil {
		return nil, err
	}

	files := []file{
		secretFile(KubeadmConfigPath, string(kubeadm)),
		secretFile(settingsPath, string(settings)),
		publicFile("/etc/modules-load.d/cleat.conf", "overlay\nbr_netfilter\n"),
		publicFile("/etc/sysctl.d/99-cleat.conf",
			"net.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\nnet.bridge.bridge-nf-call-ip6tables = 1\n"),
		// The kubelet refuses to run with swap. This turns it off at every boot, wherever it comes from.
		publicFile("/etc/systemd/system/kubelet.service.d/20-cleat.conf", "[Service]\nExecStartPre=/sbin/swapoff --all\n"),
	}
	if s.controlPlane() {
		files = append(files, s.controlPlaneFiles()...)
	}
	return slices.Concat(files, kubelet, trusted, s.proxyFiles(), extra), nil
}

func (s Server) settings(extra []file) ([]byte, error) {
	repositories, err := s.repositories()
	if err != nil {
		return nil, err
	}
	var tokenID string
	if !s.First {
		tokenID, _, _ = strings.Cut(s.Token, ".")
	}
	var paths []string
	for _, f := range extra {
		paths = append(paths, f.path)
	}

	return json.Marshal(settings{
		Name:              s.Name,
		First:             s.First,
		ControlPlane:      s.controlPlane(),
		Version:           s.version(),
		Endpoint:          s.Endpoint.String(),
		CA:                s.PKI.CA.Public,
		TokenID:           tokenID,
		Repository:        repositories[0],
		LaterRepositories: repositories[1:],
		PackageKey:        s.Cluster.Bootstrap.PackageKey,
		Registry:          s.registry(),
		Proxy:             s.proxy(),
		OwnContainerd:     slices.Contains(paths, containerdConfig),
		Passwords:         passwords(s.Cluster.Bootstrap),
		SpecFiles:         paths,
		Packages:          s.Group.Packages,
		Commands:          s.Group.Commands,
		Restore:           s.Restore,
	})
}

// repositories returns the URL of the server's apt repository, and then those of later minor versions, if they differ.
// Each is one word in apt's sources and ends in a slash.
func (s Server) repositories() ([]string, error) {
	v, err := version.ParseSemantic(s.version())
	if err != nil || v.LessThan(version.MustParseSemantic("1.31.0")) {
		return nil, fault.Errorf("kubernetesVersion is %q", s.Cluster.KubernetesVersion).
			WithSetting("kubernetesVersion").WithFix("write a version like 1.34.1, from 1.31.0 on")
	}

	text := cmp.Or(s.Cluster.Bootstrap.PackageRepository, defaultRepository)
	var urls []string
	for minor := v.Minor(); minor <= v.Minor()+laterMinors; minor++ {
		u, err := url.Parse(strings.ReplaceAll(text, "{minor}", fmt.Sprintf("%d.%d", v.Major(), minor)))
		if err != nil || u.Scheme == "" || u.Opaque != "" || strings.ContainsAny(text, "?#") {
			// The URL may hold a password, so neither it nor the parser's error is shown.
			return nil, fault.Errorf("bootstrap.packageRepository is not the URL of a folder").
				WithSetting("bootstrap.packageRepository").WithFix("write it like %s", defaultRepository)
		}
		urls = append(urls, strings.TrimRight(u.String(), "/")+"/")
	}
	return slices.Compact(urls), nil
}

func pkiFiles(b *pki.Bundle) []file {
	return []file{
		publicFile(PKIDir+"/ca.crt", b.CA.Public),
		secretFile(PKIDir+"/ca.key", b.CA.Key),
		publicFile(PKIDir+"/front-proxy-ca.crt", b.FrontProxyCA.Public),
		secretFile(PKIDir+"/front-proxy-ca.key", b.FrontProxyCA.Key),
		publicFile(PKIDir+"/etcd/ca.crt", b.EtcdCA.Public),
		secretFile(PKIDir+"/etcd/ca.key", b.EtcdCA.Key),
		publicFile(PKIDir+"/sa.pub", b.ServiceAccount.Public),
		secretFile(PKIDir+"/sa.key", b.ServiceAccount.Key),
	}
}

// trustFiles gives each certificate its own file, as update-ca-certificates wants.
func trustFiles(bundle string) ([]file, error) {
	var files []file
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			name := fmt.Sprintf("/usr/local/share/ca-certificates/cleat-%d.crt", len(files)+1)
			files = append(files, publicFile(name, string(pem.EncodeToMemory(block))))
		}
	}
	if bundle != "" && len(files) == 0 {
		return nil, errors.New("bootstrap.extraCA holds no PEM certificate")
	}
	return files, nil
}

// proxy is the environment of apt and containerd. kubeadm must not get it: it would copy the URL, password and
// all, into the control plane's pods.
func (s Server) proxy() map[string]string {
	b := s.Cluster.Bootstrap
	if b.Proxy == "" {
		return nil
	}

	direct := []string{
		"localhost", "127.0.0.1", ".svc", ".cluster.local",
		s.Endpoint.Addr().String(), s.Cluster.Network.PodCIDR, s.Cluster.Network.ServiceCIDR,
	}
	if s.Subnet.IsValid() {
		direct = append(direct, s.Subnet.String())
	}
	direct = append(direct, b.NoProxy...)
	return map[string]string{"http_proxy": b.Proxy, "https_proxy": b.Proxy, "no_proxy": strings.Join(direct, ",")}
}

func (s Server) proxyFiles() []file {
	proxy := s.proxy()
	if proxy == nil {
		return nil
	}
	// Unlike a unit's Environment=, an environment file is not shown to every user, and % means nothing in it.
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	var text strings.Builder
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		fmt.Fprintf(&text, "%s=\"%s\"\n", name, quote.Replace(proxy[name]))
	}
	return []file{
		secretFile(proxyPath, text.String()),
		publicFile("/etc/systemd/system/containerd.service.d/20-cleat.conf", "[Service]\nEnvironmentFile="+proxyPath+"\n"),
	}
}

func extraFiles(given []spec.File) ([]file, error) {
	var files []file
	for _, f := range given {
		if !path.IsAbs(f.Path) || strings.HasSuffix(f.Path, "/") {
			return nil, fmt.Errorf("bootstrap.files: %q is not the absolute path of a file", f.Path)
		}
		mode, err := strconv.ParseUint(cmp.Or(f.Mode, "0644"), 8, 12)
		if err != nil {
			return nil, fault.Errorf("bootstrap.files: the mode of %q is %q", f.Path, f.Mode).
				WithSetting("bootstrap.files").WithFix("write it in octal, like 0644")
		}
		files = append(files, file{path: path.Clean(f.Path), mode: int64(mode), content: f.Content})
	}
	return files, nil
}
