package lb

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// standing is a Service's relation to one load balancer.
type standing struct {
	role
	loadBalancer openstack.LoadBalancer
	// claimed: it carries this cluster's claim for the Service. joined: the Service uses it, claimed or not.
	claimed, joined bool
	// pointed: the Service shows its address.
	pointed bool
	// formerName is the Service's tag from before the cluster was renamed.
	formerName string
	// otherCluster is the ID of another cluster that claims it for a Service of the same name.
	otherCluster string
}

// location is the outcome of looking for a Service's load balancer.
type location struct {
	// standing is nil if the Service has none.
	standing *standing
	// strays are claimed for the Service but not in use: the twin of a lost reply, or one that it has moved away from.
	strays []openstack.LoadBalancer
	// lost is set if the annotation names one that does not exist.
	lost bool
	// namesake is an unclaimed one with the Service's name.
	namesake string
	// refusal is why no load balancer may be used or made.
	refusal error
}

// passedOver tells a Service that goes of the load balancer that it may not take along.
func (l location) passedOver() []Notice {
	if l.refusal == nil {
		return nil
	}
	return []Notice{{reasonLeftAlone, "A load balancer stays although the Service goes: " + l.refusal.Error()}}
}

func floatingIPOn(b openstack.LoadBalancer, floating []openstack.FloatingIP) *openstack.FloatingIP {
	portID := b.FloatingPortID()
	if i := slices.IndexFunc(floating, func(f openstack.FloatingIP) bool { return f.PortID != "" && f.PortID == portID }); i >= 0 {
		return &floating[i]
	}
	return nil
}

func (c Cluster) standingOn(b openstack.LoadBalancer, s *spec.Spec, floating []openstack.FloatingIP) *standing {
	st := &standing{loadBalancer: b, pointed: slices.ContainsFunc(b.VIPs(), func(v openstack.VIP) bool { return s.PointsAt(v.Address) })}
	if f := floatingIPOn(b, floating); f != nil && s.PointsAt(f.Address) {
		st.pointed = true
	}
	var rival string // another cluster with a Service of this name on it
	for _, found := range claimsOn(b) {
		switch {
		case found.key != s.Key():
		case c.made(found, s.Names):
			st.role, st.claimed, st.joined = found.role, true, true
		default:
			rival = found.clusterID
		}
	}
	named := b.Name == s.Name() || slices.Contains(b.Tags, s.Name())
	if rival != "" && named && !st.claimed {
		st.otherCluster = rival
		return st
	}
	if !named && rival == "" && (st.claimed || st.pointed && s.HasStatus) {
		st.formerName = formerName(b, s)
	}
	if !st.claimed {
		st.guest = b.Name != s.Name() && b.Name != s.LegacyName() && (st.formerName == "" || b.Name != st.formerName)
		st.joined = !st.guest || named || st.formerName != ""
		st.adopted = st.joined
	}
	return st
}

// formerName finds the one name on a load balancer that is the Service's but for the cluster's name.
func formerName(b openstack.LoadBalancer, s *spec.Spec) string {
	names := slices.DeleteFunc(append([]string{b.Name}, b.Tags...), func(name string) bool {
		parsed, ok := spec.ParseName(name)
		return !ok || parsed.Key() != s.Key()
	})
	if slices.Sort(names); len(slices.Compact(names)) != 1 {
		return ""
	}
	return names[0]
}

// locate finds a Service's load balancer. A name alone never suffices: an unclaimed one is taken only if the
// Service points at it, by annotation or by address, or if its name holds the Service's UID.
// Whether the Service may use what is found is for ownershipRules to say.
func (c Cluster) locate(s *spec.Spec, all []openstack.LoadBalancer, floating []openstack.FloatingIP) location {
	loc := location{lost: s.LoadBalancerID != ""}
	var claimed, unclaimed []*standing
	var heir *standing // has taken over the address of a shared one that was deleted
	concerns := concerning(s, floating)
	for _, b := range all {
		if !concerns(b) {
			continue
		}
		st := c.standingOn(b, s, floating)
		switch {
		case b.ID == s.LoadBalancerID:
			loc.standing, loc.lost = st, false
		case st.otherCluster != "":
		case st.guest && st.pointed && s.HasStatus && s.LoadBalancerID != "" && c.madeAnew(b, s, all):
			heir = st
		case st.claimed:
			claimed = append(claimed, st)
		case !st.guest && (st.pointed || b.Name == s.LegacyName() || c.leftToGuests(b, s)):
			unclaimed = append(unclaimed, st)
		}
	}
	slices.SortStableFunc(claimed, func(a, b *standing) int {
		return cmp.Or(trueFirst(!a.guest, !b.guest), trueFirst(a.pointed, b.pointed),
			trueFirst(floatingIPOn(a.loadBalancer, floating) != nil, floatingIPOn(b.loadBalancer, floating) != nil),
			a.loadBalancer.CreatedAt.Compare(b.loadBalancer.CreatedAt.Time), strings.Compare(a.loadBalancer.ID, b.loadBalancer.ID))
	})
	switch {
	case loc.standing != nil:
	case len(claimed) > 0 && !claimed[0].guest:
		loc.standing, claimed = claimed[0], claimed[1:]
	case s.LoadBalancerID != "":
		loc.standing = heir
	case len(unclaimed) == 1:
		loc.standing = unclaimed[0]
	case len(unclaimed) > 1:
		loc.refusal = fmt.Errorf("load balancers %s and %s both fit the Service: put the right one's ID in the annotation %s",
			unclaimed[0].loadBalancer.ID, unclaimed[1].loadBalancer.ID, spec.IDAnnotation)
	}
	for _, st := range claimed {
		loc.strays = append(loc.strays, st.loadBalancer)
	}
	return loc
}

