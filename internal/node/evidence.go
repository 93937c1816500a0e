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

func evidenceOf(node *v1.Node) evidence {
	e := evidence{name: node.Name}
	if id, err := uuid.Parse(strings.TrimSpace(node.Status.NodeInfo.SystemUUID)); err == nil && id != uuid.Nil && id != uuid.Max {
		// SMBIOS before 2.6 left the byte order of the first three fields open.
		swapped := id
		slices.Reverse(swapped[0:4])
		slices.Reverse(swapped[4:6])
		slices.Reverse(swapped[6:8])
		e.uuids = slices.Compact([]string{id.String(), swapped.String()})
	}
	for text := range strings.SplitSeq(node.Annotations[cloudapi.AnnotationAlphaProvidedIPAddr], ",") {
		e.addAddress(text)
	}
	if len(e.addresses) == 0 {
		for _, address := range node.Status.Addresses {
			if address.Type == v1.NodeInternalIP || address.Type == v1.NodeExternalIP {
				e.addAddress(address.Address)
			}
		}
	}
	return e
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

// clue is one kind of evidence.
type clue struct {
	subject string
	known   bool
	fits    func(openstack.Server) bool
}

func (e evidence) clues() []clue {
	systemUUID := "system UUID"
	if len(e.uuids) > 0 {
		systemUUID += " " + e.uuids[0] + " (in either byte order)"
	}
	fixedIP := "fixed IP"
	for _, address := range e.addresses {
		fixedIP += " " + address.String()
	}
	return []clue{
		{systemUUID, len(e.uuids) > 0, e.fitsUUID},
		{fmt.Sprintf("name %q (as server name or host name)", e.name), true, e.fitsName},
		{fixedIP, len(e.addresses) > 0, e.fitsAddress},
	}
}

// choose returns the one server that fits every clue which fits any. The error is a *MatchError.
func (e evidence) choose(servers map[string]openstack.Server) (openstack.Server, error) {
	var tried []string
	var common []openstack.Server
	anyFit := false
	for _, clue := range e.clues() {
		fitting := filter(servers, clue.fits)
		tried = append(tried, clue.describe(fitting))
		switch {
		case len(fitting) == 0:
		case !anyFit:
			common, anyFit = fitting, true
		default:
			common = slices.DeleteFunc(common, func(s openstack.Server) bool { return !clue.fits(s) })
		}
	}
	if exact := slices.DeleteFunc(slices.Clone(common), func(s openstack.Server) bool { return s.Name != e.name }); len(exact) > 0 {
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

func (c clue) describe(fitting []openstack.Server) string {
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
		Reason: reason, Problem: problem + " Node " + nodeName, Tried: tried,
		Fix: "set the Node's spec.providerID (kubelet: --provider-id) to openstack:///SERVER_ID, " +
			"or label it " + UnmanagedLabel + "=true if it is not a server of this project",
	}
}
