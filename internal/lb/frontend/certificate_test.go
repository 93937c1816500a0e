package frontend_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/lb/frontend"
	"cleat/internal/lb/frontend/frontendtest"
	"cleat/internal/lb/model"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func block(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// issue returns a certificate for a key. Only the names link it to its issuer.
func issue(key crypto.Signer, name, issuer string) string {
	own := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
	parent := &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}
	return block("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, own, parent, key.Public(), newKey())))
}

func read(chain, key string) (model.Certificate, error) {
	cluster := frontendtest.NewCluster(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tls"},
		Data:       map[string][]byte{"tls.crt": []byte(chain), "tls.key": []byte(key)},
	})
	return frontend.ReadCertificate(cluster, types.NamespacedName{Namespace: "shop", Name: "tls"})
}

func TestCertificatesAreReadAsPeopleSaveThem(t *testing.T) {
	private, rsaKey := newKey(), must(rsa.GenerateKey(rand.Reader, 2048))
	key := block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
	leaf := issue(private, "leaf", "middle")
	middle, root := issue(newKey(), "middle", "root"), issue(newKey(), "root", "root")
	chain := leaf + middle + root
	sec1 := block("EC PARAMETERS", []byte{6}) + block("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(private)))
	pkcs1 := block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey))

	for name, files := range map[string][2]string{
		"plain":            {chain, key},
		"out of order":     {root + leaf + middle + leaf, key},
		"from Windows":     {"\uFEFF" + strings.ReplaceAll(chain, "\n", "\r\n"), "\uFEFF" + key},
		"indented":         {strings.ReplaceAll(chain, "\n", "\n  "), key},
		"joined":           {strings.TrimSpace(leaf) + strings.TrimSpace(middle) + strings.TrimSpace(root), key},
		"with attributes":  {"Bag Attributes\n  friendlyName: web\n" + chain, "Key Attributes: <none>\n" + key},
		"one file in both": {key + chain, key + chain},
		"SEC 1":            {chain, sec1},
		"PKCS 1":           {issue(rsaKey, "leaf", "middle") + middle + root, pkcs1},
	} {
		t.Run(name, func(t *testing.T) {
			certificate, err := read(files[0], files[1])
			if err != nil {
				t.Fatal(err)
			}
			var names []string
			for _, link := range certificate.Chain {
				names = append(names, link.Subject.CommonName)
			}
			wantEqual(t, []string{"leaf", "middle", "root"}, names)
			wantEqual(t, certificate.Chain[0].PublicKey, any(certificate.Key().(crypto.Signer).Public()))
		})
	}
}

func TestAnUnusableSecretIsNamedAndNotQuoted(t *testing.T) {
	private := newKey()
	key := block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
	leaf := issue(private, "leaf", "root")
	weakKey, edwards := must(rsa.GenerateKey(rand.Reader, 1024)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	weak := block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(weakKey))
	sha1 := &x509.Certificate{Subject: pkix.Name{CommonName: "leaf"}, SignatureAlgorithm: x509.ECDSAWithSHA1}
	signedWithSHA1 := must(x509.CreateCertificate(rand.Reader, sha1, &x509.Certificate{}, private.Public(), newKey()))
	var many strings.Builder
	for range 10 {
		many.WriteString(issue(newKey(), "root", "root"))
	}

	for want, files := range map[string][2]string{
		"holds no certificate":      {key, leaf},
		"holds no private key":      {leaf, ""},
		"belongs to no certificate": {issue(newKey(), "leaf", "root"), key},
		"neither a common name":     {issue(private, "", "root"), key},
		"damaged PEM block":         {leaf + leaf[:200], key},
		"malformed certificate":     {leaf + block("CERTIFICATE", []byte("text")), key},
		"tls.key is malformed":      {leaf, block("PRIVATE KEY", []byte("text"))},
		"is encrypted":              {leaf, strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE")},
		"1024 bits":                 {leaf, weak},
		"HAProxy needs 2048":        {leaf + issue(weakKey, "root", "root"), key},
		"SHA-1":                     {block("CERTIFICATE", signedWithSHA1), key},
		"default limit is 20000":    {issue(private, strings.Repeat("a", 15000), "root"), key},
		"Octavia cannot read": {
			issue(edwards, "leaf", "root"), block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(edwards))),
		},
		"11 certificates":    {leaf + many.String(), key},
		"the limit is 65536": {strings.Repeat(leaf, 200), key},
	} {
		certificate, err := read(files[0], files[1])
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key[30:60]) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if certificate.Source != "Secret shop/tls" || certificate.IsReadable() {
			t.Errorf("%s: got %+v", want, certificate)
		}
	}
}

func TestASecretThatMayNotBeReadIsNotMissing(t *testing.T) {
	name := types.NamespacedName{Namespace: "shop", Name: "tls"}
	cluster := frontendtest.NewCluster()
	_, err := frontend.ReadCertificate(cluster, name)
	wantEqual(t, true, errors.Is(err, frontend.ErrNoSecret))

	forbidden := errors.New("forbidden")
	cluster.SecretErrors = map[string]error{"shop": forbidden}
	_, err = frontend.ReadCertificate(cluster, name)
	wantEqual(t, []bool{true, false}, []bool{errors.Is(err, forbidden), errors.Is(err, frontend.ErrNoSecret)})
}
