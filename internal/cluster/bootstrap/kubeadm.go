package bootstrap

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	kubelet "k8s.io/kubelet/pkg/apis"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

const (
	kubeadmAPI = "kubeadm.k8s.io/v1beta4"
	apiPort    = 6443
	// unknownProviderID is completed by the agent, since Nova chooses the UUID after it has been given the user-data.
	unknownProviderID = "openstack:///SERVER-UUID"
	controlPlaneTaint = "node-role.kubernetes.io/control-plane:NoSchedule"
)

var tokenPattern = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// kubeadm's own types are in k8s.io/kubernetes, which is not meant to be imported.
type (
	kind struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string `yaml:"kind"`
	}
	patches struct {
		Directory string `yaml:"directory"`
	}
	taint struct {
		Key    string `yaml:"key"`
		Value  string `yaml:"value,omitempty"`
		Effect string `yaml:"effect"`
	}
	registration struct {
		Name      string     `yaml:"name"`
		Socket    string     `yaml:"criSocket"`
		Taints    []taint    `yaml:"taints"`
		Arguments []Argument `yaml:"kubeletExtraArgs"`
	}
	localAPI struct {
		Address string `yaml:"advertiseAddress"`
		Port    int    `yaml:"bindPort"`
	}
	initToken struct {
		TTL string `yaml:"ttl"`
	}
	initConfig struct {
		kind    `yaml:",inline"`
		Tokens  []initToken  `yaml:"bootstrapTokens"`
		Local   localAPI     `yaml:"localAPIEndpoint"`
		Node    registration `yaml:"nodeRegistration"`
		Patches patches      `yaml:"patches"`
	}
	clusterConfig struct {
		kind     `yaml:",inline"`
		Name     string `yaml:"clusterName"`
		Version  string `yaml:"kubernetesVersion"`
		Endpoint string `yaml:"controlPlaneEndpoint"`
		Registry string `yaml:"imageRepository,omitempty"`
		DNS      struct {
			Registry string `yaml:"imageRepository"`
		} `yaml:"dns,omitempty"`
		Etcd struct {
			Local struct {
				Tag       string `yaml:"imageTag,omitempty"`
				Component `yaml:",inline"`
			} `yaml:"local"`
		} `yaml:"etcd,omitempty"`
		Networking struct {
			Pods     string `yaml:"podSubnet"`
			Services string `yaml:"serviceSubnet"`
		} `yaml:"networking"`
		APIServer struct {
			Names     []string `yaml:"certSANs,omitempty"`
			Component `yaml:",inline"`
		} `yaml:"apiServer"`
		ControllerManager Component `yaml:"controllerManager"`
		Scheduler         Component `yaml:"scheduler,omitempty"`
	}
	joinConfig struct {
		kind      `yaml:",inline"`
		Node      registration `yaml:"nodeRegistration"`
		Patches   patches      `yaml:"patches"`
		Discovery struct {
			Token struct {
				Endpoint string   `yaml:"apiServerEndpoint"`
				Token    string   `yaml:"token"`
				Pins     []string `yaml:"caCertHashes"`
			} `yaml:"bootstrapToken"`
		} `yaml:"discovery"`
		ControlPlane struct {
			Local localAPI `yaml:"localAPIEndpoint"`
		} `yaml:"controlPlane,omitempty"`
	}
)

// kubeadmConfig returns the configuration of kubeadm init for the first server, and of kubeadm join for all others.
func (s Server) kubeadmConfig() ([]byte, error) {
	node, err := s.registration()
	if err != nil {
		return nil, err
	}

	local := localAPI{Address: s.Address.String(), Port: apiPort}
	if s.First {
		initial := initConfig{
			kind: kind{APIVersion: kubeadmAPI, Kind: "InitConfiguration"},
			// The phase that publishes cluster-info insists on making a token. This one is random, is shown to nobody
			// and expires at once, whereupon the controller manager deletes it.
			Tokens:  []initToken{{TTL: "1s"}},
			Local:   local,
			Node:    node,
			Patches: patches{Directory: patchDir},
		}
		return marshalYAML(initial, s.clusterConfig())
	}

	pin, err := s.PKI.CA.Pin()
	if err != nil {
		return nil, err
	}
	join := joinConfig{kind: kind{APIVersion: kubeadmAPI, Kind: "JoinConfiguration"}, Node: node}
	join.Patches.Directory = patchDir
	discovery := &join.Discovery.Token
	discovery.Endpoint, discovery.Token, discovery.Pins = s.Endpoint.String(), s.Token, []string{pin}
	if s.controlPlane() {
		join.ControlPlane.Local = local
	}
	return marshalYAML(join)
}

