package node

import (
	"fmt"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// UnmanagedLabel marks, with the value "true", a Node that is to be left alone.
const UnmanagedLabel = "node.openstack.org/unmanaged"

const scheme = "openstack"

// ProviderID is the value of a Node's spec.providerID. Region may be empty.
type ProviderID struct {
	Region, ServerID string
}

func (p ProviderID) String() string { return scheme + "://" + p.Region + "/" + p.ServerID }

// ParseProviderID reads openstack:///ID and openstack://REGION/ID, with or without the scheme.
func ParseProviderID(text string) (ProviderID, error) {
	region, id, _ := strings.Cut(strings.TrimPrefix(text, scheme+"://"), "/")
	if id == "" || strings.Contains(id, "/") {
		return ProviderID{}, fmt.Errorf(
			"provider ID %q is not of the form openstack:///SERVER_ID or openstack://REGION/SERVER_ID", text)
	}
	if uuidForm.MatchString(id) {
		id = strings.ToLower(id)
	}
	return ProviderID{Region: region, ServerID: id}, nil
}

var uuidForm = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// LeftAlone says why the controller for a region must not touch a Node. It returns "" for a Node that it manages.
func LeftAlone(node *v1.Node, region string) string {
	if why := NotOpenStack(node); why != "" {
		return why
	}
	if InOtherRegion(node, region) {
		id, _ := ParseProviderID(node.Spec.ProviderID) // InOtherRegion has parsed it
		return fmt.Sprintf("its provider ID names region %q, and [Global] region is %q", id.Region, region)
	}
	return ""
}

// NotOpenStack says why a Node is not taken for an OpenStack server in any region. It returns "" for one that is.
func NotOpenStack(node *v1.Node) string {
	if strings.EqualFold(node.Labels[UnmanagedLabel], "true") {
		return "it has the label " + UnmanagedLabel + "=true"
	}
	provider, _, hasScheme := strings.Cut(node.Spec.ProviderID, "://")
	if hasScheme && provider != scheme {
		return fmt.Sprintf("its provider is %q", provider)
	}
	return ""
}

// InOtherRegion reports whether a Node is left alone only because its provider ID names another region.
func InOtherRegion(node *v1.Node, region string) bool {
	if NotOpenStack(node) != "" {
		return false
	}
	id, err := ParseProviderID(node.Spec.ProviderID)
	return err == nil && id.Region != "" && id.Region != region
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// LabelValue makes a valid label value of a name. One that is valid already stays as it is.
func LabelValue(name string) string {
	value := strings.Trim(notInLabel.ReplaceAllString(name, "-"), "-_.")
	return strings.TrimRight(value[:min(len(value), validation.LabelValueMaxLength)], "-_.")
}

// instanceType is the first of a flavor's name and ID that is a valid label value.
func instanceType(name, id string) string {
	if name != "" && LabelValue(name) == name {
		return name
	}
	return LabelValue(id)
}
