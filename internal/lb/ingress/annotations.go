package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/clip"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// Prefix starts the annotations of octavia-ingress-controller.
const Prefix = "octavia.ingress.kubernetes.io/"

// The names under Prefix. The last is cleat's own.
const (
	internalName      = "internal"
	floatingIPName    = "floatingip"
	keepName          = "keep-floatingip"
	rangesName        = "whitelist-source-range"
	clientDataName    = "timeout-client-data"
	memberDataName    = "timeout-member-data"
	memberConnectName = "timeout-member-connect"
	tcpInspectName    = "timeout-tcp-inspect"
	redirectName      = "ssl-redirect"
)

// AnnotationNames lists what is understood under Prefix.
func AnnotationNames() []string {
	return []string{
		internalName, floatingIPName, keepName, rangesName,
		clientDataName, memberDataName, memberConnectName, tcpInspectName, redirectName,
	}
}

// annotations holds what those of one Ingress ask for. A field that they do not set is zero.
type annotations struct {
	internal     *bool
	floatingIP   netip.Addr
	keep         *bool
	sourceRanges []netip.Prefix
	// rangesKey is the annotation that sourceRanges come from.
	rangesKey                                         string
	clientData, memberData, memberConnect, tcpInspect *int
	redirect                                          *bool
	isCanary                                          bool

	// malformed describes the annotations that cannot be read.
	malformed []error
	// addressInDoubt tells that one of those may be meant to choose or keep the address.
	addressInDoubt bool
	// unmet describes those without whose effect the Ingress must not be served.
	unmet []error
	// ignored describes those that have no effect.
	ignored []error
}

func readAnnotations(all map[string]string) *annotations {
	a := &annotations{}
	// In reverse, so that the annotations under Prefix come before those of ingress-nginx.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(all))) {
		text := strings.TrimSpace(all[key])
		if name, ok := strings.CutPrefix(key, Prefix); ok && text != "" {
			a.read(name, text)
		}
		if name, ok := nginxName(key); ok && text != "" {
			a.readNginx(key, name, text)
		}
	}
	a.readThoseOfServices(all)
	return a
}

// readThoseOfServices takes the safe side where an annotation that restricts a Service or keeps its address is on an
// Ingress, and none of the Ingress's own settles the matter.
func (a *annotations) readThoseOfServices(all map[string]string) {
	const keepKey = lbservice.Prefix + keepName
	misplaced := func(key, meant string) error {
		return fault.Errorf("annotation %s is only for Services", key).WithFix("write %s, or remove it", Prefix+meant)
	}
	isOn := func(key string) bool {
		value, err := strconv.ParseBool(strings.TrimSpace(all[key]))
		return err == nil && value
	}

	if a.internal == nil && isOn(lbservice.InternalAnnotation) {
		a.malformed = append(a.malformed, misplaced(lbservice.InternalAnnotation, internalName))
		a.addressInDoubt = true
	}
	if key := corev1.AnnotationLoadBalancerSourceRangesKey; a.rangesKey == "" && strings.TrimSpace(all[key]) != "" {
		a.malformed = append(a.malformed, misplaced(key, rangesName))
	}
	if a.keep == nil && isOn(keepKey) {
		a.keep = new(true)
		a.ignored = append(a.ignored, misplaced(keepKey, keepName))
	}
}

func (a *annotations) read(name, text string) {
	key := Prefix + name
	switch name {
	case internalName:
		a.internal = a.boolean(key, text)
		a.addressInDoubt = a.addressInDoubt || a.internal == nil
	case keepName:
		a.keep = a.boolean(key, text)
		a.addressInDoubt = a.addressInDoubt || a.keep == nil
	case floatingIPName:
		a.readFloatingIP(key, text)
	case rangesName:
		a.readRanges(key, lbservice.SplitRanges(text))
	case clientDataName:
		a.clientData = a.milliseconds(key, text)
	case memberDataName:
		a.memberData = a.milliseconds(key, text)
	case memberConnectName:
		a.memberConnect = a.milliseconds(key, text)
	case tcpInspectName:
		a.tcpInspect = a.milliseconds(key, text)
	case redirectName:
		a.redirect = a.boolean(key, text)
	default:
		a.readUnknown(name)
	}
}

