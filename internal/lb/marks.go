package lb

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/lb/spec"
	"cleat/internal/openstack"
)

// This file holds every format that is stored in the cloud. All carry their version, and must stay readable.
const (
	markPrefix     = "cleat.v1."
	heldPrefix     = markPrefix + "held="     // then SERVICE-HASH.TOPIC.VALUE-HASH
	drainingPrefix = markPrefix + "draining=" // then UNIX-TIME/NODE, as a member's name
	standbyPrefix  = markPrefix + "standby="  // then NODE, as the name of a member that cleat has made a backup
	// sharedPrefix is followed by a namespace, or *. cleat only reads this tag; an operator sets it.
	sharedPrefix = markPrefix + "shared-with="
	// refusedFormat is a port's tag: the hash of a Service's UID, and the Unix times between which its request was refused.
	refusedFormat = markPrefix + "refused=%s.%d.%d"
)

// Cluster is the identity of the cluster whose Services are served.
type Cluster struct {
	Name string
	// IDs all count as this cluster's. The first is written on new resources.
	IDs []string
	// PodRanges are those of --cluster-cidr, if that is given.
	PodRanges []netip.Prefix
}

func (c Cluster) is(id string) bool { return slices.Contains(c.IDs, id) }

// role is how a Service came to use a load balancer.
type role struct {
	// guest is set for a Service that shares a load balancer which was not made for it.
	guest bool
	// adopted is set if the Service used it before cleat ran.
	adopted bool
}

func (r role) String() string {
	switch r {
	case role{guest: true, adopted: true}:
		return "adopted-guest"
	case role{guest: true}:
		return "guest"
	case role{adopted: true}:
		return "adopted"
	default:
		return "created"
	}
}

// claim says that one Service of one cluster uses a load balancer: cleat.v1.ROLE=CLUSTER-ID/NAMESPACE/NAME/UID-HASH.
type claim struct {
	role
	clusterID, key, uidHash string
}

func (c claim) mark() string {
	return markPrefix + c.String() + "=" + c.clusterID + "/" + c.key + "/" + c.uidHash
}

// made reports whether a claim is this cluster's for the Service. The Service's UID shows that even after the
// cluster's identity has changed.
func (c Cluster) made(found claim, names spec.Names) bool {
	return found.key == names.Key() && (c.is(found.clusterID) || found.uidHash == shortHash(names.UID))
}

func parseClaim(mark string) (claim, bool) {
	for _, r := range []role{{}, {adopted: true}, {guest: true}, {guest: true, adopted: true}} {
		value, ok := strings.CutPrefix(mark, markPrefix+r.String()+"=")
		if parts := strings.Split(value, "/"); ok && len(parts) == 4 {
			return claim{r, parts[0], parts[1] + "/" + parts[2], parts[3]}, true
		}
	}
	return claim{}, false
}

func isMark(text string) bool { return strings.HasPrefix(text, markPrefix) }

// marksOn returns cleat's tags. An Octavia without tags has them at the end of the description.
func marksOn(b openstack.LoadBalancer) []string {
	return slices.DeleteFunc(slices.Concat(b.Tags, strings.Fields(b.Description)), func(text string) bool { return !isMark(text) })
}

func claimsOn(b openstack.LoadBalancer) []claim {
	var claims []claim
	for _, mark := range marksOn(b) {
		if c, ok := parseClaim(mark); ok {
			claims = append(claims, c)
		}
	}
	return claims
}

// describeWith replaces the marks in a description, shortening its text to make room.
func describeWith(description string, marks []string) string {
	text := strings.Join(slices.DeleteFunc(strings.Fields(description), isMark), " ")
	suffix := " " + strings.Join(marks, " ")
	return spec.Cut(strings.TrimSpace(spec.Cut(text, spec.MaxText-len(suffix))+suffix), spec.MaxText)
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// heldMark records that one request of a Service was unmet at the takeover. It lapses when value changes.
func heldMark(names spec.Names, topic, value string) string {
	return heldPrefix + shortHash(names.Key()) + "." + topic + "." + shortHash(value)
}

// belongsTo reports whether a mark is this cluster's claim for the Service, or holds one of its requests.
func (c Cluster) belongsTo(mark string, names spec.Names) bool {
	if found, ok := parseClaim(mark); ok {
		return c.made(found, names)
	}
	return strings.HasPrefix(mark, heldPrefix+shortHash(names.Key())+".")
}

// floatingIPDescription ends in [cleat.v1 CLUSTER-ID/SERVICE-UID], since Neutron takes no tags at creation.
func (c Cluster) floatingIPDescription(names spec.Names) string {
	mark := " [cleat.v1 " + c.IDs[0] + "/" + names.UID + "]"
	return spec.Cut(names.FloatingIPDescription(), spec.MaxText-len(mark)) + mark
}

const (
	// keptPhrase replaces spec.FloatingIPPhrase, on which cloud-provider-openstack would release the address.
	keptPhrase = "Kept for Kubernetes Service "
	// keptUnmarkedPhrase starts the description that cleat gave a kept address before there was keptMark.
	keptUnmarkedPhrase = "Kept from Kubernetes Service "
	keptMark           = " [cleat.v1.keep "
)

var floatingIPMark = regexp.MustCompile(` \[cleat\.v1(?:\.keep)? ([^/\s]+)/(\S*)\]$`)

// allocation is what a floating IP's description says of its origin. It is empty for an address that a user made.
type allocation struct {
	key, clusterName string // the Service
	clusterID, uid   string // empty unless cleat made it or marked it as kept
	kept             bool
}

func allocationOf(f openstack.FloatingIP) allocation {
	text := f.Description
	a := allocation{kept: strings.Contains(text, keptMark) || strings.HasPrefix(text, keptUnmarkedPhrase)}
	if mark := floatingIPMark.FindStringSubmatch(text); mark != nil {
		text, a.clusterID, a.uid = strings.TrimSuffix(text, mark[0]), mark[1], mark[2]
	}
	for _, phrase := range []string{spec.FloatingIPPhrase, keptPhrase} {
		if rest, ok := strings.CutPrefix(text, phrase); ok {
			a.key, a.clusterName, _ = strings.Cut(rest, " from cluster ")
		}
	}
	return a
}

// byController reports whether a controller allocated the address, and not a user.
func (a allocation) byController() bool { return a.key != "" || a.clusterID != "" }

// keptDescription ends in [cleat.v1.keep CLUSTER-ID/SERVICE-UID]. It goes on naming the Service that the address was
// allocated for, and names the one that asks to keep it only where the present description is silent.
func (c Cluster) keptDescription(a allocation, asker spec.Names) string {
	mark := keptMark + cmp.Or(a.clusterID, c.IDs[0]) + "/" + cmp.Or(a.uid, asker.UID) + "]"
	text := keptPhrase + cmp.Or(a.key, asker.Key()) + " from cluster " + cmp.Or(a.clusterName, c.Name)
	return spec.Cut(text, spec.MaxText-len(mark)) + mark
}

// allocatedFor reports whether an address is the Service's to use. It gives no right to release: see releaseRules.
// Without the Service's UID a description is only a name; the address must then be in use by the Service too.
func (c Cluster) allocatedFor(f openstack.FloatingIP, s *spec.Spec, onItsLoadBalancer bool) bool {
	a := allocationOf(f)
	switch {
	case a.uid == s.UID && a.uid != "":
		return true
	case a.uid != "" && !c.is(a.clusterID):
		return false
	default:
		return a.key == s.Key() && (onItsLoadBalancer || s.PointsAt(f.Address))
	}
}
