package owner

import (
	"testing"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
)

// The samples in this file are in users' clouds. Add samples of a new version, and never change these.

func TestFloatingIPDescriptionsKeepTheirStoredForm(t *testing.T) {
	for owner, stored := range map[model.Owner]struct{ key, allocated, kept string }{
		webService: {
			key: "shop/web",
			allocated: "Floating IP for Kubernetes external service shop/web from cluster kubernetes " +
				"[cleat.v1 cluster-a/cluster-a-web]",
			kept: "Kept for Kubernetes Service shop/web from cluster kubernetes " +
				"[cleat.v1.keep cluster-a/cluster-a-web]",
		},
		webGateway: {
			key: "Gateway/shop/web",
			allocated: "Floating IP for Kubernetes object Gateway/shop/web from cluster kubernetes " +
				"[cleat.v1 cluster-a/gateway-uid]",
			kept: "Kept for Kubernetes object Gateway/shop/web from cluster kubernetes " +
				"[cleat.v1.keep cluster-a/gateway-uid]",
		},
	} {
		id := identify(owner)
		for kept, text := range map[bool]string{false: stored.allocated, true: stored.kept} {
			if got := id.NewDescription(kept); got != text {
				t.Errorf("wrote %q, want %q", got, text)
			}

			address := openstack.FloatingIP{Description: text}
			want := Allocation{
				Key: stored.key, ClusterName: "kubernetes", ClusterID: "cluster-a", UID: owner.UID, Kept: kept,
			}
			if got := AllocationOf(address); got != want {
				t.Errorf("%q is read as %+v, want %+v", text, got, want)
			}
			if got := id.KeptDescription(address); got != stored.kept {
				t.Errorf("%q is kept as %q, want %q", text, got, stored.kept)
			}
		}
	}
}

func TestDescriptionsWithoutAMarkStayReadable(t *testing.T) {
	for text, want := range map[string]Allocation{
		"Floating IP for Kubernetes external service shop/web from cluster kubernetes": {
			Key: "shop/web", ClusterName: "kubernetes",
		},
		"Kept from Kubernetes Service shop/web": {Kept: true},
		"mine":                                  {},
	} {
		if got := AllocationOf(openstack.FloatingIP{Description: text}); got != want {
			t.Errorf("%q is read as %+v, want %+v", text, got, want)
		}
	}
}

func TestAnAddressIsNotTakenForThatOfAnotherKind(t *testing.T) {
	owners := []model.Owner{webService, webGateway}
	for _, allocator := range owners {
		address := openstack.FloatingIP{Description: identify(allocator).NewDescription(false)}
		for _, reader := range owners {
			if got := identify(reader).WasAllocated(address, true); got != (reader == allocator) {
				t.Errorf("%s takes the address of %s for its own: %t", reader, allocator, got)
			}
		}
	}
}
