package owner

import (
	"slices"
	"strings"

	"cleat/internal/clip"
	"cleat/internal/lb/model"
)

// MaxText is the longest name, description or tag that Octavia and Neutron take.
const MaxText = 255

const (
	// servicePrefix starts the name of a Service's load balancer: kube_service_CLUSTER_NAMESPACE_NAME.
	servicePrefix = "kube_service_"
	// otherKindPrefix starts that of any other owner: cleat_v1_KIND_CLUSTER_NAMESPACE_NAME.
	otherKindPrefix = "cleat_v1_"
	// groupPrefix starts the name of every security group that is made for an owner.
	groupPrefix = "lb-sg-"
	// keyPartPrefix tells a name that is made from a pool's key from one that holds a listener's position.
	keyPartPrefix = "k"
)

// The kinds of children, with which their names start.
const (
	Listener = "listener"
	Pool     = "pool"
	Monitor  = "monitor"
)

// Names makes the names of one owner's resources. Those of a Service are the same as cloud-provider-openstack gives,
// so that either program can take over from the other.
type Names struct {
	Cluster string
	Owner   model.Owner
}

// LoadBalancer is the name of the owner's load balancer. It is also the owner's tag, which is on each load balancer
// that the owner uses and on each of its listeners.
func (n Names) LoadBalancer() string {
	prefix := servicePrefix
	if n.Owner.Kind != model.KindService {
		prefix = otherKindPrefix + n.Owner.Kind + "_"
	}
	return clip.End(prefix+n.Cluster+"_"+n.Owner.Namespace+"_"+n.Owner.Name, MaxText)
}

// ParseName undoes Names.LoadBalancer. A cluster's name may hold underscores; a kind, namespace or name may not.
func ParseName(name string) (Names, bool) {
	kind := model.KindService
	rest, ok := strings.CutPrefix(name, servicePrefix)
	if !ok {
		rest, ok = strings.CutPrefix(name, otherKindPrefix)
		kind, rest, _ = strings.Cut(rest, "_")
	}

	parts := strings.Split(rest, "_")
	last := len(parts) - 1
	if !ok || last < 2 {
		return Names{}, false
	}
	return Names{
		Cluster: strings.Join(parts[:last-1], "_"),
		Owner:   model.Owner{Kind: kind, Namespace: parts[last-1], Name: parts[last]},
	}, true
}

// IsName reports whether a name or a tag is that of some owner. It also knows one that was cut at MaxText.
func IsName(text string) bool {
	return strings.HasPrefix(text, servicePrefix) || strings.HasPrefix(text, otherKindPrefix)
}

// Tags returns those of a resource's tags that stand for owners.
func Tags(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !IsName(tag) })
}

// Child names a Listener, Pool or Monitor. part tells it from its siblings, and holds no underscore.
func (n Names) Child(kind, part string) string { return childName(kind, part, n.LoadBalancer()) }

// KeyPart returns the part of a child's name that stands for a pool's key, which may hold any character.
func KeyPart(key string) string { return keyPartPrefix + longHash(key) }

func childName(kind, part, loadBalancerName string) string {
	return clip.End(kind+"_"+part+"_"+loadBalancerName, MaxText)
}

// partOf returns the part with which childName may have made a name.
func partOf(kind, name string) string {
	part, _, _ := strings.Cut(strings.TrimPrefix(name, kind+"_"), "_")
	return part
}

// isChildOf reports whether childName could have made a name for a load balancer.
func isChildOf(loadBalancerName, kind, name string) bool {
	return loadBalancerName != "" && name == childName(kind, partOf(kind, name), loadBalancerName)
}

// Description describes the load balancer.
func (n Names) Description() string {
	subject := "Kubernetes " + n.Owner.String()
	if n.Owner.Kind == model.KindService {
		subject = "Kubernetes external service " + n.Owner.Key()
	}
	return clip.End(subject+fromCluster+n.Cluster, MaxText)
}

// Group names the owner's security group.
func (n Names) Group() string {
	return clip.End(groupPrefix+n.Owner.UID+"-"+n.Owner.Namespace+"-"+n.Owner.Name, MaxText)
}

// GroupDescription describes the owner's security group.
func (n Names) GroupDescription() string {
	owner := n.Owner.Namespace + "/" + n.Owner.Name + " " + n.Owner.Kind
	return clip.End("Security Group for "+owner+" LoadBalancer"+inCluster+n.Cluster, MaxText)
}

// These words stand before the cluster's name in descriptions.
const (
	fromCluster = " from cluster "
	inCluster   = " in cluster "
)
