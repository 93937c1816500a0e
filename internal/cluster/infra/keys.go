package infra

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/openstack"
)

// The kinds of resource. The record holds each resource under a key, which is a kind alone, like "network", or a kind
// and a qualifier, like "server/dev-nodes-1". Clusters that exist are found by the keys and names in this file, so
// none of them may change.
const (
	kindNetwork         = "network"
	kindSubnet          = "subnet"
	kindRouter          = "router"
	kindRouterInterface = "router-interface"
	kindSecurityGroup   = "security-group"
	kindServerGroup     = "server-group" // "server-group/GROUP/POLICY"
	kindKeypair         = "keypair"      // "keypair/USER/HASH"
	kindPort            = "port"         // "port/MACHINE"
	kindLoadBalancer    = "load-balancer"
	kindFloatingIP      = "floating-ip"
	kindServer          = "server"                 // "server/MACHINE"
	kindRootVolume      = "root-volume"            // "root-volume/MACHINE"
	kindCredential      = "application-credential" //nolint:gosec // not a secret; "application-credential/USER"

	// kindVolume is a volume of the cluster's CSI driver. It is stored only in Deletion.Pending.
	kindVolume = "volume"
)

// The keys of the security groups.
const (
	controlPlaneGroup = kindSecurityGroup + "/control-plane"
	nodeGroup         = kindSecurityGroup + "/nodes"
	// loadBalancerGroup is for the VIP port of a Neutron LBaaS load balancer. Octavia has a group of its own.
	loadBalancerGroup = kindSecurityGroup + "/api"
)

// The items of a server's metadata.
const (
	metadataClusterID = "cleat.v1.cluster"
	metadataGroup     = "cleat.v1.group"
)

func keyOf(kind string, qualifiers ...string) string {
	return strings.Join(append([]string{kind}, qualifiers...), "/")
}

func splitKey(key string) (kind, qualifier string) {
	kind, qualifier, _ = strings.Cut(key, "/")
	return kind, qualifier
}

func kindOf(key string) string {
	kind, _ := splitKey(key)
	return kind
}

// machineOf returns the name of the machine in the key of a server, a port or a root volume.
func machineOf(key string) string {
	_, machine := splitKey(key)
	return machine
}

// userOf returns the ID of the user in the key of a keypair or an application credential, and "" for any other key.
func userOf(key string) string {
	kind, qualifier := splitKey(key)
	if kind != kindKeypair && kind != kindCredential {
		return ""
	}
	user, _, _ := strings.Cut(qualifier, "/")
	return user
}

// belongsToOtherUser reports whether a key is that of a keypair or an application credential which this login can
// neither list nor delete.
func (p *Provisioner) belongsToOtherUser(key string) bool {
	user := userOf(key)
	return user != "" && user != p.cloud.Login().UserID
}

// securityGroupOf returns the key of the security group for the servers of a role.
func securityGroupOf(role spec.Role) string {
	if role == spec.ControlPlane {
		return controlPlaneGroup
	}
	return nodeGroup
}

// displayKind returns the kind in a key as people read it, like "floating IP".
func displayKind(key string) string {
	kind := kindOf(key)
	if kind == kindFloatingIP {
		return "floating IP"
	}
	return strings.ReplaceAll(kind, "-", " ")
}

// nameOf returns the name in the cloud of the resource with a key. For a floating IP, that is its description.
func (p *Provisioner) nameOf(key string) string {
	switch kind, qualifier := splitKey(key); kind {
	case kindServer, kindRootVolume:
		return qualifier
	case kindPort:
		return qualifier + "-" + p.clusterID
	case kindSecurityGroup, kindServerGroup:
		return p.mark + "-" + strings.ReplaceAll(qualifier, "/", "-")
	case kindKeypair:
		_, hash, _ := strings.Cut(qualifier, "/")
		return strings.ReplaceAll(p.mark, ".", "-") + "-" + hash // An older Nova refuses dots.
	case kindLoadBalancer, kindFloatingIP:
		return p.mark + "-api"
	default:
		return p.mark
	}
}

// machineInPortName returns the machine that a port is named for, if the name ends with the cluster's ID.
func (p *Provisioner) machineInPortName(port openstack.Port) (machine string, ok bool) {
	return strings.CutSuffix(port.Name, "-"+p.clusterID)
}

// shortName returns the first label of a cluster's name, with which the names of its servers begin.
// It has only letters, digits and hyphens, so it needs no quoting in a regular expression.
func shortName(clusterName string) string {
	short, _, _ := strings.Cut(clusterName, ".")
	return short
}

// shortHashLength is the number of hex digits that shortHash returns.
const shortHashLength = 12

func shortHash(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:shortHashLength/2])
}

// collection returns where the cloud keeps the resources of a kind.
func (p *Provisioner) collection(kind string, layout state.Layout) openstack.Collection {
	return map[string]openstack.Collection{
		kindNetwork:         openstack.AllNetworks(),
		kindSubnet:          openstack.AllSubnets(),
		kindRouter:          openstack.AllRouters(),
		kindRouterInterface: openstack.AllPorts(),
		kindSecurityGroup:   openstack.AllSecurityGroups(),
		kindServerGroup:     openstack.AllServerGroups(),
		kindKeypair:         openstack.AllKeypairs(),
		kindPort:            openstack.AllPorts(),
		kindLoadBalancer:    p.lbaas(layout).AllLoadBalancers(),
		kindFloatingIP:      openstack.AllFloatingIPs(),
		kindServer:          openstack.AllServers(),
		kindRootVolume:      openstack.AllVolumes(),
		kindCredential:      p.cloud.AllAppCredentials(),
	}[kind]
}

// isMachinePort reports whether the record holds a port as that of one of the cluster's machines.
func isMachinePort(record *state.Record, portID string) bool {
	for key, entry := range record.Resources {
		if kindOf(key) == kindPort && entry.ID == portID {
			return true
		}
	}
	return false
}

// machinePortID returns the ID of a machine's port, or "".
func machinePortID(record *state.Record, machine string) string {
	return record.Resources[keyOf(kindPort, machine)].ID
}

// ServerID returns the ID of a machine's server, or "".
func ServerID(record *state.Record, machine string) string {
	return record.Resources[keyOf(kindServer, machine)].ID
}
