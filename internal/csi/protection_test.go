package csi

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"cleat/internal/sim"
)

//nolint:gocritic // a key has a stray space on purpose
func TestMisspeltEncryptionIsRefused(t *testing.T) {
	runSim(t, "in a StorageClass", setup{}, func(r *rig) {
		for key, value := range (params{
			"encryption": "true", "Encrypted": "true", "encrypt": "yes", "encrypted ": "true", "enable-encryption": "on",
			"encyrpted":                          "true", //nolint:misspell // a typo that users make
			"cinder.csi.openstack.org/encrypted": "true", "luks": "1", "volumeType": "LUKS", "kmsKeyId": "key",
		}) {
			r.wantNoWrites(func() {
				r.want(errOf(r.create("pvc", class(params{key: value}))), codes.InvalidArgument, key, `encrypted: "true"`)
			})
		}
	})
	runSim(t, "but not one that asks for none, or is met", setup{}, func(r *rig) {
		r.provision("off", class(params{"encryption": "false"}))
		r.provision("met", class(params{"encryption": "true", "encrypted": "true", "type": "luks"}))
	})
}

func TestUnknownParametersAreLoggedWithoutTheirValues(t *testing.T) {
	runSim(t, "of both kinds of class", setup{}, func(r *rig) {
		log := &logBuffer{}
		r.options.Log = slog.New(slog.NewTextHandler(log, nil))
		id := r.provision("pvc", class(params{"availabilitty": "hush", "fsType": "xfs", claimNameKey: "data"}))
		must(r.snapshot("s", id, params{"forcecreate": "hush"}))(r.t)

		wantText(r.t, log.String(), "availabilitty", "availability", "forcecreate", "force-create")
		if text := log.String(); strings.Contains(text, "hush") || strings.Contains(text, "fsType") {
			r.t.Errorf("the log has too much:\n%s", text)
		}
	})
}

func TestASnapshotClassGetsTheProtectionThatItAsksFor(t *testing.T) {
	runSim(t, "a backup, and encryption", setup{}, func(r *rig) {
		plain, secret := r.provision("plain"), r.provision("secret", class(params{"type": "luks"}))
		r.wantNoWrites(func() {
			for _, parameters := range []params{{"Type": "backup"}, {"snapshotType": "Backup"}, {"backup": "true"}} {
				r.want(errOf(r.snapshot("s", plain, parameters)), codes.InvalidArgument, "type: backup")
			}
			r.want(errOf(r.snapshot("s", plain, params{"encrypted": "true"})), codes.InvalidArgument, "not encrypted")
		})
		must(r.snapshot("s", secret, params{"encrypted": "true"}))(r.t)
	})
}

func TestEncryptionIsNotDroppedUnasked(t *testing.T) {
	migrate := func(to string) params { return params{"type": to, "migration-policy": "on-demand"} }
	runSim(t, "by a retype", setup{}, func(r *rig) {
		r.cloud.AddVolumeType(sim.VolumeType{Name: "vault", Encrypted: true})
		id := r.provision("pvc", class(params{"type": "luks"}))
		r.wantNoWrites(func() { r.want(r.modify(id, migrate("fast")), codes.FailedPrecondition, `encrypted: "false"`) })
		r.want(r.modify(id, params{"type": "fast"}), codes.FailedPrecondition)

		r.provision("witness", class(params{"type": "vault"}))
		r.want(r.modify(id, migrate("vault")), codes.OK)
		same(r.t, "encrypted", r.stored(id).Encrypted, true)

		consent := migrate("fast")
		consent["encrypted"] = "false"
		r.want(r.modify(id, consent), codes.OK)
	})
	runSim(t, "by a VolumeAttributesClass that demands it", setup{}, func(r *rig) {
		demand := params{"type": "fast", "encrypted": "true"}
		withDemand := func(q *spec.CreateVolumeRequest) { q.MutableParameters = demand }
		r.want(errOf(r.create("pvc", withDemand)), codes.InvalidArgument, "does not encrypt")
		id := r.provision("pvc")
		r.wantNoWrites(func() { r.want(r.modify(id, demand), codes.FailedPrecondition, "encrypt") })
	})
	runSim(t, "by a clone or a restore", setup{}, func(r *rig) {
		id := r.provision("pvc", class(params{"type": "luks"}))
		for _, source := range []option{cloneOf(id), restoreOf(must(r.snapshot("s", id, nil))(r.t))} {
			r.want(errOf(r.create("copy", source, class(params{"type": "fast"}))), codes.InvalidArgument, "encrypt")
		}
		r.wantLeft(1, 1, 0)
	})
}

func TestParametersHaveLimits(t *testing.T) {
	runSim(t, "in number and length", setup{}, func(r *rig) {
		many := params{}
		for i := range 513 {
			many[fmt.Sprint("key-", i)] = ""
		}
		long := strings.Repeat("x", 200_000)
		for _, parameters := range []params{many, {long: ""}, {"type": long}} {
			for _, err := range []error{
				errOf(r.create("pvc", class(parameters))),
				errOf(r.snapshot("s", unknownID, parameters)),
				r.modify(unknownID, parameters),
			} {
				r.want(err, codes.InvalidArgument, "at most")
				same(r.t, "the error is short", len(err.Error()) < 500, true)
			}
		}
		same(r.t, "requests", len(r.cloud.Requests()), 0)
	})
}

func TestErrorsAndLogLinesAreBounded(t *testing.T) {
	t.Parallel()
	s := newTestbed(t, sim.Options{})
	d, long := s.start("--cloud-config="+s.conf), strings.Repeat("é", 200_000)
	for _, err := range []error{
		errOf(d.CreateVolume(t.Context(), claim(long))),
		errOf(d.ControllerGetVolume(t.Context(), &spec.ControllerGetVolumeRequest{VolumeId: long})),
		errOf(d.NodeUnstageVolume(t.Context(), &spec.NodeUnstageVolumeRequest{VolumeId: long, StagingTargetPath: long})),
	} {
		same(t, "there is a short error", err != nil && len(err.Error()) < 3000, true)
	}
	same(t, "the log is short", len(d.log.String()) < 20_000, true)
}
