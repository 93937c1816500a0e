package owner

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"cleat/internal/clip"
	"cleat/internal/openstack"
)

// A mark is a tag or a name in one of cleat's own formats. Each carries its version, and must stay readable.
const (
	markPrefix = "cleat.v1."
	// heldPrefix is followed by OWNER-HASH.TOPIC.VALUE-HASH, in a tag of a load balancer.
	heldPrefix = markPrefix + "held="
	// sharedPrefix is followed by a namespace or *, in a tag of a load balancer. An operator sets it; cleat only reads it.
	sharedPrefix = markPrefix + "shared-with="
	// drainingPrefix is followed by UNIX-TIME/NODE, as the name of a member that gets no new connections.
	drainingPrefix = markPrefix + "draining="
	// standbyPrefix is followed by NODE, as the name of a member that cleat has made a backup.
	standbyPrefix = markPrefix + "standby="
	// refusedPrefix is followed by UID-HASH.UNIX-TIME.UNIX-TIME, in a tag of the port that a refused create has left.
	refusedPrefix = markPrefix + "refused="
	// PolicyName is the name of every policy that cleat makes. Its listener shows whose it is.
	PolicyName = markPrefix + "policy"
)

// IsMark reports whether a tag is in one of cleat's formats.
func IsMark(text string) bool { return strings.HasPrefix(text, markPrefix) }

// marksOn returns the marks of a load balancer. Where Octavia has no tags, they are at the end of the description.
func marksOn(b openstack.LoadBalancer) []string {
	words := slices.Concat(b.Tags, strings.Fields(b.Description))
	return slices.DeleteFunc(words, func(word string) bool { return !IsMark(word) })
}

// DescribeWith replaces the marks in a description, and shortens its text to make room for them.
func DescribeWith(description string, marks []string) string {
	text := strings.Join(slices.DeleteFunc(strings.Fields(description), IsMark), " ")
	suffix := " " + strings.Join(marks, " ")
	text = clip.End(text, MaxText-len(suffix))
	return clip.End(strings.TrimSpace(text+suffix), MaxText)
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// longHash is for a text that one user could choose so that its hash is that of another user's.
func longHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// Role is how an owner came to use a load balancer. Its zero value is that of the one for which cleat created it.
type Role struct {
	// Guest is set for an owner that shares a load balancer which was not made for it.
	Guest bool
	// Adopted is set if the owner used the load balancer before cleat ran.
	Adopted bool
}

// Created reports whether cleat made the load balancer for this owner.
func (r Role) Created() bool { return r == Role{} }

// String gives the role as a claim stores it.
func (r Role) String() string {
	switch {
	case r.Guest && r.Adopted:
		return "adopted-guest"
	case r.Guest:
		return "guest"
	case r.Adopted:
		return "adopted"
	default:
		return "created"
	}
}

// claim is the mark which says that one object of one cluster uses a load balancer. It is stored as
// cleat.v1.ROLE=CLUSTER-ID/KEY/UID-HASH, where KEY is the owner's Key and has a kind unless that is Service.
type claim struct {
	role      Role
	clusterID string
	key       string
	uidHash   string
}

func (c claim) String() string {
	return markPrefix + c.role.String() + "=" + c.clusterID + "/" + c.key + "/" + c.uidHash
}

func parseClaim(mark string) (claim, bool) {
	for _, role := range []Role{{}, {Adopted: true}, {Guest: true}, {Guest: true, Adopted: true}} {
		value, hasRole := strings.CutPrefix(mark, markPrefix+role.String()+"=")
		if !hasRole {
			continue
		}

		parts := strings.Split(value, "/")
		if len(parts) != 4 && len(parts) != 5 {
			return claim{}, false
		}
		last := len(parts) - 1
		return claim{role: role, clusterID: parts[0], key: strings.Join(parts[1:last], "/"), uidHash: parts[last]}, true
	}
	return claim{}, false
}

func claimsOn(b openstack.LoadBalancer) []claim {
	var claims []claim
	for _, mark := range marksOn(b) {
		if found, ok := parseClaim(mark); ok {
			claims = append(claims, found)
		}
	}
	return claims
}

// made reports whether a claim is the one that this cluster has made for the owner. The owner's UID shows that even
// after the cluster's ID has changed.
func (id *Identity) made(found claim) bool {
	if found.key != id.key {
		return false
	}
	return id.cluster.hasID(found.clusterID) || found.uidHash == shortHash(id.want.Owner.UID)
}

// HeldMark records that one request of the owner was already unmet at the takeover. The mark no longer matches once
// the value changes.
func (id *Identity) HeldMark(topic, value string) string {
	return id.heldPrefix() + topic + "." + shortHash(value)
}

func (id *Identity) heldPrefix() string { return heldPrefix + shortHash(id.key) + "." }

// ownsMark reports whether a mark is the owner's claim, or holds back one of its requests.
func (id *Identity) ownsMark(mark string) bool {
	if found, ok := parseClaim(mark); ok {
		return id.made(found)
	}
	return strings.HasPrefix(mark, id.heldPrefix())
}

// DrainingName is the name of a Node's member that has had no new connections since a time.
func DrainingName(node string, since time.Time) string {
	return clip.End(fmt.Sprintf("%s%d/%s", drainingPrefix, since.Unix(), node), MaxText)
}

// DrainingSince undoes DrainingName.
func DrainingSince(memberName string) (since time.Time, draining bool) {
	value, hasPrefix := strings.CutPrefix(memberName, drainingPrefix)
	seconds, _, _ := strings.Cut(value, "/")
	unix, err := strconv.ParseInt(seconds, 10, 64)
	return time.Unix(unix, 0), hasPrefix && err == nil
}

// StandbyName is the name of a Node's member that cleat has made a backup.
func StandbyName(node string) string { return clip.End(standbyPrefix+node, MaxText) }

// IsStandby reports whether StandbyName has made a member's name.
func IsStandby(memberName string) bool { return strings.HasPrefix(memberName, standbyPrefix) }

// RefusalTag records that Octavia refused a create for an owner between two Unix times.
func RefusalTag(uid string, from, until int64) string {
	return fmt.Sprintf("%s%s.%d.%d", refusedPrefix, shortHash(uid), from, until)
}

// ParseRefusalTag undoes RefusalTag. It accepts only a tag of the owner with that UID.
func ParseRefusalTag(uid, tag string) (from, until int64, ok bool) {
	_, err := fmt.Sscanf(tag, refusedPrefix+shortHash(uid)+".%d.%d", &from, &until)
	return from, until, err == nil
}
