package owner

import (
	"testing"

	"cleat/internal/lb/model"
)

// storedCertificate is version 1 of a secret's name: that of Secret shop/tls, for Gateway shop/web of cluster-a.
const storedCertificate = "cleat.v1.certificate=cluster-a/7b7b738d68bd68fd960ed9b7c2c0c462/" +
	"985da7fb2b01f66a7d48545cd61b9e81/e3b0c44298fc1c149afbf4c8996fb924"

func TestAStoredCertificateIsKnownToItsOwnerAlone(t *testing.T) {
	identify := func(kind string, clusterIDs ...string) *Identity {
		want := &model.LoadBalancer{Owner: model.Owner{Kind: kind, Namespace: "shop", Name: "web"}}
		return Cluster{IDs: clusterIDs}.Identify(want)
	}

	gateway := identify(model.KindGateway, "cluster-a")
	if name := gateway.CertificateName(model.Certificate{Source: "Secret shop/tls"}); name.String() != storedCertificate {
		t.Errorf("the name is %s, want %s", name, storedCertificate)
	}
	if !identify(model.KindGateway, "restored", "cluster-a").OwnsCertificate(storedCertificate) {
		t.Error("a cluster does not know the secret under its second ID")
	}
	for _, other := range []*Identity{identify(model.KindIngress, "cluster-a"), identify(model.KindGateway, "cluster-b")} {
		if other.OwnsCertificate(storedCertificate) {
			t.Errorf("%s of %v claims it", other.Names.Owner, other.cluster.IDs)
		}
	}
}

func TestThePredecessorsSecretsAreThoseOfOneIngress(t *testing.T) {
	for name, want := range map[string]bool{
		"kube_ingress_prod_shop_web_tls":          true,
		"kube_ingress_prod_shop_web2_tls":         false,
		"kube_ingress_prod_shop_web_blog_web_tls": false,
	} {
		if got := IsPredecessorsSecret("kube_ingress_prod_shop_web", name); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
