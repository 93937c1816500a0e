package owner

import (
	"regexp"
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// This file recognises what cloud-provider-openstack, its octavia-ingress-controller and Kubernetes' in-tree provider
// have made. They leave no claim, so only names, tags and members tell whose a load balancer is.

var (
	// programName matches the names that the in-tree provider and octavia-ingress-controller give load balancers.
	programName = regexp.MustCompile(`^(a[0-9a-f]{31}$|kube_ingress_)`)
	// controllersListener matches the names that any of the controllers gives listeners, cleat included.
	controllersListener = regexp.MustCompile(`^listener_(\d+_)?(kube_service_|cleat_v1_|a[0-9a-f]{31})`)
	// ingressPoolName matches the names that octavia-ingress-controller gives pools.
	ingressPoolName = regexp.MustCompile(`^[0-9a-f]{64}$`)
	// ingressAddress matches the description that octavia-ingress-controller gives floating IPs.
	ingressAddress = regexp.MustCompile(`^Floating IP for Kubernetes ingress (\S+) in namespace (\S+) from cluster (.*)$`)
)

// inTreeName is the name that the in-tree provider gave a load balancer. It holds the owner's UID, and so is proof.
func (id *Identity) inTreeName() string {
	return clip.End("a"+strings.ReplaceAll(id.want.Owner.UID, "-", ""), 32)
}

// inferFromNames fills in the role of an owner that has no claim on the load balancer. named tells that the load
// balancer has the owner's name or tag.
func (r *Relation) inferFromNames(named bool) {
	name := r.LoadBalancer.Name
	madeForOwner := r.isOwnTag(name) || name == r.id.inTreeName() || r.isPredecessorsName(name)

	r.Joined = madeForOwner || named || r.FormerTag != ""
	r.Role = Role{Guest: !madeForOwner, Adopted: r.Joined}
}

// adoptsUnmarked reports whether a listener with neither the owner's tag nor its name is the owner's all the same.
// That can be so only on the owner's own, adopted load balancer.
func (r *Relation) adoptsUnmarked(l openstack.Listener) bool {
	if r.Role.Guest || !r.Role.Adopted {
		return false
	}

	port := model.PortOf(l.Protocol, l.Port)
	isWanted := slices.ContainsFunc(r.id.want.Listeners, func(want model.Listener) bool { return want.Port() == port })
	// The oldest controllers gave neither tags nor names.
	byOldController := len(Tags(r.LoadBalancer.Tags)) == 0 && l.Name == ""
	return isWanted || byOldController || r.isPredecessorsName(l.Name)
}

func (r *Relation) isPredecessorsName(name string) bool {
	predecessor := r.id.want.Predecessor
	return predecessor != nil && name == predecessor.Name
}

// Predecessor returns the model's, if that controller has built the load balancer for the owner. Otherwise it is nil.
func (r *Relation) Predecessor() *model.Predecessor {
	if r.Role.Guest || !r.Role.Adopted || !r.isPredecessorsName(r.LoadBalancer.Name) {
		return nil
	}
	return r.id.want.Predecessor
}

func (r *Relation) isPredecessorsPolicy(policy openstack.Policy) bool {
	predecessor := r.Predecessor()
	return predecessor != nil && policy.Description == predecessor.PolicyDescription
}

// IsPredecessorsPool reports whether a pool has a name that the load balancer's former controller gives.
func (r *Relation) IsPredecessorsPool(poolName string) bool {
	return r.Predecessor() != nil && ingressPoolName.MatchString(poolName)
}

// IsPredecessorsSecret reports whether octavia-ingress-controller has named a secret after a load balancer. What
// follows is the name of a Secret, which has no underscore.
func IsPredecessorsSecret(loadBalancerName, secretName string) bool {
	rest, hasPrefix := strings.CutPrefix(secretName, loadBalancerName+"_")
	return loadBalancerName != "" && hasPrefix && !strings.Contains(rest, "_")
}

// ingressAllocation reads the description of a floating IP of octavia-ingress-controller. That program also writes it
// on an address which a user has supplied, so only the address's age tells the two apart.
func ingressAllocation(description string) (Allocation, bool) {
	parts := ingressAddress.FindStringSubmatch(description)
	if parts == nil {
		return Allocation{}, false
	}
	ingress := model.Owner{Kind: model.KindIngress, Namespace: parts[2], Name: parts[1]}
	return Allocation{Key: ingress.Key(), ClusterName: parts[3]}, true
}

// isHandMade reports whether a listener has neither the tag nor the name that controllers give.
func isHandMade(l openstack.Listener) bool {
	return len(Tags(l.Tags)) == 0 && !controllersListener.MatchString(l.Name)
}

// madeByProgram recognises a load balancer that is in use although it names no owner, such as that of a cluster's API.
func madeByProgram(b openstack.LoadBalancer) bool {
	return programName.MatchString(b.Name) || strings.HasPrefix(b.Description, "Kubernetes API of ")
}

// Members are those of the owner's pools, with the ports that hold their addresses. Before a takeover, they tell this
// cluster's load balancer from that of another cluster with the same name.
type Members struct {
	List  []openstack.Member
	Ports []openstack.Port
}

// areForeign reports whether there are members, and none is a Node of this cluster.
func (r *Relation) areForeign(members Members) bool {
	isOurs := func(m openstack.Member) bool { return r.isOurNode(m, members.Ports) }
	return len(members.List) > 0 && !slices.ContainsFunc(members.List, isOurs)
}

// isOurNode goes by the server behind a member where Neutron shows that, and else by the member's name. An address
// alone is not enough, because two clusters may use the same range on different networks.
func (r *Relation) isOurNode(m openstack.Member, ports []openstack.Port) bool {
	nodes := r.id.want.Nodes.All
	i := slices.IndexFunc(nodes, func(node model.Node) bool { return slices.Contains(node.Addresses, m.Address) })
	if i < 0 {
		return false
	}
	node := nodes[i]

	if port, found := serverPortOf(r.LoadBalancer, m, ports); found && node.ServerID != "" {
		return port.DeviceID == node.ServerID
	}
	return m.Name == "" || strings.Contains(m.Name, node.Name)
}

// serverPortOf returns the port of the server that a load balancer's member leads to.
func serverPortOf(b openstack.LoadBalancer, m openstack.Member, ports []openstack.Port) (openstack.Port, bool) {
	for _, port := range ports {
		subnetID := port.SubnetOf(m.Address)
		if isServersPort(port) && subnetID != "" && subnetID == b.SubnetOf(m) {
			return port, true
		}
	}
	return openstack.Port{}, false
}

func isServersPort(port openstack.Port) bool {
	return strings.HasPrefix(port.DeviceOwner, "compute:") && port.DeviceID != ""
}