// clusterConfig is kept by the cluster, and servers that join later read it from there.
func (s Server) clusterConfig() clusterConfig {
	c := clusterConfig{
		kind:     kind{APIVersion: kubeadmAPI, Kind: "ClusterConfiguration"},
		Name:     s.Cluster.Name,
		Version:  "v" + s.version(),
		Endpoint: s.Endpoint.String(),
		Registry: s.registry(),
	}
	if c.Registry != "" {
		// Left alone, kubeadm would shorten coredns/coredns to coredns, which a mirror does not have.
		c.DNS.Registry = c.Registry + "/coredns"
	}
	c.Etcd.Local.Tag = EtcdImageTag(s.Cluster.EtcdVersion)
	c.Networking.Pods, c.Networking.Services = s.Cluster.Network.PodCIDR, s.Cluster.Network.ServiceCIDR
	if s.PublicAddress.IsValid() {
		c.APIServer.Names = []string{s.PublicAddress.String()}
	}
	c.APIServer.Names = append(c.APIServer.Names, s.Cluster.API.ExtraNames...)

	components := ComponentsOf(s.Cluster, s.Protection)
	c.APIServer.Component, c.Etcd.Local.Component = components.APIServer, components.Etcd
	c.ControllerManager, c.Scheduler = components.ControllerManager, components.Scheduler
	return c
}

// EtcdImageTag returns the tag of Kubernetes' image of a version of etcd, or "" for no version.
func EtcdImageTag(version string) string {
	if version == "" {
		return ""
	}
	return version + "-0"
}

func (s Server) version() string { return strings.TrimPrefix(s.Cluster.KubernetesVersion, "v") }

func (s Server) registry() string { return strings.TrimRight(s.Cluster.Bootstrap.ImageRegistry, "/") }

func (s Server) registration() (registration, error) {
	node := registration{Name: s.Name, Socket: "unix:///run/containerd/containerd.sock", Arguments: []Argument{
		{Name: "cloud-provider", Value: "external"},
		{Name: "provider-id", Value: unknownProviderID},
		{Name: "node-ip", Value: s.Address.String()},
	}}

	all := map[string]string{spec.GroupLabel: s.Group.Name}
	maps.Copy(all, s.Group.Labels)
	labels, err := kubeletLabels(all)
	if err != nil {
		return node, err
	}
	node.Arguments = append(node.Arguments, Argument{Name: "node-labels", Value: labels})

	taints := s.Group.Taints
	if s.controlPlane() && !slices.Contains(taints, controlPlaneTaint) {
		taints = append([]string{controlPlaneTaint}, taints...)
	}
	for _, text := range taints {
		t, err := parseTaint(text)
		if err != nil {
			return node, err
		}
		node.Taints = append(node.Taints, t)
	}
	return node, nil
}

// kubeletLabels leaves out the labels that are Kubernetes' own, with which a kubelet refuses to start.
func kubeletLabels(labels map[string]string) (string, error) {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if err := checkPair(key, labels[key]); err != nil {
			return "", fmt.Errorf("label %q: %w", key, err)
		}
		domain, _, prefixed := strings.Cut(key, "/")
		inKubernetesDomain := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
		reserved := prefixed && inKubernetesDomain
		if !reserved || kubelet.IsKubeletLabel(key) {
			pairs = append(pairs, key+"="+labels[key])
		}
	}
	return strings.Join(pairs, ","), nil
}

func parseTaint(text string) (taint, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	if !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
		return taint{}, fault.Errorf("taint %q", text).WithFix("end it with :NoSchedule, :PreferNoSchedule or :NoExecute")
	}
	if err := checkPair(key, value); err != nil {
		return taint{}, fmt.Errorf("taint %q: %w", text, err)
	}
	return taint{Key: key, Value: value, Effect: effect}, nil
}

// checkPair validates the key and the value of a label or a taint, which kubeadm puts on the kubelet's command line
// without quotes.
func checkPair(key, value string) error {
	problems := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	return nil
}
