package frontend

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"

	"cleat/internal/clip"
	"cleat/internal/fault"
	"cleat/internal/lb/model"
	lbservice "cleat/internal/lb/service"
)

// maxNameBytes is Octavia's limit on names and IDs.
const maxNameBytes = 255

// Over returns the settings, with those that are left out taken from defaults.
func (s ParametersSpec) Over(defaults ParametersSpec) ParametersSpec {
	merged := ParametersSpec{
		Provider:          cmp.Or(s.Provider, defaults.Provider),
		Layer4Provider:    cmp.Or(s.Layer4Provider, defaults.Layer4Provider),
		FlavorID:          cmp.Or(s.FlavorID, defaults.FlavorID),
		AvailabilityZone:  cmp.Or(s.AvailabilityZone, defaults.AvailabilityZone),
		SubnetID:          cmp.Or(s.SubnetID, defaults.SubnetID),
		MemberSubnetID:    cmp.Or(s.MemberSubnetID, defaults.MemberSubnetID),
		Internal:          cmp.Or(s.Internal, defaults.Internal),
		FloatingNetworkID: cmp.Or(s.FloatingNetworkID, defaults.FloatingNetworkID),
		FloatingSubnetID:  cmp.Or(s.FloatingSubnetID, defaults.FloatingSubnetID),
		KeepFloatingIP:    cmp.Or(s.KeepFloatingIP, defaults.KeepFloatingIP),
		SourceRanges:      s.SourceRanges,
		Members:           cmp.Or(s.Members, defaults.Members),
		Timeouts: Timeouts{
			ClientData:    cmp.Or(s.Timeouts.ClientData, defaults.Timeouts.ClientData),
			MemberData:    cmp.Or(s.Timeouts.MemberData, defaults.Timeouts.MemberData),
			MemberConnect: cmp.Or(s.Timeouts.MemberConnect, defaults.Timeouts.MemberConnect),
		},
		Shared: s.Shared || defaults.Shared,
	}
	// A template may leave an empty list behind, which is no wish to admit everyone.
	if len(s.SourceRanges) == 0 {
		merged.SourceRanges = defaults.SourceRanges
	}
	return merged
}

// Validate reports all settings that cannot be used.
func (s ParametersSpec) Validate() error { return errors.Join(s.problems()...) }

func (s ParametersSpec) problems() []error {
	var problems []error
	for _, field := range []struct{ name, value string }{
		{"provider", s.Provider}, {"layer4Provider", s.Layer4Provider},
		{"flavorID", s.FlavorID}, {"availabilityZone", s.AvailabilityZone},
		{"subnetID", s.SubnetID}, {"memberSubnetID", s.MemberSubnetID},
		{"floatingNetworkID", s.FloatingNetworkID}, {"floatingSubnetID", s.FloatingSubnetID},
	} {
		if err := model.CheckLength(field.value, maxNameBytes); err != nil {
			problems = append(problems, fmt.Errorf("the parameter %s: %w", field.name, err))
		}
	}

	if _, err := s.parseSourceRanges(); err != nil {
		problems = append(problems, err)
	}
	if s.Members != "" && s.Members != NodePorts && s.Members != Pods {
		problems = append(problems, fault.Errorf("the parameter members is %q", clip.Quote(string(s.Members))).
			WithChoices(string(NodePorts), string(Pods)))
	}
	return append(problems, s.Timeouts.problems()...)
}

func (t Timeouts) problems() []error {
	var problems []error
	for _, field := range []struct {
		name  string
		value *int
	}{{"clientData", t.ClientData}, {"memberData", t.MemberData}, {"memberConnect", t.MemberConnect}} {
		if value := valueOr(field.value, 0); value < 0 || value > math.MaxInt32 {
			problems = append(problems, fault.Errorf("the parameter timeouts.%s is %d", field.name, value).
				WithFix("use milliseconds from 0 to %d", math.MaxInt32))
		}
	}
	return problems
}

func (s ParametersSpec) parseSourceRanges() ([]netip.Prefix, error) {
	ranges, err := lbservice.ParseRanges(s.SourceRanges, 1)
	if err != nil {
		return nil, fmt.Errorf("the parameter sourceRanges %w", err)
	}
	return ranges, nil
}

// ListenerTimeouts returns nil unless one of the time limits is set.
func (s ParametersSpec) ListenerTimeouts() *model.Timeouts {
	if s.Timeouts == (Timeouts{}) {
		return nil
	}
	timeouts := model.DefaultTimeouts()
	timeouts.ClientData = valueOr(s.Timeouts.ClientData, timeouts.ClientData)
	timeouts.MemberData = valueOr(s.Timeouts.MemberData, timeouts.MemberData)
	timeouts.MemberConnect = valueOr(s.Timeouts.MemberConnect, timeouts.MemberConnect)
	return &timeouts
}

func valueOr[T any](value *T, absent T) T {
	if value == nil {
		return absent
	}
	return *value
}
