package lb

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"cleat/internal/diff"
	"cleat/internal/openstack"
)

// differ is an action that changes values of a resource that exists.
type differ interface {
	diff() diff.Fields
}

// Diff returns the old and the new values of an update, under the names that Octavia and Neutron give the fields.
// No value is a secret: a certificate is known only by its address in Barbican.
func (o *Operation) Diff() diff.Fields {
	if action, ok := o.action.(differ); ok {
		return action.diff()
	}
	return nil
}

// afterChange returns the value that a field has after a request, in which nil leaves the field as it is.
func afterChange[T any](before T, requested *T) T {
	if requested == nil {
		return before
	}
	return *requested
}

func (a claimLoadBalancer) diff() (fields diff.Fields) {
	fields.Add("name", a.have.Name, afterChange(a.have.Name, a.change.Name))
	fields.Add("description", a.have.Description, afterChange(a.have.Description, a.change.Description))
	fields.Add("tags", diff.Set(a.have.Tags), diff.Set(afterChange(a.have.Tags, a.change.Tags)))
	return fields
}

func (a unclaimLoadBalancer) diff() diff.Fields {
	return diff.Of("tags", diff.Set(a.tags), diff.Set(a.remainingTags))
}

func (a updateListener) diff() (fields diff.Fields) {
	have, change := a.have, a.change
	fields.Add("name", have.Name, afterChange(have.Name, change.Name))
	fields.Add("tags", diff.Set(have.Tags), diff.Set(afterChange(have.Tags, change.Tags)))
	fields.Add("connection_limit", have.ConnectionLimit, afterChange(have.ConnectionLimit, change.ConnectionLimit))

	timeouts := afterChange(have.Timeouts, change.Timeouts)
	fields.Add("timeout_client_data", have.ClientData, timeouts.ClientData)
	fields.Add("timeout_member_data", have.MemberData, timeouts.MemberData)
	fields.Add("timeout_member_connect", have.MemberConnect, timeouts.MemberConnect)
	fields.Add("timeout_tcp_inspect", have.TCPInspect, timeouts.TCPInspect)

	fields.Add("default_tls_container_ref", have.TLSRef, afterChange(have.TLSRef, change.TLSRef))
	headers := afterChange(have.Headers, change.Headers)
	for _, header := range []string{forwardedFor, forwardedProto, forwardedPort} {
		fields.Add("insert_headers."+header, have.Headers[header], headers[header])
	}
	return append(fields, diffAllowedCIDRs(have.AllowedCIDRs, afterChange(have.AllowedCIDRs, change.AllowedCIDRs))...)
}

func (a narrowListener) diff() diff.Fields { return diffAllowedCIDRs(a.allowedBefore, a.allowed) }

// diffAllowedCIDRs spells out an empty allow list, which would read as if it admitted nobody.
func diffAllowedCIDRs(before, after []netip.Prefix) diff.Fields {
	return diff.Of("allowed_cidrs", cmp.Or(diff.Set(before), "anywhere"), cmp.Or(diff.Set(after), "anywhere"))
}

func (a setDefaultPool) diff() diff.Fields {
	if a.pool.createdBy != nil {
		return diff.Of("default_pool_id", a.formerPoolID, "the new pool")
	}
	return diff.Of("default_pool_id", a.formerPoolID, a.pool.id)
}

func (a updatePool) diff() (fields diff.Fields) {
	typeOf := func(p *openstack.Persistence) string { return afterChange(openstack.Persistence{}, p).Type }
	have, change := a.have, a.change
	fields.Add("name", have.Name, afterChange(have.Name, change.Name))
	fields.Add("lb_algorithm", have.Method, afterChange(have.Method, change.Method))
	fields.Add("session_persistence", typeOf(have.Persistence), typeOf(afterChange(have.Persistence, change.Persistence)))
	return fields
}

func (a updateMonitor) diff() (fields diff.Fields) {
	fields.Add("name", a.have.Name, a.name)
	fields.Add("delay", a.have.Delay, a.settings.Delay)
	fields.Add("timeout", a.have.Timeout, a.settings.Timeout)
	fields.Add("max_retries", a.have.MaxRetries, a.settings.MaxRetries)
	fields.Add("max_retries_down", a.have.MaxRetriesDown, a.settings.MaxRetriesDown)
	return fields
}

func (a updateMember) diff() diff.Fields { return diffMember(a.have, a.member.NewMember) }

func diffMember(before, after openstack.NewMember) (fields diff.Fields) {
	monitorPort := func(m openstack.NewMember) string {
		if m.MonitorPort == 0 {
			return ""
		}
		return fmt.Sprint(m.MonitorPort)
	}
	fields.Add("name", before.Name, after.Name)
	fields.Add("weight", afterChange(1, before.Weight), afterChange(1, after.Weight))
	fields.Add("backup", afterChange(false, before.Backup), afterChange(false, after.Backup))
	fields.Add("monitor_port", monitorPort(before), monitorPort(after))
	return fields
}

// diff has a field for each member that comes or goes, whose value is its name, and for each value that changes in
// one that stays.
func (a replaceMembers) diff() (fields diff.Fields) {
	former := make(map[netip.AddrPort]openstack.NewMember, len(a.have))
	for _, m := range a.have {
		former[memberAddress(m.NewMember)] = m.NewMember
	}

	for _, m := range a.members {
		name := "member " + memberAddress(m).String()
		before, stays := former[memberAddress(m)]
		delete(former, memberAddress(m))
		if !stays {
			fields.Add(name, "", cmp.Or(m.Name, "unnamed"))
			continue
		}
		for _, field := range diffMember(before, m) {
			fields.Add(name+" "+field.Name, field.Old, field.New)
		}
	}
	for address, m := range former {
		fields.Add("member "+address.String(), cmp.Or(m.Name, "unnamed"), "")
	}

	slices.SortFunc(fields, func(x, y diff.Field) int { return cmp.Compare(x.Name, y.Name) })
	return fields
}

func (a attachFloatingIP) diff() diff.Fields {
	return diff.Of("port_id", a.floatingIP.PortID, "the load balancer's port")
}

func (a detachFloatingIP) diff() diff.Fields { return diff.Of("port_id", a.floatingIP.PortID, "") }

func (a markFloatingIPKept) diff() diff.Fields {
	return diff.Of("description", a.floatingIP.Description, a.description)
}

func (a setGroupStateful) diff() diff.Fields { return diff.Of("stateful", !a.stateful, a.stateful) }
