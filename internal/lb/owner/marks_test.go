package owner

import (
	"slices"
	"testing"
	"time"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// The samples in this file are in users' clouds. Add samples of a new version, and never change these.

func tagged(tags ...string) openstack.LoadBalancer {
	return openstack.LoadBalancer{OctaviaMeta: openstack.OctaviaMeta{Tags: tags}}
}

func TestClaimsKeepTheirStoredForm(t *testing.T) {
	adopted, guest, adoptedGuest := Role{Adopted: true}, Role{Guest: true}, Role{Guest: true, Adopted: true}
	for stored, test := range map[string]struct {
		owner model.Owner
		role  Role
	}{
		"cleat.v1.created=cluster-a/shop/web/8a452e2e":               {owner: webService},
		"cleat.v1.adopted=cluster-a/shop/web/8a452e2e":               {owner: webService, role: adopted},
		"cleat.v1.guest=cluster-a/shop/web/8a452e2e":                 {owner: webService, role: guest},
		"cleat.v1.adopted-guest=cluster-a/shop/web/8a452e2e":         {owner: webService, role: adoptedGuest},
		"cleat.v1.created=cluster-a/Gateway/shop/web/52bb1b7b":       {owner: webGateway},
		"cleat.v1.adopted=cluster-a/Gateway/shop/web/52bb1b7b":       {owner: webGateway, role: adopted},
		"cleat.v1.guest=cluster-a/Gateway/shop/web/52bb1b7b":         {owner: webGateway, role: guest},
		"cleat.v1.adopted-guest=cluster-a/Gateway/shop/web/52bb1b7b": {owner: webGateway, role: adoptedGuest},
	} {
		id := identify(test.owner)
		relation := id.Unrelated()
		relation.Role = test.role
		if got := relation.Claim(); got != stored {
			t.Errorf("wrote %q, want %q", got, stored)
		}

		read, ok := parseClaim(stored)
		if !ok || read.role != test.role || read.clusterID != "cluster-a" || !id.made(read) {
			t.Errorf("%q is read as %q (%t), want the claim of %s", stored, read, ok, test.owner)
		}
	}
}

func TestAClaimWithoutAKindIsAServicesAndNoOtherKinds(t *testing.T) {
	const ofService = "cleat.v1.created=cluster-a/shop/web/8a452e2e"
	read, _ := parseClaim(ofService)
	owner, ok := model.ParseKey(read.key)
	if !ok || owner.String() != "Service shop/web" {
		t.Errorf("the claim is read as that of %s (%t)", owner, ok)
	}

	// Even with the Service's cluster, name and UID, the kind alone must tell the two apart.
	gateway := webGateway
	gateway.UID = webService.UID
	if identify(gateway).ownsMark(ofService) {
		t.Error("a Gateway takes a Service's claim for its own")
	}
	if identify(webService).ownsMark("cleat.v1.created=cluster-a/Gateway/shop/web/8a452e2e") {
		t.Error("a Service takes a Gateway's claim for its own")
	}
}

func TestOtherMarksAreNoClaims(t *testing.T) {
	claims := claimsOn(tagged(
		"cleat.v1.created=cluster-a/web/8a452e2e",
		"cleat.v1.created=cluster-a/a/b/c/d/8a452e2e",
		"cleat.v2.created=cluster-a/shop/web/8a452e2e",
		"cleat.v1.held=97375646.affinity.b5bea41b",
		"cleat.v1.shared-with=shop",
	))
	if len(claims) > 0 {
		t.Errorf("got the claims %q", claims)
	}
}

func TestWithoutTagsMarksAreStoredInTheDescription(t *testing.T) {
	const mark = "cleat.v1.created=cluster-a/shop/web/8a452e2e"
	var b openstack.LoadBalancer
	b.Description = DescribeWith("Text cleat.v1.held=97375646.affinity.b5bea41b", []string{mark})
	if b.Description != "Text "+mark || !slices.Equal(marksOn(b), []string{mark}) {
		t.Errorf("the description is %q, with the marks %q", b.Description, marksOn(b))
	}
}

func TestHeldMarksKeepTheirStoredFormAndBelongToOneKind(t *testing.T) {
	samples := map[model.Owner]string{
		webService: "cleat.v1.held=97375646.affinity.b5bea41b",
		webGateway: "cleat.v1.held=7b7b738d.affinity.b5bea41b",
	}
	for owner, stored := range samples {
		if got := identify(owner).HeldMark("affinity", "true"); got != stored {
			t.Errorf("wrote %q, want %q", got, stored)
		}
		for reader := range samples {
			if got := identify(reader).ownsMark(stored); got != (reader == owner) {
				t.Errorf("%s owns %q: %t", reader, stored, got)
			}
		}
	}
}

// A member's name holds nothing of the owner, so it is the same for all kinds.
func TestMemberNamesKeepTheirStoredForm(t *testing.T) {
	const draining, standby = "cleat.v1.draining=946681200/node-0", "cleat.v1.standby=node-0"
	start := time.Unix(946681200, 0)
	if got := DrainingName("node-0", start); got != draining {
		t.Errorf("wrote %q, want %q", got, draining)
	}
	if got := StandbyName("node-0"); got != standby {
		t.Errorf("wrote %q, want %q", got, standby)
	}

	for _, name := range []string{draining, standby, "node-0", "946681200/node-0", "cleat.v1.draining=soon/node-0"} {
		since, isDraining := DrainingSince(name)
		if isDraining != (name == draining) || IsStandby(name) != (name == standby) {
			t.Errorf("%q: draining is %t, and standby is %t", name, isDraining, IsStandby(name))
		}
		if isDraining && !since.Equal(start) {
			t.Errorf("%q drains since %s, want %s", name, since, start)
		}
	}
}

func TestRefusalTagsKeepTheirStoredFormAndBelongToOneUID(t *testing.T) {
	const wantFrom, wantUntil = 1700000000, 1700000002
	for owner, stored := range map[model.Owner]string{
		webService: "cleat.v1.refused=8a452e2e.1700000000.1700000002",
		webGateway: "cleat.v1.refused=52bb1b7b.1700000000.1700000002",
	} {
		if got := RefusalTag(owner.UID, wantFrom, wantUntil); got != stored {
			t.Errorf("wrote %q, want %q", got, stored)
		}

		from, until, ok := ParseRefusalTag(owner.UID, stored)
		if !ok || from != wantFrom || until != wantUntil {
			t.Errorf("%q is read as %d to %d (%t)", stored, from, until, ok)
		}
		if _, _, ok := ParseRefusalTag("another-uid", stored); ok {
			t.Errorf("%q is accepted for another UID", stored)
		}
	}
}

func TestASharedWithTagAdmitsOnlyItsNamespace(t *testing.T) {
	for stored, want := range map[string]bool{
		"cleat.v1.shared-with=shop":     true,
		"cleat.v1.shared-with=*":        true,
		"cleat.v1.shared-with=news":     false,
		"cleat.v1.shared-with=shopping": false,
	} {
		for _, owner := range []model.Owner{webService, webGateway} {
			relation := identify(owner).RelationTo(tagged(stored), nil)
			facts := relation.accessFacts(Members{}, model.EmptyDirectory{})
			if facts.admittedByTag != want || facts.unreserved {
				t.Errorf("%s with %q: got %+v, want it reserved, and admitted: %t", owner, stored, facts, want)
			}
		}
	}
}