// portTaken refuses a port-id that names the VIP port of a load balancer, since that would be a way onto its address.
func portTaken(s *spec.Spec, all []openstack.LoadBalancer) error {
	isNamed := func(v openstack.VIP) bool { return v.PortID != "" && strings.EqualFold(v.PortID, s.Placement.PortID) }
	for _, b := range all {
		if slices.ContainsFunc(b.VIPs(), isNamed) {
			return fmt.Errorf("port %s is the VIP of load balancer %s: name a free port in the annotation %sport-id, or share that load balancer with %s",
				s.Placement.PortID, b.ID, spec.Prefix, spec.IDAnnotation)
		}
	}
	return nil
}

// concerning returns a cheap test that lets through every load balancer on which a Service can have a standing:
// one that it names or points at, or that has its name or a claim for it.
func concerning(s *spec.Spec, floating []openstack.FloatingIP) func(openstack.LoadBalancer) bool {
	var ports []string
	for _, f := range floating {
		if s.PointsAt(f.Address) {
			ports = append(ports, f.PortID)
		}
	}
	name, legacyName, key := s.Name(), s.LegacyName(), "/"+s.Key()+"/"
	mayClaim := func(text string) bool { return strings.Contains(text, key) }
	return func(b openstack.LoadBalancer) bool {
		return b.ID == s.LoadBalancerID || b.Name == name || b.Name == legacyName || slices.Contains(ports, b.FloatingPortID()) ||
			mayClaim(b.Description) || slices.ContainsFunc(b.Tags, mayClaim) ||
			s.PointsAt(b.Address) || slices.ContainsFunc(b.AdditionalVIPs, func(v openstack.VIP) bool { return s.PointsAt(v.Address) })
	}
}

// madeAnew reports whether this cluster made a load balancer, and the one that the Service names is gone.
func (c Cluster) madeAnew(b openstack.LoadBalancer, s *spec.Spec, all []openstack.LoadBalancer) bool {
	return !slices.ContainsFunc(all, func(other openstack.LoadBalancer) bool { return other.ID == s.LoadBalancerID }) &&
		slices.ContainsFunc(claimsOn(b), func(found claim) bool { return found.role == role{} && c.is(found.clusterID) })
}

// leftToGuests reports whether a load balancer outlived an earlier Service of this name, for this cluster's guests.
func (c Cluster) leftToGuests(b openstack.LoadBalancer, s *spec.Spec) bool {
	claims := claimsOn(b)
	return len(claims) > 0 && !slices.Contains(b.Tags, s.Name()) &&
		!slices.ContainsFunc(claims, func(found claim) bool { return !c.is(found.clusterID) })
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// serviceTags returns the tags that stand for Services.
func serviceTags(tags []string) []string {
	return slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return !strings.HasPrefix(tag, spec.NamePrefix) })
}

// isOwnTag reports whether a tag stands for the Service.
func (st *standing) isOwnTag(s *spec.Spec, tag string) bool {
	return tag == s.Name() || tag != "" && tag == st.formerName
}

// otherUsers returns the tags of the other Services on the load balancer.
func (st *standing) otherUsers(s *spec.Spec) []string {
	return slices.DeleteFunc(serviceTags(st.loadBalancer.Tags), func(tag string) bool { return st.isOwnTag(s, tag) })
}

// ownsName reports whether a child's name is one that the Service would give.
func (st *standing) ownsName(s *spec.Spec, kind, name string) bool {
	return spec.IsChildName(name, kind, s.Name()) || spec.IsChildName(name, kind, st.formerName)
}

// ownsListener decides by tag. An untagged listener is the Service's only on its own load balancer, and only
// if a controller evidently made it, or if it served one of the Service's ports when that was adopted.
func (st *standing) ownsListener(s *spec.Spec, l openstack.Listener) bool {
	if tags := serviceTags(l.Tags); len(tags) > 0 {
		return st.joined && slices.ContainsFunc(tags, func(tag string) bool { return st.isOwnTag(s, tag) })
	}
	if st.ownsName(s, "listener", l.Name) {
		return st.joined
	}
	if st.guest || !st.adopted {
		return false
	}
	wanted := slices.ContainsFunc(s.Ports, func(port spec.Port) bool { return occupies(l, port) })
	tagless := len(serviceTags(st.loadBalancer.Tags)) == 0
	return wanted || tagless && l.Name == ""
}

// occupies reports whether a listener holds a port. Octavia's HTTP and TLS listeners share TCP's port numbers.
func occupies(l openstack.Listener, port spec.Port) bool {
	transport := l.Protocol
	if transport != "UDP" && transport != "SCTP" {
		transport = "TCP"
	}
	return l.Port == port.Number && transport == string(port.Transport)
}
