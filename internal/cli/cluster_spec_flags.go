package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"cleat/internal/cluster/spec"
	"cleat/internal/fault"
)

// specFlags are the parts of a spec that have a flag.
type specFlags struct {
	spec.Cluster
	controlPlane, nodes spec.Group
	exposure, keyFile   string
	subnets             []string
}

func addSpecFlags(flags *pflag.FlagSet) *specFlags {
	f := &specFlags{
		controlPlane: spec.Group{Name: "control-plane", Role: spec.ControlPlane},
		nodes:        spec.Group{Name: "nodes", Role: spec.Worker},
	}

	flags.StringVar(&f.Image, "image", "", "The `name` or ID of an Ubuntu or Debian cloud image. Required.")
	flags.StringVar(&f.CleatImage, "cleat-image", "",
		"cleat's container `image`, with the filesystem tools, for the controller and the volume driver. Required.")
	flags.StringVar(&f.KubernetesVersion, "kubernetes-version", spec.DefaultKubernetesVersion, "The `version` to install.")
	flags.StringSliceVar(&f.Zones, "zones", nil, "Nova's `zones` to spread the servers over. Without it, Nova chooses.")
	flags.StringSliceVar(&f.controlPlane.Zones, "control-plane-zones", nil,
		"The control plane's `zones`, if they differ. Their number is then its default count.")
	addGroupFlags(flags, &f.controlPlane, "control plane server", 1)
	addGroupFlags(flags, &f.nodes, "worker", 2)

	flags.StringVar(&f.Network.CIDR, "network-cidr", "", "The `range` of the new subnet (default 10.16.0.0/20).")
	flags.StringSliceVar(&f.Network.DNSServers, "os-dns-servers", nil, "The `addresses` of the new subnet's resolvers.")
	flags.StringVar(&f.Network.External, "os-ext-net", "", "The external `network`. It is found if there is only one.")
	flags.StringVar(&f.Network.ExternalSubnet, "os-ext-subnet", "", "The external `subnet` of the router's gateway.")
	flags.StringVar(&f.Network.Network, "os-network", "", "An existing `network` to use.")
	flags.StringSliceVar(&f.subnets, "subnets", nil, "One existing `subnet` to use.")
	flags.StringVar(&f.Network.Router, "os-router", "", "An existing `router` to use.")

	flags.StringVar(&f.exposure, "api-loadbalancer-type", "",
		"The `kind` of the API's load balancer: public, internal or none (default: public, if the cloud has the service).")
	flags.StringVar(&f.API.Provider, "os-octavia-provider", "", "The `provider` of load balancers (default: the cloud's).")
	flags.StringVar(&f.API.FloatingSubnet, "os-lb-floating-subnet", "", "The external `subnet` of the API's floating IP.")
	flags.StringSliceVar(&f.API.Access, "admin-access", nil, "The `ranges` that may reach the API (default 0.0.0.0/0).")

	flags.StringVar(&f.keyFile, "ssh-public-key", "",
		"A `file` with a public key for the servers. Without it and --ssh-access, SSH is closed.")
	flags.StringSliceVar(&f.SSH.Access, "ssh-access", nil,
		"The `ranges` that may reach SSH (default: as --admin-access, if there is a key).")
	flags.BoolVar(&f.Storage.IgnoreVolumeZone, "os-kubelet-ignore-az", false,
		"Cinder's zones are named differently from Nova's.")
	flags.StringVar((*string)(&f.Networking), "networking", "",
		"The pod `network`: flannel, or none to install another yourself (default flannel).")
	addKopsOnlyValues(flags)
	return f
}

// addGroupFlags adds the flags of one group, whose names start with its role. noun is what their help calls a server.
func addGroupFlags(flags *pflag.FlagSet, g *spec.Group, noun string, defaultCount int) {
	prefix := string(g.Role) + "-"
	flags.IntVar(&g.Count, prefix+"count", defaultCount, "The `number` of "+noun+"s.")
	flags.StringVar(&g.Flavor, prefix+"size", "", "The `flavor` of each "+noun+". Required.")
	flags.StringVar(&g.Image, prefix+"image", "", "The `image` of each "+noun+", if it is not --image.")
	flags.IntVar(&g.RootVolume.SizeGB, prefix+"volume-size", 0, "Boot each "+noun+" from a volume of this many `GB`.")
	flags.StringSliceVar(&g.SecurityGroups, prefix+"security-groups", nil,
		"Existing security `groups` to add to each "+noun+".")
}

// spec returns the checked spec, and its text.
func (f *specFlags) spec(name string, flags *pflag.FlagSet) (*spec.Cluster, []byte, error) {
	if err := f.checkLists(flags); err != nil {
		return nil, nil, err
	}
	c := f.assemble(name, flags)
	if f.keyFile != "" {
		key, err := readPublicKey(f.keyFile)
		if err != nil {
			return nil, nil, err
		}
		c.SSH.PublicKey = key
	}

	text, err := c.YAML()
	if err != nil {
		return nil, nil, err
	}
	if _, err := spec.Parse(text); err != nil {
		return nil, nil, usageError{err}
	}
	return c, text, nil
}

// checkLists refuses the lists that a spec cannot express.
func (f *specFlags) checkLists(flags *pflag.FlagSet) error {
	for _, flag := range []string{"admin-access", "ssh-access"} {
		ranges, _ := flags.GetStringSlice(flag)
		if flags.Changed(flag) && len(ranges) == 0 {
			return usagef("--%s is empty, which would give the default", flag).withFix("list a range, or leave the flag out")
		}
	}
	if len(f.subnets) > 1 {
		return usagef("--subnets has %d, but a cluster uses one subnet for all zones", len(f.subnets)).withFix("name one")
	}
	return nil
}

// assemble puts the values of the flags together, but for the SSH key.
func (f *specFlags) assemble(name string, flags *pflag.FlagSet) *spec.Cluster {
	c := f.Cluster
	c.APIVersion, c.Kind, c.Name = spec.APIVersion, spec.Kind, name
	c.KubernetesVersion = strings.TrimPrefix(c.KubernetesVersion, "v")
	c.API.LoadBalancer = spec.Exposure(f.exposure)
	if f.exposure == "" && flags.Changed("api-loadbalancer-type") {
		c.API.LoadBalancer = spec.None // as in kops
	}
	if len(f.subnets) > 0 {
		c.Network.Subnet = f.subnets[0]
	}

	if zones := len(f.controlPlane.Zones); zones > 0 && !flags.Changed("control-plane-count") {
		f.controlPlane.Count = zones
	}
	for _, list := range [][]string{c.Zones, c.Network.DNSServers, c.API.Access, c.SSH.Access, f.controlPlane.Zones} {
		for i := range list {
			list[i] = strings.TrimSpace(list[i])
		}
	}
	c.Groups = []spec.Group{f.controlPlane, f.nodes}
	return &c
}

func readPublicKey(path string) (string, error) {
	content, err := readInput(path)
	if err != nil {
		return "", fmt.Errorf("read --ssh-public-key: %w", err)
	}
	key := strings.TrimSpace(string(content))
	if key == "" {
		return "", fault.Errorf("--ssh-public-key %s is empty", path).WithFix("name a file like id_ed25519.pub")
	}
	return key, nil
}
