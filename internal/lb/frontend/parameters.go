package frontend

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The resource of Parameters.
const (
	ParametersVersion  = "v1"
	ParametersKind     = "LoadBalancerParameters"
	ParametersResource = "loadbalancerparameters"
)

// Parameters is a namespaced object that a GatewayClass, a Gateway or an IngressClass refers to.
type Parameters struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ParametersSpec `json:"spec,omitzero"`
}

// ParametersSpec holds the settings of a load balancer. A field that a Gateway leaves out is taken from its class, and
// then from the [LoadBalancer] section of the configuration.
type ParametersSpec struct {
	Provider string `json:"provider,omitempty"`
	// Layer4Provider takes the place of Provider for a Gateway that has no HTTP or HTTPS listener when it is created.
	Layer4Provider   string `json:"layer4Provider,omitempty"`
	FlavorID         string `json:"flavorID,omitempty"`
	AvailabilityZone string `json:"availabilityZone,omitempty"`

	SubnetID       string `json:"subnetID,omitempty"`
	MemberSubnetID string `json:"memberSubnetID,omitempty"`

	// Internal asks for no floating IP.
	Internal          *bool  `json:"internal,omitempty"`
	FloatingNetworkID string `json:"floatingNetworkID,omitempty"`
	FloatingSubnetID  string `json:"floatingSubnetID,omitempty"`
	KeepFloatingIP    *bool  `json:"keepFloatingIP,omitempty"`
	// SourceRanges are the clients that may connect. An empty list admits everyone.
	SourceRanges []string `json:"sourceRanges,omitempty"`

	Members  Members  `json:"members,omitempty"`
	Timeouts Timeouts `json:"timeouts,omitzero"`

	// Shared gives all Ingresses of an IngressClass one load balancer.
	Shared bool `json:"shared,omitempty"`
}

// Members says where a load balancer sends the traffic of a Service.
type Members string

// The kinds of members.
const (
	NodePorts Members = "NodePorts"
	Pods      Members = "Pods"
)

// Timeouts are those of the listeners, in milliseconds.
type Timeouts struct {
	ClientData    *int `json:"clientData,omitempty"`
	MemberData    *int `json:"memberData,omitempty"`
	MemberConnect *int `json:"memberConnect,omitempty"`
}
