package lb

import (
	"net/netip"
	"slices"
	"time"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// snapshot is all that a plan depends on: what is wanted, and what the cloud has shown. It holds no client, and
// planners do not change it.
type snapshot struct {
	want      *model.LoadBalancer
	wanted    wantedChildren
	identity  *owner.Identity
	directory model.Directory
	settings  config.LoadBalancer
	podRanges []netip.Prefix
	drainTime time.Duration
	now       time.Time

	// loadBalancer is the zero value if the owner has none.
	loadBalancer openstack.LoadBalancer
	relation     *owner.Relation
	children     children
	// lost is set if the owner names a load balancer that does not exist.
	lost bool
	// sameNameID is the ID of an unclaimed load balancer with the owner's name, which is left alone.
	sameNameID string
	// refusedWithChildren is set once Octavia has refused to create the load balancer together with its children.
	refusedWithChildren bool
	// memberPorts are the ports that hold the members' addresses. They are read only for a takeover.
	memberPorts []openstack.Port

	provider provider
	features features

	// vips are the load balancer's addresses or, if it does not exist yet, the places where it gets them.
	vips vipList
	// floating holds all floating IPs of the project.
	floating       []openstack.FloatingIP
	floatingSource floatingSource

	nodes         nodeSet
	subnets       subnetList
	memberSubnets map[model.Family]openstack.Subnet
	// groups are the owner's security groups. Any after the first is a twin.
	groups     []openstack.SecurityGroup
	rangeCheck rangeCheck

	certificates storedCertificates

	// problems are the requests that cannot be met, of the kind that only the cloud could show.
	problems []error
}

// nodeSet holds the Nodes, and what Neutron shows of them. The lists are shared with other passes.
type nodeSet struct {
	// all have each Node's address on the members' subnet first, where the model has them in Kubernetes' order.
	all []model.Node
	// selected are those that should be members.
	selected []model.Node
	// addressesHeld is set if a takeover keeps some member off its Node's address on the members' subnet.
	addressesHeld bool

	// subnetIDs holds, for the ovn provider, the subnet of each selected Node's address where that is known.
	subnetIDs map[netip.Addr]string
	// ports are those of the selected Nodes, and of the other Nodes that still have the owner's security group.
	ports []openstack.Port
	// groups are the security groups on those ports, by ID.
	groups map[string]openstack.SecurityGroup
}

// anyStays reports whether some Node is not leaving.
func (n nodeSet) anyStays() bool {
	return slices.ContainsFunc(n.all, func(node model.Node) bool { return !node.Leaving })
}

// groupIDsOnPorts returns the IDs of the groups on the Nodes' ports, with repeats.
func (n nodeSet) groupIDsOnPorts() []string {
	var ids []string
	for _, port := range n.ports {
		ids = append(ids, port.SecurityGroups...)
	}
	return ids
}

// nodesWhere copies nothing if all Nodes pass, as they mostly do.
// In a large cluster, every owner holds the result at once.
func nodesWhere(nodes []model.Node, test func(model.Node) bool) []model.Node {
	if !slices.ContainsFunc(nodes, func(node model.Node) bool { return !test(node) }) {
		return nodes
	}

	var passed []model.Node
	for _, node := range nodes {
		if test(node) {
			passed = append(passed, node)
		}
	}
	return passed
}

func (s *snapshot) setNodes(nodes []model.Node) {
	s.nodes.all = nodes
	s.nodes.selected = nodesWhere(nodes, s.want.Nodes.Selector.Selects)
}

func (s *snapshot) setRelation(relation *owner.Relation) {
	s.relation = relation
	s.loadBalancer = relation.LoadBalancer
}

func (s *snapshot) setTree(tree *inventory.Tree) {
	if inherited, applies := s.inheritedChildren(tree); applies {
		s.wanted = inherited
	}
	s.children = newChildren(tree, s.relation, s.wanted)
}

func (s *snapshot) addProblem(problem error) { s.problems = append(s.problems, problem) }

// exists reports whether the owner has a load balancer.
func (s *snapshot) exists() bool { return s.children.tree != nil }

// isNamedByOwner reports whether the load balancer is the one whose ID the owner has on record.
func (s *snapshot) isNamedByOwner() bool { return s.loadBalancer.ID == s.want.Record.LoadBalancerID }

// kind is the owner's, for messages.
func (s *snapshot) kind() string { return s.want.Owner.Kind }

// family is that of the primary VIP, by which Nodes are matched with their ports.
func (s *snapshot) family() model.Family { return s.want.Address.Families[0] }

// memberFamilies returns the families in which a pool has members. One is enough where a proxy lets the clients of
// either family reach them.
func (s *snapshot) memberFamilies(transport model.Transport) []model.Family {
	families := s.want.Address.Families
	isDualStack := len(families) > 1 && len(s.vips) > 1
	if isDualStack && !s.features.translatesFamilies(transport) && !s.holdsChanges() {
		return families
	}
	return families[:1]
}

// accessRefusal says why the owner must leave the load balancer that was found alone, or returns nil.
func (s *snapshot) accessRefusal() error {
	if !s.exists() {
		return nil
	}
	return s.relation.Refusal(owner.Members{List: s.children.ownMembers, Ports: s.memberPorts}, s.directory)
}

// memberNodePorts returns the ports through which the selected Nodes are members. An address alone is not enough,
// because another network may use the same range.
func (s *snapshot) memberNodePorts() []openstack.Port {
	serverIDs := map[netip.Addr]string{}
	for _, node := range s.nodes.selected {
		serverIDs[node.Address(s.family())] = node.ServerID
	}

	var ports []openstack.Port
	for _, port := range s.nodes.ports {
		isMembers := func(fixed openstack.FixedIP) bool {
			serverID, isNodes := serverIDs[fixed.Address]
			onMemberSubnet := fixed.SubnetID == s.memberSubnets[s.family()].ID
			ofNodesServer := serverID != "" && serverID == port.DeviceID && !s.holdsChanges()
			return isNodes && (onMemberSubnet || ofNodesServer)
		}
		if slices.ContainsFunc(port.FixedIPs, isMembers) {
			ports = append(ports, port)
		}
	}
	return ports
}
