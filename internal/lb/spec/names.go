package spec

import (
	"fmt"
	"strings"
)

const (
	// MaxText is the longest name, description or tag that Octavia and Neutron take.
	MaxText = 255
	// NamePrefix starts the name of every load balancer made for a Service, and the tag of every Service on one.
	NamePrefix = "kube_service_"
	// GroupPrefix starts the name of every security group made for a Service.
	GroupPrefix = "lb-sg-"
	// FloatingIPPhrase starts the description of every floating IP allocated for a Service.
	FloatingIPPhrase = "Floating IP for Kubernetes external service "
)

// Names makes the names of a Service's resources. They are those of cloud-provider-openstack, so that
// either program can take over from the other.
type Names struct {
	Cluster, Namespace, Service, UID string
}

// Key is "namespace/name".
func (n Names) Key() string { return n.Namespace + "/" + n.Service }

// Name is the load balancer's name, and the Service's tag on it and on its listeners.
func (n Names) Name() string {
	return Cut(NamePrefix+n.Cluster+"_"+n.Namespace+"_"+n.Service, MaxText)
}

// ParseName undoes Name. A cluster's name may hold underscores; a namespace's and a Service's may not.
func ParseName(name string) (Names, bool) {
	rest, ok := strings.CutPrefix(name, NamePrefix)
	parts := strings.Split(rest, "_")
	last := len(parts) - 1
	if !ok || last < 2 {
		return Names{}, false
	}
	return Names{Cluster: strings.Join(parts[:last-1], "_"), Namespace: parts[last-1], Service: parts[last]}, true
}

// LegacyName is the name that Kubernetes' in-tree provider gave.
func (n Names) LegacyName() string { return Cut("a"+strings.ReplaceAll(n.UID, "-", ""), 32) }

// ChildName names a "listener", "pool" or "monitor". The index goes stale when ports are reordered.
func (n Names) ChildName(kind string, port Port) string {
	return Cut(fmt.Sprintf("%s_%d_%s", kind, port.Index, n.Name()), MaxText)
}

// IsChildName reports whether ChildName could have made name for the Service tagged serviceName.
func IsChildName(name, kind, serviceName string) bool {
	index, _, _ := strings.Cut(strings.TrimPrefix(name, kind+"_"), "_")
	return serviceName != "" && name == Cut(kind+"_"+index+"_"+serviceName, MaxText)
}

// Description describes the load balancer.
func (n Names) Description() string {
	return Cut("Kubernetes external service "+n.Key()+" from cluster "+n.Cluster, MaxText)
}

// FloatingIPDescription describes an allocated floating IP.
func (n Names) FloatingIPDescription() string {
	return FloatingIPPhrase + n.Key() + " from cluster " + n.Cluster
}

// GroupName names the security group.
func (n Names) GroupName() string {
	return Cut(GroupPrefix+n.UID+"-"+n.Namespace+"-"+n.Service, MaxText)
}

// GroupDescription describes the security group.
func (n Names) GroupDescription() string {
	return Cut("Security Group for "+n.Key()+" Service LoadBalancer in cluster "+n.Cluster, MaxText)
}

// Cut shortens text to at most limit bytes, without leaving half a character.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:max(limit, 0)], "")
}
