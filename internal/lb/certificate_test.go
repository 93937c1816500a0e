package lb

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"slices"
	"testing"

	"cleat/internal/lb/model"
	"cleat/internal/openstack"
	"cleat/internal/sim"
)

// newCertificate returns one for a host, with a second certificate in its chain.
func (s *simCluster) newCertificate(host string) model.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.check(err)
	certificate := model.Certificate{Source: "Secret shop/" + host, Key: func() crypto.PrivateKey { return key }}

	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "issuer"}, IsCA: true, BasicConstraintsValid: true}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: host}, DNSNames: []string{host}}
	for _, template := range []*x509.Certificate{leaf, issuer} {
		der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), key)
		s.check(err)
		parsed, err := x509.ParseCertificate(der)
		s.check(err)
		certificate.Chain = append(certificate.Chain, parsed)
	}
	return certificate
}

func terminateTLS(want *model.LoadBalancer, certificates ...model.Certificate) {
	listener := &want.Listeners[0]
	listener.Protocol, listener.PortNumber, listener.Certificates = model.TerminatedHTTPS, 443, certificates
}

func (s *simCluster) wantServed(want *model.LoadBalancer, host string, certificate model.Certificate) {
	s.Helper()
	served := s.ServedChain(want.Record.LoadBalancerID, 443, host)
	if !slices.EqualFunc(served, certificate.Chain, (*x509.Certificate).Equal) {
		s.Errorf("%s is served with another chain, of %d certificates", host, len(served))
	}
}

func TestARenewedCertificateIsStoredThenPresentedAndOnlyThenIsTheOldOneRemoved(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		others := len(s.Secrets())
		shop, blog := s.newCertificate(shopHost), s.newCertificate("blog.example")
		want := s.routed(route{"/", 30001})
		terminateTLS(want, shop, blog)
		s.convergeModel(want)
		s.wantServed(want, shopHost, shop)
		s.wantServed(want, "blog.example", blog)

		renewed := s.newCertificate("blog.example")
		terminateTLS(want, shop, renewed)
		s.wantWrites(s.convergeModel(want), "POST secrets", "PUT listeners", "DELETE secrets")
		s.wantServed(want, "blog.example", renewed)

		terminateTLS(want, model.Certificate{Source: shop.Source}, renewed)
		s.restart()
		s.wantWrites(s.convergeModel(want))
		s.wantServed(want, shopHost, shop)

		writes := s.writesOf(func() { s.deleteModel(want) })
		s.wantWrites(writes, "DELETE floatingips", "DELETE loadbalancers", "DELETE secrets", "DELETE secrets")
		if len(s.Secrets()) != others {
			s.Errorf("%d secrets are left", len(s.Secrets())-others)
		}
	})
}

func TestAListenerWaitsForItsFirstReadableCertificate(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		shop := s.newCertificate(shopHost)
		want := s.routed(route{"/", 30001})
		terminateTLS(want, model.Certificate{Source: shop.Source})
		s.convergeModel(want)
		s.wantDestination(want, "/", 0)

		terminateTLS(want, shop)
		s.convergeModel(want)
		s.wantDestination(want, "/", 30001)
	})
}

func TestWhileBarbicanIsDownALoadBalancerWithCertificatesIsNotChanged(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			want := s.routed(route{"/", 30001})
			terminateTLS(want, s.newCertificate(shopHost))
			s.convergeModel(want)

			setRoutes(want, route{"/", 30002})
			terminateTLS(want, s.newCertificate(shopHost))
			s.failRequests(sim.Barbican, method, "secrets", http.StatusServiceUnavailable)
			writes := s.writesOf(func() {
				_, err := s.manager.Ensure(s.Context(), want)
				s.wantError(err, "certificate", "503")
			})
			if slices.ContainsFunc(writes, func(write sim.Request) bool { return write.Service == sim.Octavia }) {
				s.Errorf("Octavia was made to fetch the certificates: %v", writes)
			}

			s.SetHook(nil)
			s.convergeModel(want)
			s.wantDestination(want, "/", 30002)
		})
	}
}

func TestWhileBarbicanRefusesTheCertificateStaysAndRoutesStillChange(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			shop := s.newCertificate(shopHost)
			want := s.routed(route{"/", 30001})
			terminateTLS(want, shop)
			s.convergeModel(want)

			setRoutes(want, route{"/", 30002})
			terminateTLS(want, s.newCertificate(shopHost))
			s.failRequests(sim.Barbican, method, "secrets", http.StatusForbidden)
			_, err := s.manager.Ensure(s.Context(), want)

			s.wantError(err, "certificate", "403")
			s.wantServed(want, shopHost, shop)
			s.wantDestination(want, "/", 30002)
		})
	}
}

func TestASecretStaysWhileAnyListenerOfTheProjectHasIt(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		want := s.routed(route{"/", 30001})
		terminateTLS(want, s.newCertificate(shopHost))
		s.convergeModel(want)
		secretRef := s.LoadBalancer(want.Record.LoadBalancerID).Listeners[0].CertificateRefs()[0]
		s.converge(s.service("borrower", "default-tls-container-ref="+secretRef))

		secrets := len(s.Secrets())
		s.deleteModel(want)
		if len(s.Secrets()) != secrets {
			s.Error("a secret was deleted that another load balancer uses")
		}
	})
}

func TestASecretThatWasDeletedByHandIsStoredAgain(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		shop := s.newCertificate(shopHost)
		want := s.routed(route{"/", 30001})
		terminateTLS(want, shop)
		s.convergeModel(want)
		for _, secret := range s.Secrets() {
			s.DeleteSecret(secret.ID)
		}

		setRoutes(want, route{"/", 30002})
		terminateTLS(want, shop)
		s.convergeModel(want)
		s.wantServed(want, shopHost, shop)
		s.wantDestination(want, "/", 30002)
	})
}

func TestNoSecretIsMissedWhenAnotherGoesBetweenTwoPages(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		api := s.manager.clients.api
		var refs []string
		for range 101 {
			secretRef, err := api.CreateSecret(s.Context(), "paged", []byte("text"))
			s.check(err)
			refs = append(refs, secretRef)
		}

		pages := 0
		s.SetHook(func(sim.Request) sim.Fault {
			pages++
			if pages == 2 {
				s.DeleteSecret(openstack.SecretID(refs[0]))
			}
			return sim.Fault{}
		})
		secrets, err := api.SecretsNamed(s.Context(), "paged")
		s.check(err)
		if !slices.ContainsFunc(secrets, func(secret openstack.Secret) bool { return secret.Ref == refs[100] }) {
			t.Error("the last secret is not listed")
		}
	})
}
