package node

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// evidence is what a Node without a provider ID tells about its server.
type evidence struct {
	name string
	// uuids is the system UUID in both byte orders, or empty.
	uuids     []string
	addresses []netip.Addr
}

// evidenceOf takes the addresses from the kubelet's --node-ip or, without that, from the Node's status.
func evidenceOf(node *v1.Node) evidence {
	e := evidence{name: node.Name, uuids: bothByteOrders(node.Status.NodeInfo.SystemUUID)}
	for text := range strings.SplitSeq(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], ",") {
		e.addAddress(text)
	}
	if len(e.addresses) > 0 {
		return e
	}

	for _, address := range node.Status.Addresses {
		if address.Type == v1.NodeInternalIP || address.Type == v1.NodeExternalIP {
			e.addAddress(address.Address)
		}
	}
	return e
}

// bothByteOrders returns the server IDs that a system UUID may stand for, since SMBIOS before 2.6 left the byte order
// of the first three fields open. It returns none for a UUID that is malformed or a placeholder.
func bothByteOrders(systemUUID string) []string {
	id, err := uuid.Parse(strings.TrimSpace(systemUUID))
	if err != nil || id == uuid.Nil || id == uuid.Max {
		return nil
	}

	swapped := id
	slices.Reverse(swapped[0:4])
	slices.Reverse(swapped[4:6])
	slices.Reverse(swapped[6:8])
	return slices.Compact([]string{id.String(), swapped.String()})
}

func (e *evidence) addAddress(text string) {
	if address, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil && address.IsGlobalUnicast() {
		e.addresses = append(e.addresses, address.Unmap())
	}
}

func (e evidence) equal(other evidence) bool {
	return e.name == other.name && slices.Equal(e.uuids, other.uuids) && slices.Equal(e.addresses, other.addresses)
}

func (e evidence) fitsUUID(server openstack.Server) bool { return slices.Contains(e.uuids, server.ID) }

func (e evidence) fitsName(server openstack.Server) bool { return couldBeNamed(server.Name, e.name) }

func (e evidence) fitsAddress(server openstack.Server) bool {
	for _, entries := range server.Addresses {
		for _, entry := range entries {
			if !entry.Floating() && slices.Contains(e.addresses, entry.Address) {
				return true
			}
		}
	}
	return false
}

// criterion is one kind of evidence.
type criterion struct {
	// subject names the evidence in a message.
	subject string
	// known is false if the Node does not report this kind.
	known bool
	fits  func(openstack.Server) bool
}

func (e evidence) criteria() []criterion {
	systemUUID := "system UUID"
	if len(e.uuids) > 0 {
		systemUUID += " " + e.uuids[0] + " (in either byte order)"
	}
	fixedIP := "fixed IP"
	for _, address := range e.addresses {
		fixedIP += " " + address.String()
	}
	return []criterion{
		{subject: systemUUID, known: len(e.uuids) > 0, fits: e.fitsUUID},
		{subject: fmt.Sprintf("name %q (as server name or host name)", e.name), known: true, fits: e.fitsName},
		{subject: fixedIP, known: len(e.addresses) > 0, fits: e.fitsAddress},
	}
}

// choose returns the one server that meets all criteria, leaving out those that no server meets. The error is a
// *MatchError.
func (e evidence) choose(servers map[string]openstack.Server) (openstack.Server, error) {
	var tried []string
	var common []openstack.Server
	anyFit := false
	for _, criterion := range e.criteria() {
		fitting := filter(servers, criterion.fits)
		tried = append(tried, criterion.describe(fitting))
		switch {
		case len(fitting) == 0:
		case !anyFit:
			common, anyFit = fitting, true
		default:
			common = slices.DeleteFunc(common, func(s openstack.Server) bool { return !criterion.fits(s) })
		}
	}

	// Among several that fit, a server with exactly the Node's name wins.
	exact := slices.DeleteFunc(slices.Clone(common), func(s openstack.Server) bool { return s.Name != e.name })
	if len(exact) > 0 {
		common = exact
	}

	switch {
	case len(common) == 1:
		return common[0], nil
	case len(common) > 1:
		return openstack.Server{}, unmatched(ReasonAmbiguous, "several servers fit", e.name, tried)
	case anyFit:
		return openstack.Server{}, unmatched(ReasonConflict, "different servers fit", e.name, tried)
	default:
		return openstack.Server{}, unmatched(ReasonNoServer, "no server of the project fits", e.name, tried)
	}
}

// filter returns the servers that keep accepts, in the order of their IDs.
func filter(servers map[string]openstack.Server, keep func(openstack.Server) bool) []openstack.Server {
	var kept []openstack.Server
	for _, server := range servers {
		if keep(server) {
			kept = append(kept, server)
		}
	}
	slices.SortFunc(kept, func(a, b openstack.Server) int { return cmp.Compare(a.ID, b.ID) })
	return kept
}

func (c criterion) describe(fitting []openstack.Server) string {
	const shown = 3 // keeps an Event short
	if !c.known {
		return c.subject + ": the Node reports none"
	}
	var names []string
	for _, server := range fitting[:min(len(fitting), shown)] {
		names = append(names, fmt.Sprintf("%.64q (%s)", server.Name, server.ID))
	}
	if len(fitting) > shown {
		names = append(names, fmt.Sprintf("%d more", len(fitting)-shown))
	}
	return c.subject + ": " + cmp.Or(strings.Join(names, ", "), "no server")
}

// The reasons of a MatchError, and of its Event.
const (
	ReasonNoServer          = "ServerNotMatched"
	ReasonAmbiguous         = "ServerAmbiguous"
	ReasonConflict          = "ServerEvidenceConflict"
	ReasonInvalidProviderID = "InvalidProviderID"
)

// MatchError says why a Node could not be tied to exactly one server, although the cloud answered.
type MatchError struct {
	Reason  string
	Problem string
	// Tried has one line for each kind of evidence.
	Tried []string
	Fix   string
}

// Error gives whole sentences, since it is the text of an Event and the list of evidence is long.
func (e *MatchError) Error() string { return e.summary() + ". To fix it, " + e.Fix }

// Unwrap returns the same problem and fix as a *fault.Error.
func (e *MatchError) Unwrap() error { return fault.Errorf("%s", e.summary()).WithFix("%s", e.Fix) }

func (e *MatchError) summary() string {
	if len(e.Tried) == 0 {
		return e.Problem
	}
	return e.Problem + ". Tried " + strings.Join(e.Tried, "; ")
}

func unmatched(reason, problem, nodeName string, tried []string) *MatchError {
	return &MatchError{
		Reason:  reason,
		Problem: problem + " Node " + nodeName,
		Tried:   tried,
		Fix: "set the Node's spec.providerID (kubelet: --provider-id) to openstack:///SERVER_ID, " +
			"or label it " + UnmanagedLabel + "=true if it is not a server of this project",
	}
}
