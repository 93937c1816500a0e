package lb

import (
	"maps"
	"slices"
	"strings"

	"cleat/internal/lb/model"
	"cleat/internal/lb/owner"
	"cleat/internal/openstack"
)

// The headers that a listener can add to requests.
const (
	forwardedFor   = "X-Forwarded-For"
	forwardedProto = "X-Forwarded-Proto"
	forwardedPort  = "X-Forwarded-Port"
)

// newListener returns the request that creates a listener. It has only the fields that the provider takes.
func newListener(snap *snapshot, want *wantedListener) openstack.NewListener {
	l := openstack.NewListener{
		Name:            want.name,
		Protocol:        want.Protocol,
		Port:            want.PortNumber,
		ConnectionLimit: -1,
		TLSRef:          want.TLSRef,
	}
	if want.ConnectionLimit != nil {
		l.ConnectionLimit = *want.ConnectionLimit
	}
	l.Headers = map[string]string{}
	if want.ForwardedFor {
		l.Headers[forwardedFor] = "true"
	}
	if want.ForwardedProto {
		l.Headers[forwardedProto], l.Headers[forwardedPort] = "true", "true"
	}

	if snap.features.tags() {
		l.Tags = []string{snap.identity.Tag}
	}
	if snap.features.allowedCIDRs() {
		l.AllowedCIDRs = snap.sourceRanges().allowedCIDRs()
	}
	if snap.features.timeouts() && want.Port().Transport == model.TCP {
		timeouts := model.DefaultTimeouts()
		if want.Timeouts != nil {
			timeouts = *want.Timeouts
		}
		l.Timeouts = new(openstack.Timeouts(timeouts))
	}
	return l
}

// listenerChange compares only the fields that a model sets. Other fields, headers and tags stay as they are.
func listenerChange(snap *snapshot, want openstack.NewListener, have openstack.Listener) openstack.ListenerChange {
	var change openstack.ListenerChange
	if name := snap.relation.CurrentName(owner.Listener, have.Name); name != have.Name {
		change.Name = &name
	}
	if snap.features.tags() && !slices.Contains(have.Tags, snap.identity.Tag) {
		change.Tags = new(append(snap.relation.WithoutOwner(have.Tags), snap.identity.Tag))
	}
	if want.ConnectionLimit != have.ConnectionLimit {
		change.ConnectionLimit = &want.ConnectionLimit
	}
	if want.Timeouts != nil && *want.Timeouts != have.Timeouts {
		change.Timeouts = want.Timeouts
	}
	if want.TLSRef != "" && want.TLSRef != have.TLSRef {
		change.TLSRef = &want.TLSRef
	}
	if snap.sourceRanges().admitsTooFew(have) {
		change.AllowedCIDRs = &want.AllowedCIDRs
	}

	if headersDiffer(want.Headers, have.Headers) {
		headers := map[string]string{}
		maps.Copy(headers, have.Headers)
		delete(headers, forwardedFor)
		maps.Copy(headers, want.Headers)
		change.Headers = &headers
	}
	return change
}

// headersDiffer reports whether a listener lacks a wanted header, or adds an X-Forwarded-For that is not wanted.
func headersDiffer(want, have map[string]string) bool {
	adds := func(header string) bool { return strings.EqualFold(have[header], "true") }
	for header := range want {
		if !adds(header) {
			return true
		}
	}
	return adds(forwardedFor) && want[forwardedFor] == ""
}