func (a *annotations) reject(key, text, accepts string) {
	a.malformed = append(a.malformed,
		fault.Errorf("annotation %s is %q", key, clip.Quote(text)).WithSetting(key).WithFix("use %s", accepts))
}

func (a *annotations) boolean(key, text string) *bool {
	value, err := strconv.ParseBool(text)
	if err != nil {
		a.reject(key, text, "true or false")
		return nil
	}
	return &value
}

func (a *annotations) milliseconds(key, text string) *int {
	value, err := strconv.Atoi(text)
	if err != nil || value < 0 || value > math.MaxInt32 {
		a.reject(key, text, fmt.Sprintf("milliseconds from 0 to %d", math.MaxInt32))
		return nil
	}
	return &value
}

func (a *annotations) readFloatingIP(key, text string) {
	address, err := netip.ParseAddr(text)
	if err != nil || !address.Is4() {
		a.reject(key, text, "one IPv4 address")
		a.addressInDoubt = true
		return
	}
	a.floatingIP = address
}

func (a *annotations) readRanges(key string, items []string) {
	ranges, err := lbservice.ParseRanges(items, listenerCount)
	switch {
	case err != nil:
		a.malformed = append(a.malformed, fmt.Errorf("annotation %s %w", key, err))
	case a.rangesKey == "":
		a.sourceRanges, a.rangesKey = ranges, key
	case !slices.Equal(ranges, a.sourceRanges):
		a.malformed = append(a.malformed,
			fault.Errorf("the annotations %s and %s admit different clients", a.rangesKey, key).WithFix("remove one"))
	}
}

// readUnknown takes the safe side where a misspelt name may be meant to restrict or to keep something.
func (a *annotations) readUnknown(name string) {
	meant := config.Nearest(name, AnnotationNames())
	if strings.Contains(name, "source") {
		meant = rangesName
	}

	switch meant {
	case "":
		a.ignored = append(a.ignored, fmt.Errorf("annotation %s is not known and has no effect", Prefix+name))
	case internalName, rangesName:
		a.malformed = append(a.malformed, fault.Errorf("annotation %s is not known, and may be meant to restrict",
			Prefix+name).WithFix("write %s, or remove it", Prefix+meant))
		a.addressInDoubt = a.addressInDoubt || meant == internalName
	case keepName:
		a.keep = cmp.Or(a.keep, new(true))
		fallthrough
	default:
		a.ignored = append(a.ignored,
			fault.Errorf("annotation %s is not known", Prefix+name).WithFix("did you mean %q?", meant))
	}
}

// redirectsToHTTPS reports whether plain requests for the TLS hosts get a redirect, in place of the backend's answer.
func (a *annotations) redirectsToHTTPS() bool { return a.redirect == nil || *a.redirect }

func (a *annotations) hasTimeouts() bool {
	return cmp.Or(a.clientData, a.memberData, a.memberConnect, a.tcpInspect) != nil
}

// timeoutsOver returns the time limits of the class, with those of the annotations in their place. Nil is the default.
func (a *annotations) timeoutsOver(class *model.Timeouts) *model.Timeouts {
	if !a.hasTimeouts() {
		return class
	}
	base := cmp.Or(class, new(model.DefaultTimeouts()))
	return &model.Timeouts{
		ClientData:    *cmp.Or(a.clientData, &base.ClientData),
		MemberData:    *cmp.Or(a.memberData, &base.MemberData),
		MemberConnect: *cmp.Or(a.memberConnect, &base.MemberConnect),
		TCPInspect:    *cmp.Or(a.tcpInspect, &base.TCPInspect),
	}
}
