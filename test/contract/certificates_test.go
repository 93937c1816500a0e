package contract

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack"
	"software.sslmate.com/src/go-pkcs12"
)

// bundle makes a self-signed certificate, and packs it with its key.
func bundle(t *testing.T, host, password string) []byte {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	signed := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	return must(pkcs12.Modern2023.Encode(key, must(x509.ParseCertificate(signed))(t), nil, password))(t)
}

func postSecret(barbican api, name string, payload []byte) answer {
	return barbican.post("secrets", `{"name": %q, "secret_type": "opaque", "payload": %q,
		"payload_content_type": "application/octet-stream", "payload_content_encoding": "base64"}`,
		name, base64.StdEncoding.EncodeToString(payload))
}

// storeSecret returns the reference of a new secret.
func storeSecret(barbican api, name string, payload []byte) string {
	barbican.t.Helper()
	ref := postSecret(barbican, name, payload).is(201).text("secret_ref")
	barbican.deleteLater("secrets/" + path.Base(ref))
	return ref
}

func TestSecretListsAndDeletion(t *testing.T) {
	c := connect(t)
	barbican, name := c.open(openstack.NewKeyManagerV1), uniqueName()
	ref := storeSecret(barbican, name+"_a", []byte{0, 1})
	storeSecret(barbican, name+"_b", []byte{0, 1})
	storeSecret(barbican, name+"-b", []byte{0, 1})
	postSecret(barbican, name, nil).is(400, "must be non empty")
	postSecret(barbican, name, make([]byte, 15003)).is(413)
	postSecret(barbican, strings.Repeat("n", 256), []byte{0}).is(400, "is too long")

	barbican.get("secrets?name="+name).has("secrets", "[]").has("total", "0")
	barbican.get("secrets?name="+strings.ToUpper(name)+"_A").has("secrets.*.secret_ref", "[%q]", ref)
	barbican.get("secrets?name="+name+"_b").has("total", "2")
	barbican.get("secrets?name="+name+"%5C_b").has("total", "1")
	page := barbican.get("secrets?limit=2&name="+name+"%25").has("total", "3")
	same(t, "secrets in a page", page.count("secrets"), 2)
	same(t, "the next page", path.Base(page.text("next")), "secrets?limit=2&offset=2")
	same(t, "secrets in the last", barbican.get("secrets?limit=2&offset=2&name="+name+"%25").count("secrets"), 1)

	other := c.other().open(openstack.NewKeyManagerV1)
	other.get("secrets?name="+name+"%25").has("total", "0")
	other.delete("secrets/" + path.Base(ref)).is(403)
	barbican.delete("secrets/" + path.Base(ref)).is(204)
	barbican.delete("secrets/" + path.Base(ref)).is(404)
}

func TestListenerCertificates(t *testing.T) {
	c := connect(t)
	barbican, name := c.open(openstack.NewKeyManagerV1), uniqueName()
	first := storeSecret(barbican, name, bundle(t, "a.example.com", ""))
	second := storeSecret(barbican, name, bundle(t, "b.example.com", ""))
	locked := storeSecret(barbican, name, bundle(t, "c.example.com", "password"))
	r, o := newRouter(c), c.octavia
	create := func(ref string) answer {
		return o.post("lbaas/listeners", `{"listener": {"loadbalancer_id": %q, "protocol": "TERMINATED_HTTPS",
			"protocol_port": 443, "default_tls_container_ref": %q, "sni_container_refs": [%[2]q]}}`, r.id, ref)
	}
	create(locked).is(400, "The PKCS12 bundle is unreadable")
	create(strings.Replace(first, path.Base(first), unknownID, 1)).is(400, "Could not retrieve certificate")
	listener := "lbaas/listeners/" + r.done(create(first), 201).text("listener.id")
	r.done(o.put(listener, `{"listener": {"sni_container_refs": [%q]}}`, second), 200)
	o.get(listener).has("listener.sni_container_refs", "[%q]", second)
	r.done(o.put(listener, `{"listener": {"sni_container_refs": []}}`), 200)
	o.get(listener).has("listener.sni_container_refs", "[]").has("listener.default_tls_container_ref", "%q", first)

	// Nothing protects a secret in use, and a write to another listener is the first to miss it.
	barbican.delete("secrets/" + path.Base(first)).is(204)
	o.get(listener).has("listener.provisioning_status", `"ACTIVE"`)
	o.get(r.addPolicy(r.toPool())).has("l7policy.provisioning_status", `"ACTIVE"`)
	if c.sim != nil || onWire() { // Zed has no amphorae to configure
		o.get(listener).has("listener.provisioning_status", `"ERROR"`)
	}
	r.done(o.put(listener, `{"listener": {"default_tls_container_ref": %q}}`, second), 200)
	o.get(listener).has("listener.provisioning_status", `"ACTIVE"`)
}
