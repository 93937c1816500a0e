package lb

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

const (
	hyphenShort    = "service.beta.kubernetes.io/openstack-internal-loadbalancer"
	misspeltRanges = "service.beta.kubernetes.io/loadbalancer-source-ranges"
)

func setAnnotation(service *corev1.Service, key, value string) {
	metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value)
}

func TestAMisspeltRestrictionGivesNoPublicAddress(t *testing.T) {
	for key, test := range map[string]struct{ value, meant string }{
		hyphenShort:                            {"true", lbservice.InternalAnnotation},
		misspeltRanges:                         {"192.0.2.0/24", "/load-balancer-source-ranges"},
		lbservice.Prefix + "tls-container-ref": {"secrets/1", lbservice.TLSAnnotation},
		lbservice.Prefix + "floating-network":  {"partner", lbservice.Prefix + "floating-network-id"},
	} {
		t.Run(key, func(t *testing.T) {
			simulate(t, sim.Options{}, "", func(s *simCluster) {
				web := s.service("web")
				setAnnotation(web, key, test.value)
				s.wantRefusal(web, key, test.meant)

				plan, err := s.manager.Preview(s.Context(), s.modelOf(web))
				s.check(err)
				s.wantError(plan.Err, test.meant)
			})
		})
	}
}

func TestAMisspellingCostsAPublishedServiceNothing(t *testing.T) {
	for _, takenOver := range []bool{false, true} {
		simulate(t, sim.Options{}, "", func(s *simCluster) {
			web := s.service("web")
			if takenOver {
				web = s.addExisting(existingLB{})
			} else {
				s.converge(web)
			}
			address := addressOf(web)

			setAnnotation(web, hyphenShort, "true")
			web.Spec.Ports = append(web.Spec.Ports, tcp(22))
			s.addNodes(1)
			s.wantError(s.pass(web), lbservice.InternalAnnotation)
			s.wantAddress(web, address)
			s.wantView(web, "80/TCP members [node-0:30080 node-1:30080 node-2:30080]", "!22/")
		})
	}
}

func TestARestrictionThatGetsMisspeltStaysInForce(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", internal)
		s.converge(web)
		s.annotate(web, "openstack-internal-load-balancer")
		setAnnotation(web, hyphenShort, "true")
		s.wantRefusal(web, lbservice.InternalAnnotation)
	})
	for _, settings := range []string{"", ovnWithGroups} {
		simulate(t, sim.Options{}, settings, func(s *simCluster) {
			web := s.service("web", "load-balancer-source-ranges=192.0.2.0/24")
			s.converge(web)
			s.annotate(web, "load-balancer-source-ranges")
			setAnnotation(web, misspeltRanges, "192.0.2.0/24")
			s.wantRefusal(web, "/load-balancer-source-ranges")
		})
	}
}

func TestAMisspeltKeepReleasesNothing(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", "keep-floating-ip=true")
		s.converge(web)
		s.wantNotice(reasonSettingIgnored, lbservice.Prefix+"keep-floatingip")

		s.remove(web)
		s.wantCounts(0, 1, 0)
	})
}

func TestAMisspeltPlacementDoesNotStopEditsOnceTheAddressIsFixed(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web")
		s.converge(web)
		s.annotate(web, "floating-network=partner", "connection-limit=9")
		s.converge(web)
		s.wantView(web, "80/TCP limit 9")
		s.wantNotice(reasonSettingIgnored, lbservice.Prefix+"floating-network-id")
	})
}

func TestAnInternalAnnotationThatLosesItsValuePublishesNothing(t *testing.T) {
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		web := s.service("web", internal)
		s.converge(web)
		setAnnotation(web, lbservice.InternalAnnotation, "")
		s.wantRefusal(web, "has no value")
	})
	simulate(t, sim.Options{}, "", func(s *simCluster) {
		// a chart may render it so on a Service that has always been public
		web := s.service("web")
		setAnnotation(web, lbservice.InternalAnnotation, "")
		s.converge(web)
		s.converge(web)
	})
}
