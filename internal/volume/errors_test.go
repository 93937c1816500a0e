package volume

import (
	"errors"
	"strings"
	"testing"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// The kind becomes the driver's gRPC code, and the doctor shows the fix apart from the problem.
func TestAnErrorCarriesBothItsKindAndItsFix(t *testing.T) {
	_, classErr := ReviewClass(map[string]string{"encryption": "true"})
	cloudZones := zones{storage: []string{"az1"}, compute: []string{"az1", "az2"}}
	_, zoneErr := cloudZones.choose(Placement{Requisite: []string{"az2"}}, "", false)
	tooLarge := &openstack.Error{Service: openstack.Cinder, Kind: openstack.Quota, Message: "Maximum allowable size"}

	for name, c := range map[string]struct {
		err, kind error
		fix       string
	}{
		"a misspelt parameter": {err: classErr, kind: ErrInvalid, fix: `write encrypted: "true"`},
		"a zone without disks": {err: zoneErr, kind: ErrExhausted, fix: "set the parameter availability"},
		"the cloud's refusal":  {err: explainRefusedSize(tooLarge), kind: ErrOutOfRange, fix: "ask for a size"},
		"an unknown type": {
			err:  unknownType("ssd", []openstack.VolumeType{{Name: "fast"}}),
			kind: ErrInvalid,
			fix:  `one of ["fast"]`,
		},
	} {
		if !isKind(c.err, c.kind) {
			t.Errorf("%s: the kind is %q, want %q", name, KindOf(c.err), c.kind)
		}
		found, ok := errors.AsType[*fault.Error](c.err)
		if !ok || !strings.Contains(found.Fix, c.fix) || strings.Contains(fault.Problem(c.err), c.fix) {
			t.Errorf("%s: want %q in the fix and not in the problem of: %v", name, c.fix, c.err)
		}
	}
}
