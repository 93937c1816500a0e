// Package spec is the description of a cluster that people write and keep: its YAML form, its defaults, and the
// checks that need no cloud.
package spec

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
)

const (
	// APIVersion is the version of the format.
	APIVersion = "cleat/v1"
	// Kind is the only kind of document.
	Kind = "Cluster"
)

// Cluster is a whole spec.
type Cluster struct {
	APIVersion        string `yaml:"apiVersion" json:"apiVersion"`
	Kind              string `yaml:"kind" json:"kind"`
	Name              string `yaml:"name" json:"name"`
	KubernetesVersion string `yaml:"kubernetesVersion" json:"kubernetesVersion"`
	// EtcdVersion, if set, replaces the patch release of etcd that kubeadm would choose.
	EtcdVersion string `yaml:"etcdVersion,omitempty" json:"etcdVersion,omitempty"`
	// CleatImage is the container image of cleat's controller and CSI driver.
	CleatImage string `yaml:"cleatImage" json:"cleatImage"`
	// Image and Zones serve the groups that name none.
	Image     string    `yaml:"image,omitempty" json:"image,omitempty"`
	Zones     []string  `yaml:"zones,omitempty,flow" json:"zones,omitempty"`
	Network   Network   `yaml:"network,omitempty" json:"network,omitzero"`
	API       API       `yaml:"api,omitempty" json:"api,omitzero"`
	SSH       SSH       `yaml:"ssh,omitempty" json:"ssh,omitzero"`
	Storage   Storage   `yaml:"storage,omitempty" json:"storage,omitzero"`
	Bootstrap Bootstrap `yaml:"bootstrap,omitempty" json:"bootstrap,omitzero"`
	Backup    Backup    `yaml:"backup,omitempty" json:"backup,omitzero"`
	// Networking is the pod network that cleat installs.
	Networking Networking `yaml:"networking,omitempty" json:"networking,omitempty"`
	Addons     Addons     `yaml:"addons,omitempty" json:"addons,omitzero"`

	// FeatureGates go to the API server, the controller manager, the scheduler and every kubelet.
	FeatureGates      map[string]bool `yaml:"featureGates,omitempty" json:"featureGates,omitempty"`
	APIServer         APIServer       `yaml:"apiServer,omitempty" json:"apiServer,omitzero"`
	ControllerManager Component       `yaml:"controllerManager,omitempty" json:"controllerManager,omitzero"`
	Scheduler         Component       `yaml:"scheduler,omitempty" json:"scheduler,omitzero"`
	Etcd              Etcd            `yaml:"etcd,omitempty" json:"etcd,omitzero"`
	KubeadmPatches    []Patch         `yaml:"kubeadmPatches,omitempty" json:"kubeadmPatches,omitempty"`

	Groups []Group `yaml:"groups" json:"groups"`
}

// Network says where the servers are plugged in. Cloud resources are given by name or ID.
type Network struct {
	External       string `yaml:"external,omitempty" json:"external,omitempty"`
	ExternalSubnet string `yaml:"externalSubnet,omitempty" json:"externalSubnet,omitempty"`
	// Network, Subnet and Router are existing ones, which are used and never deleted.
	Network string `yaml:"network,omitempty" json:"network,omitempty"`
	Subnet  string `yaml:"subnet,omitempty" json:"subnet,omitempty"`
	Router  string `yaml:"router,omitempty" json:"router,omitempty"`
	// CIDR and DNSServers describe the subnet that cleat creates.
	CIDR        string   `yaml:"cidr,omitempty" json:"cidr,omitempty"`
	DNSServers  []string `yaml:"dnsServers,omitempty,flow" json:"dnsServers,omitempty"`
	PodCIDR     string   `yaml:"podCIDR,omitempty" json:"podCIDR,omitempty"`
	ServiceCIDR string   `yaml:"serviceCIDR,omitempty" json:"serviceCIDR,omitempty"`
}

// Exposure is what stands in front of the API servers.
type Exposure string

// The values of api.loadBalancer.
const (
	Auto     Exposure = "auto"     // Public if the cloud has a load balancer service, or else None
	Public   Exposure = "public"   // a load balancer with a floating IP
	Internal Exposure = "internal" // a load balancer without one
	None     Exposure = "none"     // the one control plane server, with a floating IP if its subnet can have one
)

// API says how the Kubernetes API is reached.
type API struct {
	LoadBalancer Exposure `yaml:"loadBalancer,omitempty" json:"loadBalancer,omitempty"`
	Provider     string   `yaml:"provider,omitempty" json:"provider,omitempty"`
	// FloatingIP is an address that the project has already. It is never released.
	FloatingIP     string   `yaml:"floatingIP,omitempty" json:"floatingIP,omitempty"`
	FloatingSubnet string   `yaml:"floatingSubnet,omitempty" json:"floatingSubnet,omitempty"`
	Access         []string `yaml:"access,omitempty,flow" json:"access,omitempty"`
	// ExtraNames are further names and addresses for the serving certificate.
	ExtraNames []string `yaml:"extraNames,omitempty,flow" json:"extraNames,omitempty"`
}

// SSH is for people; cleat never logs in.
type SSH struct {
	PublicKey string   `yaml:"publicKey,omitempty" json:"publicKey,omitempty"`
	Access    []string `yaml:"access,omitempty,flow" json:"access,omitzero"` // an empty list closes the port
}

// Storage sets up the CSI driver and the default StorageClass.
type Storage struct {
	VolumeType       string `yaml:"volumeType,omitempty" json:"volumeType,omitempty"`
	IgnoreVolumeZone bool   `yaml:"ignoreVolumeZone,omitempty" json:"ignoreVolumeZone,omitempty"`
}

