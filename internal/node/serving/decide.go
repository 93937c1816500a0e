package serving

import (
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/node"
	"cleat/internal/openstack"
)

// Facts are what a Claim is held against.
type Facts struct {
	// NodeName is the requester's Node.
	NodeName string
	// Server is the one that this Node says it is, as Nova shows it, and Interfaces are its ports.
	Server     openstack.Server
	Interfaces inventory.Interfaces
	// Nodes are all those of the cluster.
	Nodes []*corev1.Node
	// APICertificate is that of any one API server. It has the names and addresses at which clients reach the API,
	// such as a load balancer's, and those of that one server.
	APICertificate *x509.Certificate
	// APIServers are the addresses in the EndpointSlices of default/kubernetes.
	APIServers []netip.Addr
}

// Decide returns nil if the facts prove a Claim, and otherwise the cause and the fix.
func Decide(claim Claim, facts Facts) error {
	if err := facts.checkServer(); err != nil {
		return err
	}
	for _, name := range claim.Names {
		if err := facts.checkName(name); err != nil {
			return err
		}
	}
	for _, address := range claim.Addresses {
		if err := facts.checkAddress(address); err != nil {
			return err
		}
	}
	return nil
}

// checkServer ties the Node to the server by its name, which is the one thing about it that a kubelet cannot choose.
func (f Facts) checkServer() error {
	names := f.serverNames()
	if !slices.Contains(names, f.NodeName) {
		return fault.Errorf("the Node's server %s is named %q, so nothing proves that it is this Node's",
			f.Server.ID, f.Server.Name).
			WithFix("correct the kubelet's --provider-id; or, if the server is the right one, "+
				"run openstack server set --property hostname=%s %s", f.NodeName, f.Server.ID)
	}
	if f.NodeName == strings.ToLower(f.Server.Name) {
		return nil
	}

	// Several names fit one server, such as "web" and "web.novalocal".
	for _, other := range f.Nodes {
		id, err := node.ParseProviderID(other.Spec.ProviderID)
		hasSameServer := err == nil && id.ServerID == f.Server.ID
		if hasSameServer && other.Name != f.NodeName && slices.Contains(names, other.Name) {
			return fault.Errorf("the server %s is also that of Node %s", f.Server.ID, other.Name).
				WithFix("delete the Node that is wrong, and correct its kubelet's --provider-id")
		}
	}
	return nil
}

func (f Facts) checkName(name string) error {
	// An API server's certificate has the name of its own Node.
	isOwnName := name == f.NodeName && f.runsAPIServer()
	isInAPICertificate := slices.ContainsFunc(f.APICertificate.DNSNames, func(listed string) bool {
		return strings.EqualFold(listed, name)
	})
	isOtherNode := func(other *corev1.Node) bool { return other.Name == name && name != f.NodeName }
	const rename = `give the server another name, or correct its property "hostname"`

	switch {
	case couldNameAPIService(name), isInAPICertificate && !isOwnName:
		return fault.Errorf("the name %q would let it pose as the Kubernetes API", name).WithFix(rename)
	case !slices.Contains(f.serverNames(), name):
		return fault.Errorf("the name %q is not one that Nova gives the server %s (%s)", name, f.Server.Name, f.Server.ID).
			WithFix("set the kubelet's --hostname-override to the Node's name, or the server's property "+
				"\"hostname\" to %s", name)
	case slices.ContainsFunc(f.Nodes, isOtherNode):
		return fault.Errorf("the name %q is that of another Node", name).WithFix(rename)
	}
	return nil
}

// couldNameAPIService reports whether a name fits the Service default/kubernetes, in any cluster domain.
func couldNameAPIService(name string) bool {
	isWildcard := strings.Contains(name, "*")
	return isWildcard || name == "kubernetes" || strings.HasPrefix(name+".", "kubernetes.default.")
}

func (f Facts) checkAddress(address netip.Addr) error {
	isAttached := slices.Contains(f.attachedAddresses(), address)
	// An API server's certificate has the addresses of its own server. A load balancer's is attached to none.
	isOwnAddress := isAttached && f.runsAPIServer()
	isInAPICertificate := slices.ContainsFunc(f.APICertificate.IPAddresses, net.IP(address.AsSlice()).Equal)

	switch {
	case isInAPICertificate && !isOwnAddress:
		return fault.Errorf("the address %s would let it pose as the Kubernetes API", address).
			WithFix("take the address from the Node, or from the API servers' certificates")
	case !isAttached && !slices.Contains(f.declaredAddresses(), address):
		return fault.Errorf("the address %s is not one that Nova shows for the server %s (%s)",
			address, f.Server.Name, f.Server.ID).
			WithFix("correct the kubelet's --node-ip, or attach the address to the server")
	}
	return nil
}

func (f Facts) runsAPIServer() bool {
	return slices.ContainsFunc(f.attachedAddresses(), func(address netip.Addr) bool {
		return slices.Contains(f.APIServers, address)
	})
}

// serverNames includes the property "hostname", which the node controller makes the Node's Hostname.
func (f Facts) serverNames() []string {
	names := node.HostNames(f.Server.Name)
	if property := f.Server.Metadata["hostname"]; property != "" {
		names = append(names, strings.ToLower(property))
	}
	return names
}

// attachedAddresses are the server's fixed and floating IPs. Nova leaves out those of a trunk's subports, and is late
// with a new one, so the node controller takes them from the server's ports too.
func (f Facts) attachedAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, entries := range f.Server.Addresses {
		for _, entry := range entries {
			addresses = append(addresses, entry.Address)
		}
	}

	ports := slices.Clone(f.Interfaces.Ports)
	for _, subports := range f.Interfaces.Subports {
		ports = append(ports, subports...)
	}
	for _, port := range ports {
		for _, fixed := range port.FixedIPs {
			addresses = append(addresses, fixed.Address)
		}
	}
	return addresses
}

// declaredAddresses are those that the server's owner has written into Nova. A kubelet asks for a Hostname that is an
// IP address as an address.
func (f Facts) declaredAddresses() []netip.Addr {
	addresses := []netip.Addr{f.Server.AccessIPv4, f.Server.AccessIPv6}
	if address, err := netip.ParseAddr(f.Server.Metadata["hostname"]); err == nil {
		addresses = append(addresses, address)
	}
	return addresses
}
