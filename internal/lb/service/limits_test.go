package service

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/config"
	"cleat/internal/lb/model"
)

func serviceWith(annotations map[string]string) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Annotations: annotations},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
	}
}

func buildWith(annotations map[string]string) *model.LoadBalancer {
	return Read(serviceWith(annotations), config.Defaults()).Model
}

// messagesOf returns all that a model has to tell the user.
func messagesOf(s *model.LoadBalancer) string {
	return fmt.Sprint(errors.Join(s.Problems...), s.Ignored)
}

func wantShortRefusal(t *testing.T, s *model.LoadBalancer, part string) {
	t.Helper()
	if text := messagesOf(s); len(s.Problems) == 0 || !strings.Contains(text, part) || len(text) > 1000 {
		t.Errorf("want a short refusal with %q, got %d bytes: %.300s", part, len(text), text)
	}
}

func ranges(count int) []string {
	list := make([]string, count)
	for i := range list {
		list[i] = fmt.Sprintf("10.%d.%d.0/24", i/256, i%256)
	}
	return list
}

func TestEveryAnnotationHasALimit(t *testing.T) {
	for _, a := range Annotations() {
		if a.Key != AddressAnnotation { // an output, which is written again
			wantShortRefusal(t, buildWith(map[string]string{a.Key: strings.Repeat("x", 200_000)}), "the limit is")
		}
	}
}

func TestAPatternThatCompilesToMuchIsRefused(t *testing.T) {
	for _, pattern := range []string{
		"~" + strings.Repeat("a{1000}", 3300), "~" + strings.Repeat("a{1000}", 100), `~\pL{900}`, "~(a{1,30}b){1,30}c{1,900}",
	} {
		wantShortRefusal(t, buildWith(map[string]string{Prefix + "floating-subnet": pattern}), "the limit is")

		settings := config.Defaults()
		settings.LoadBalancer.FloatingSubnet = pattern
		wantShortRefusal(t, Read(serviceWith(nil), settings).Model, "the limit is")
	}

	if s := buildWith(map[string]string{Prefix + "floating-subnet": `~ext-\w{1,255}`}); len(s.Problems) > 0 {
		t.Error(s.Problems)
	}
}

func TestListsHaveLimits(t *testing.T) {
	for name, test := range map[string]struct {
		ports, ranges int
		refused       bool
	}{
		"many ports": {1000, 20, false}, "too many ports": {1001, 0, true},
		"many ranges": {4, 5000, false}, "too many ranges": {1, 5001, true}, "too many of both": {5, 5000, true},
	} {
		t.Run(name, func(t *testing.T) {
			service := serviceWith(nil)
			service.Spec.Ports = make([]corev1.ServicePort, test.ports)
			service.Spec.LoadBalancerSourceRanges = ranges(test.ranges)

			s := Read(service, config.Defaults()).Model
			if test.refused {
				wantShortRefusal(t, s, "the limit is")
			} else if len(s.Problems) > 0 {
				t.Error(s.Problems)
			}
		})
	}

	settings := config.Defaults()
	settings.LoadBalancer.NodeSelector = strings.Repeat("a,", 100_000)
	wantShortRefusal(t, Read(serviceWith(nil), settings).Model, "the limit is")
}

func TestManyFaultsGiveFewMessages(t *testing.T) {
	wantShortRefusal(t, buildWith(map[string]string{rangesAnnotation: strings.Repeat("x,", 4000)}), "3999 more")

	unknown := map[string]string{}
	for i := range 5000 {
		unknown[fmt.Sprint(Prefix, "unknown-", i)] = "x"
	}
	if text := messagesOf(buildWith(unknown)); len(text) > 1000 || !strings.Contains(text, "4995 more") {
		t.Errorf("got %d bytes: %.1000s", len(text), text)
	}
}

func TestSeparatorsAloneDoNotAdmitEveryone(t *testing.T) {
	wantShortRefusal(t, buildWith(map[string]string{rangesAnnotation: ","}), "use CIDRs")
}

func TestASecretInPlaceOfACertificateReferenceIsNotQuoted(t *testing.T) {
	for _, value := range []string{
		"-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----",
		"https://me:hunter2@barbican/v1/secrets/1",
		strings.Repeat("hunter2", 500),
	} {
		s := buildWith(map[string]string{TLSAnnotation: value})
		if text := messagesOf(s); len(s.Problems) == 0 || strings.Contains(text+s.Listeners[0].TLSRef, "hunter2") {
			t.Errorf("got %q, and the reference %.80q", text, s.Listeners[0].TLSRef)
		}
	}
}
