// Package bootstrap renders the user-data that turns a stock Debian or Ubuntu cloud image into a Kubernetes node.
//
// Any pod can read its server's user-data for as long as the server lives. So the only readable parts are a
// program and its systemd unit, which are the same everywhere; all else is sealed under a key that the provisioner
// withdraws once the node has joined. Rendering is pure: the same Server gives the same bytes.
package bootstrap

import (
	"bytes"
	"compress/gzip"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/spec"
)

const (
	// KeyItem is the server metadata item that must hold Server.Key when the server first boots.
	KeyItem = "cleat.v1.key"
	// MaxSize is the most user-data that Nova takes: 65,535 characters after base64.
	MaxSize = 49149
	// KubeadmConfigPath is where a server keeps kubeadm's configuration until it has joined.
	KubeadmConfigPath = "/var/lib/cleat/secret/kubeadm.yaml"
	// PKIDir is the folder of a control plane server's certificate authorities.
	PKIDir = "/etc/kubernetes/pki"

	// agent.py and its unit know these paths too.
	agentPath    = "/usr/local/sbin/cleat-bootstrap"
	unitName     = "cleat-bootstrap.service"
	sealedPath   = "/var/lib/cleat/sealed"
	settingsPath = "/var/lib/cleat/secret/settings.json"
	receiverPath = "/var/lib/cleat/secret/receive_backup.py"
)

var (
	//go:embed agent.py
	agent []byte
	//go:embed cleat-bootstrap.service
	unit string
)

// Server is everything that one server's user-data is made from.
type Server struct {
	// Cluster has its defaults filled in.
	Cluster *spec.Cluster
	Group   spec.Group
	// Name is the Node's name, which the host name need not be.
	Name    string
	Address netip.Addr
	// CPUs and MemoryMB are the flavor's, and decide how much the kubelet reserves.
	CPUs, MemoryMB int
	// Subnet is reached without the proxy.
	Subnet netip.Prefix
	// Endpoint is where nodes reach the API.
	Endpoint netip.AddrPort
	// PublicAddress, if valid, is a further address in the API's certificate.
	PublicAddress netip.Addr
	// First makes the server run kubeadm init. Every other server joins.
	First bool
	// Restore, if set, makes the first server wait for a backup, and start etcd with that.
	Restore *Restore
	PKI     *pki.Bundle
	// EncryptionKey is the 32 bytes with which the API servers encrypt Secrets. No worker gets it.
	EncryptionKey []byte
	Protection    Protection
	// Token is this server's own bootstrap token. The server waits until the cluster knows it. Unused if First.
	Token string
	// Key is 64 hex digits, and reaches the server as the metadata item KeyItem.
	Key string
}

// Restore is what a server must know to receive a backup.
type Restore struct {
	// VolumeID is that of the Cinder volume with the backups, if they are on one.
	VolumeID string `json:"volumeID,omitempty"`
}

// Format keeps the token and the key out of logs and errors.
func (s Server) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "server ", s.Name) }

func (s Server) controlPlane() bool { return s.Group.Role == spec.ControlPlane }

func (s Server) check() error {
	switch {
	case s.Cluster == nil || s.PKI == nil:
		return errors.New("the cluster's spec and keys are needed")
	case len(validation.IsDNS1123Label(s.Name)) > 0:
		return errors.New("the name is not a DNS label")
	case !s.Address.IsValid() || !s.Endpoint.IsValid():
		return errors.New("the server's address and the API's are needed")
	case s.controlPlane() && len(s.EncryptionKey) != keySize:
		return errors.New("the key that encrypts Secrets is needed")
	case s.First && !s.controlPlane():
		return fmt.Errorf("the first server must have the role %s", spec.ControlPlane)
	case !s.First && !tokenPattern.MatchString(s.Token):
		return errors.New("the bootstrap token is not 6 and 16 lower-case letters or digits with a dot between")
	}
	return nil
}

type cloudConfig struct {
	Boot  [][]string  `yaml:"bootcmd,flow"`
	Files []cloudFile `yaml:"write_files"`
	Run   [][]string  `yaml:"runcmd,flow"`
}

type cloudFile struct {
	Path     string `yaml:"path"`
	Mode     string `yaml:"permissions"`
	Encoding string `yaml:"encoding,omitempty"`
	Content  string `yaml:"content"`
}

// Render returns a server's user-data, a gzipped cloud-config. The caller compares its size with MaxSize.
func Render(s Server) ([]byte, error) {
	userData, err := render(s)
	if err != nil {
		return nil, fmt.Errorf("render the user-data of server %q: %w", s.Name, err)
	}
	return userData, nil
}

func render(s Server) ([]byte, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	files, err := s.files()
	if err != nil {
		return nil, err
	}
	sealed, err := seal(files, s.Key)
	if err != nil {
		return nil, err
	}

	encode := base64.StdEncoding.EncodeToString
	document, err := marshalYAML(cloudConfig{
		// At each boot cloud-init copies the server's metadata, key included, to a file that every user may read.
		Boot: [][]string{{"chmod", "-f", "600", "/run/cloud-init/instance-data.json"}},
		Files: []cloudFile{
			{Path: agentPath, Mode: "0700", Encoding: "gz+b64", Content: encode(compress(agent))},
			{Path: "/etc/systemd/system/" + unitName, Mode: "0644", Content: unit},
			{Path: sealedPath, Mode: "0600", Encoding: "b64", Content: encode(sealed)},
		},
		Run: [][]string{{"systemctl", "enable", "--now", "--no-block", unitName}},
	})
	// cloud-init takes a gzipped document as it is, and that wins back what base64 has added to the files.
	return compress(append([]byte("#cloud-config\n"), document...)), err
}

// Document returns the text of a server's user-data.
func Document(userData []byte) ([]byte, error) {
	text, err := gzip.NewReader(bytes.NewReader(userData))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(text)
}

// Open returns the sealed files of a server's user-data, by path.
func Open(userData []byte, key string) (map[string]string, error) {
	var config cloudConfig
	document, err := Document(userData)
	if err == nil {
		err = yaml.Unmarshal(document, &config)
	}
	if err != nil {
		return nil, fmt.Errorf("read the user-data: %w", err)
	}
	i := slices.IndexFunc(config.Files, func(f cloudFile) bool { return f.Path == sealedPath })
	if i < 0 {
		return nil, errors.New("the user-data has no sealed part")
	}
	sealed, err := base64.StdEncoding.DecodeString(config.Files[i].Content)
	if err != nil {
		return nil, fmt.Errorf("read the user-data's sealed part: %w", err)
	}
	return unseal(sealed, key)
}

func marshalYAML(documents ...any) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	err := encoder.Close()
	return out.Bytes(), err
}