// Bootstrap adapts a server's first boot to a closed network.
type Bootstrap struct {
	// PackageRepository replaces Kubernetes' own apt repository. "{minor}" in it stands for a version like 1.34.
	PackageRepository string `yaml:"packageRepository,omitempty" json:"packageRepository,omitempty"`
	// PackageKey is that repository's signing key, ASCII-armoured. Without it, Release.key is fetched from there.
	PackageKey string `yaml:"packageKey,omitempty" json:"packageKey,omitempty"`
	// ImageRegistry replaces the registry of every image but CleatImage.
	ImageRegistry string `yaml:"imageRegistry,omitempty" json:"imageRegistry,omitempty"`
	// Proxy is a URL, for HTTP and HTTPS alike.
	Proxy   string   `yaml:"proxy,omitempty" json:"proxy,omitempty"`
	NoProxy []string `yaml:"noProxy,omitempty,flow" json:"noProxy,omitempty"`
	// ExtraCA holds PEM certificates for the servers' trust store.
	ExtraCA string `yaml:"extraCA,omitempty" json:"extraCA,omitempty"`
	Files   []File `yaml:"files,omitempty" json:"files,omitempty"`
}

// File is written to every server before anything is installed.
type File struct {
	Path string `yaml:"path" json:"path"`
	// Mode is octal; 0644 by default.
	Mode    string `yaml:"mode,omitempty" json:"mode,omitempty"`
	Content string `yaml:"content" json:"content"`
}

// Role is what a group's servers do.
type Role string

// The roles.
const (
	ControlPlane Role = "control-plane"
	Worker       Role = "node"
)

// NoServerGroup is the placement of a group that has no Nova server group.
const NoServerGroup = "none"

// GroupLabel is the label that holds the name of a Node's group.
const GroupLabel = "cleat.v1/group"

// Group is a number of like servers.
type Group struct {
	Name   string   `yaml:"name" json:"name"`
	Role   Role     `yaml:"role" json:"role"`
	Count  int      `yaml:"count" json:"count"`
	Flavor string   `yaml:"flavor" json:"flavor"`
	Image  string   `yaml:"image,omitempty" json:"image,omitempty"`
	Zones  []string `yaml:"zones,omitempty,flow" json:"zones,omitempty"`
	// RootVolume, if set, makes the servers boot from a volume.
	RootVolume RootVolume `yaml:"rootVolume,omitempty" json:"rootVolume,omitzero"`
	// Placement is the policy of the group's Nova server group, or NoServerGroup.
	Placement string `yaml:"placement,omitempty" json:"placement,omitempty"`
	// SecurityGroups are existing ones, in addition to the cluster's own.
	SecurityGroups []string          `yaml:"securityGroups,omitempty,flow" json:"securityGroups,omitempty"`
	Labels         map[string]string `yaml:"labels,omitempty" json:"labels,omitempty"`
	// Taints are written key=value:Effect.
	Taints []string `yaml:"taints,omitempty" json:"taints,omitempty"`
	// MaxSurge is how many workers a rolling update replaces at a time; 1 by default.
	MaxSurge *int `yaml:"maxSurge,omitempty" json:"maxSurge,omitempty"`
	// Networks are existing ones, on each of which a server gets a further port.
	Networks []string `yaml:"networks,omitempty,flow" json:"networks,omitempty"`

	// Kubelet holds fields of a KubeletConfiguration.
	Kubelet Document `yaml:"kubelet,omitempty" json:"kubelet,omitempty"`
	// Files are written after those of Bootstrap. Packages are installed after that, and then the Commands run.
	Files    []File   `yaml:"files,omitempty" json:"files,omitempty"`
	Packages []string `yaml:"packages,omitempty,flow" json:"packages,omitempty"`
	Commands []string `yaml:"commands,omitempty" json:"commands,omitempty"`
}

// NodeTaints returns the taints of a group that Parse has accepted.
func (g Group) NodeTaints() (taints []corev1.Taint) {
	for _, text := range g.Taints {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return taints
}

// Surge returns how many of the group's servers a rolling update replaces at a time.
func (g Group) Surge() int {
	if g.MaxSurge == nil {
		return 1
	}
	return *g.MaxSurge
}

// RootVolume is deleted with its server.
type RootVolume struct {
	SizeGB int    `yaml:"sizeGB,omitempty" json:"sizeGB,omitempty"`
	Type   string `yaml:"type,omitempty" json:"type,omitempty"`
}

// Group returns the group of that name.
func (c *Cluster) Group(name string) (Group, bool) {
	return c.firstGroup(func(g Group) bool { return g.Name == name })
}

// ControlPlane returns the one group with that role.
func (c *Cluster) ControlPlane() Group {
	group, _ := c.firstGroup(func(g Group) bool { return g.Role == ControlPlane })
	return group
}

func (c *Cluster) firstGroup(match func(Group) bool) (Group, bool) {
	if i := slices.IndexFunc(c.Groups, match); i >= 0 {
		return c.Groups[i], true
	}
	return Group{}, false
}

// ShortName is the first label of the name, which starts the name of every server.
func (c *Cluster) ShortName() string {
	short, _, _ := strings.Cut(c.Name, ".")
	return short
}

// WithoutComment returns the public key without the comment at its end, which means nothing to a server.
func (s SSH) WithoutComment() string {
	text := strings.TrimSpace(s.PublicKey)
	_, comment, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	return strings.TrimSpace(strings.TrimSuffix(text, comment))
}

// Prefixes parses ranges that Parse has accepted.
func Prefixes(ranges []string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(ranges))
	for i, text := range ranges {
		prefixes[i], _ = netip.ParsePrefix(text)
	}
	return prefixes
}
