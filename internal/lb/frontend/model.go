package frontend

import (
	"cmp"
	"net/netip"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// NewModel returns an owner's model without listeners and pools. published are the addresses in its status.
func NewModel(
	env Environment, kind string, object metav1.Object, published []netip.Addr, spec ParametersSpec,
) *model.LoadBalancer {
	want := lbservice.Defaults(env.Config)
	want.Owner = model.Owner{
		Kind:      kind,
		Namespace: object.GetNamespace(),
		Name:      object.GetName(),
		UID:       string(object.GetUID()),
	}
	want.OwnerCreatedAt = object.GetCreationTimestamp().Time
	want.Retired = object.GetDeletionTimestamp() != nil
	want.Record = model.Record{LoadBalancerID: recordedID(object), Published: published, HasStatus: len(published) > 0}
	want.Nodes.All = env.Cluster.Nodes()
	want.SettingNames = settingNames(kind)

	want.Problems = append(want.Problems, spec.problems()...)
	want.Firewall.SourceRanges, _ = spec.parseSourceRanges() // the error is among the problems
	spec.overridePlacement(&want.Placement)
	spec.overrideAddress(&want.Address)
	readApplyHeld(want, object.GetAnnotations()[lbservice.ApplyHeldAnnotation])
	return want
}

// Record returns the value of RecordAnnotation.
func Record(owner model.Owner, loadBalancerID string) string { return owner.UID + "/" + loadBalancerID }

func recordedID(object metav1.Object) string {
	uid, id, _ := strings.Cut(object.GetAnnotations()[RecordAnnotation], "/")
	if uid != string(object.GetUID()) || len(id) > maxNameBytes {
		return ""
	}
	return id
}

func readApplyHeld(want *model.LoadBalancer, text string) {
	if text == "" {
		return
	}
	applyHeld, err := strconv.ParseBool(text)
	if err != nil {
		want.Ignored = append(want.Ignored, fault.Errorf("annotation %s is %q", lbservice.ApplyHeldAnnotation,
			clip.Quote(text)).WithChoices("true", "false"))
	}
	want.ApplyHeld = applyHeld
}

func settingNames(kind string) model.SettingNames {
	names := model.SettingNames{
		LoadBalancerID:   RecordAnnotation,
		Internal:         "internal",
		ApplyHeld:        lbservice.ApplyHeldAnnotation,
		RequestedAddress: "the requested address",
		Families:         "the address family",
		ExcludeLabel:     corev1.LabelNodeExcludeBalancers,
	}
	if kind == model.KindGateway {
		names.RequestedAddress = "spec.addresses"
		names.Families = "spec.addresses"
	}
	return names
}

func (s ParametersSpec) overridePlacement(placement *model.Placement) {
	placement.Provider = s.Provider
	placement.FlavorID = cmp.Or(s.FlavorID, placement.FlavorID)
	placement.Zone = cmp.Or(s.AvailabilityZone, placement.Zone)
	placement.MemberSubnetID = cmp.Or(s.MemberSubnetID, placement.MemberSubnetID, s.SubnetID)
	if s.SubnetID != "" {
		placement.SubnetID = s.SubnetID
		placement.SubnetIsOwn = true
		placement.NetworkID = "" // the subnet may be on another network than the cluster's
	}
}

func (s ParametersSpec) overrideAddress(address *model.Address) {
	// As for Services, internal-lb in the configuration cannot be overruled.
	address.Internal = address.Internal || valueOr(s.Internal, false)

	floating := &address.Floating
	if s.FloatingNetworkID != "" && s.FloatingNetworkID != floating.NetworkID {
		// The configuration's choice of subnets is meant for its own network.
		*floating = model.Floating{NetworkID: s.FloatingNetworkID}
	}
	if s.FloatingSubnetID != "" {
		floating.SubnetID = s.FloatingSubnetID
		floating.Subnets = model.SubnetFilter{}
	}
	floating.Keep = valueOr(s.KeepFloatingIP, false)
}
