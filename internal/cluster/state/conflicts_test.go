package state

import (
	"net/netip"
	"testing"
)

func TestNamingTheAPIsAddressKeepsItForGood(t *testing.T) {
	store, ctx := folderStore(t, ""), t.Context()
	created(t, store, "dev")
	c := loaded(t, store)
	ok(t, c.Change(ctx, func(r *Record) {
		r.Layout = Layout{Network: c.Spec.Network, API: c.Spec.API, PublicAddress: netip.MustParseAddr("192.0.2.7")}
		r.Resources["floating-ip"], r.Initialised = Resource{ID: "f"}, true
	}))

	wantError(t, c.Replace(ctx, []byte(specText+"api: {floatingIP: 192.0.2.8}")), "api.floatingIP cannot change")
	ok(t, c.Replace(ctx, []byte(specText+"api: {floatingIP: 192.0.2.7}")))
	if c.Record().Has("floating-ip") {
		t.Error("a delete would still release the address")
	}
	wantError(t, c.Replace(ctx, []byte(specText)), "api.floatingIP cannot change")
}
