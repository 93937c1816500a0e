package infra

import (
	"context"
	"testing"
	"testing/synctest"

	"cleat/internal/cluster/state"
	"cleat/internal/sim"
)

func TestANameAloneProvesNoOwnership(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		ownershipFacts
		want ownership
	}{
		"a name alone":                          {ownershipFacts{}, unproven},
		"a name, and a record that is behind":   {ownershipFacts{recordIsOld: true}, unrecorded},
		"one of two such":                       {ownershipFacts{recordIsOld: true, notUnique: true}, unproven},
		"a server's or an address's mark alone": {ownershipFacts{recordIsOld: true, mustBeAttached: true}, unproven},
		"connected to the rest":                 {ownershipFacts{attached: true, mustBeAttached: true}, unrecorded},
		"one of two that are connected":         {ownershipFacts{attached: true, notUnique: true}, ambiguous},
		"beside the recorded one": {
			ownershipFacts{attached: true, keyOccupied: true, recordIsOld: true}, foreignCopy,
		},
		"on another's port": {
			ownershipFacts{attachedElsewhere: true, recordIsOld: true}, foreignCopy,
		},
		"on another's port, with an open create": {
			ownershipFacts{attachedElsewhere: true, createUnanswered: true}, foreignCopy,
		},
		"the same, beside the recorded one": {
			ownershipFacts{attachedElsewhere: true, createUnanswered: true, keyOccupied: true}, foreignCopy,
		},
		"the result of an open create": {
			ownershipFacts{createUnanswered: true, mustBeAttached: true}, createResult,
		},
		"a second result of a create that was twice": {ownershipFacts{createUnanswered: true, keyOccupied: true}, duplicate},
	} {
		same(t, name, decideOwnership(test.ownershipFacts), test.want)
	}
}

func TestAClustersIDComesFromProofOrFromTheUser(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cloud := sim.New(sim.Options{})
		namesake := newScene(t, cloud, t.TempDir(), small).create()
		s := newScene(t, cloud, t.TempDir(), small).create()
		ours, theirs := s.record().ID, namesake.record().ID
		resolveID := func(given string, withSecrets bool) (id string, err error) {
			err = s.with(t.Context(), func(ctx context.Context, p *Provisioner) (err error) {
				var secrets *state.Secrets
				if withSecrets {
					secrets, err = p.cluster.Secrets(ctx)
					s.ok(err)
				}
				id, err = ResolveClusterID(ctx, p.cloud, testName, given, secrets)
				return err
			})
			return id, err
		}

		_, err := resolveID("", true)
		wantWords(t, err, "has nothing of a cluster named", "--unregister")
		namesake.update()
		_, err = resolveID("", true)
		wantWords(t, err, theirs+", with 2 servers", "--cluster-id")

		s.update()
		id, err := resolveID("", true)
		s.ok(err)
		same(t, "the ID that a server's key proves", id, ours)

		s.join()
		_, err = resolveID("", true)
		wantWords(t, err, ours, theirs, "--cluster-id")
		_, err = resolveID("0123456789ab", false)
		wantWords(t, err, `--cluster-id is "0123456789ab"`, ours)
		id, err = resolveID(ours, false)
		s.ok(err)
		same(t, "the ID that the user gave", id, ours)
	})
}
