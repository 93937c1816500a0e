package lb

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// effect pairs a setting with the line that it adds to the view. with holds the annotations that it needs besides.
type effect struct {
	setting, line string
	with          string
	// fixed is set for what takes effect at creation only.
	fixed bool
}

const (
	monitored = "enable-health-monitor=true"
	proxied   = "proxy-protocol=true"
	sideClass = "[LoadBalancerClass \"side\"]\nsubnet-id=<side4>\n"
	fromGold  = "floating 203.0.0.0 of <public>"
)

// placementEffects can be given as annotation, as key and in a class.
func placementEffects() []effect {
	return []effect{
		{setting: "subnet-id=<side4>", line: "vip on <side4>", fixed: true},
		{setting: "network-id=<side>", line: "vip on <side4>", fixed: true},
		{setting: "member-subnet-id=<side4>", line: "80/TCP members on [<side4>]", fixed: true},
		{
			setting: "floating-network-id=<partner>",
			with:    "subnet-id=<far4>",
			line:    "floating 192.0.0.0 of <partner>",
			fixed:   true,
		},
		{setting: "floating-subnet-id=<gold>", line: fromGold, fixed: true},
		{setting: "floating-subnet=gold-*", line: fromGold, fixed: true},
		{setting: "floating-subnet=~gold-[0-9]+", line: fromGold, fixed: true},
		{setting: "floating-subnet=!public*", line: fromGold, fixed: true},
		{setting: "floating-subnet-tags=&fast,dear", line: fromGold, fixed: true},
	}
}

// sharedEffects can be given as annotation and as key.
func sharedEffects() []effect {
	return append(placementEffects(),
		effect{setting: "flavor-id=<large>", line: "flavor <large>", fixed: true},
		effect{setting: "availability-zone=north", line: "zone north", fixed: true},
		effect{setting: "node-selector=side=right", line: "80/TCP members [node-1:30080]"},
		effect{setting: "lb-method=LEAST_CONNECTIONS", line: "80/TCP pool TCP LEAST_CONNECTIONS"},
		effect{setting: "default-tls-container-ref=<cert>", line: "80/TERMINATED_HTTPS tls <cert>"},
	)
}

func annotationEffects() []effect {
	return append(sharedEffects(), []effect{
		{setting: internal, line: "status [VIP/VIP]"},
		{setting: "load-balancer-source-ranges=192.0.2.7/24, 10.0.0.0/8", line: "80/TCP from [10.0.0.0/8 192.0.2.0/24]"},
		{setting: "class=side", line: "vip on <side4>", fixed: true},
		{setting: "port-id=<spare>", line: "vip port <spare>", fixed: true},
		{setting: "hostname=shop.example.com", line: "status [shop.example.com]"},
		{setting: "connection-limit=100", line: "80/TCP limit 100"},
		{setting: "timeout-client-data=1", line: "80/TCP timeouts 1 50000 5000 0"},
		{setting: "timeout-member-data=2", line: "80/TCP timeouts 50000 2 5000 0"},
		{setting: "timeout-member-connect=3", line: "80/TCP timeouts 50000 50000 3 0"},
		{setting: "timeout-tcp-inspect=4", line: "80/TCP timeouts 50000 50000 5000 4"},
		{setting: proxied, line: "80/TCP pool PROXY ROUND_ROBIN"},
		{setting: "proxy-protocol=v1", line: "status [FLOATING/Proxy]"},
		{setting: "proxy-protocol=v2", line: "80/TCP pool PROXYV2 ROUND_ROBIN"},
		{
			setting: "proxy-protocol=v2",
			with:    "default-tls-container-ref=<cert2>",
			line:    "80/TERMINATED_HTTPS pool PROXYV2 ROUND_ROBIN",
		},
		{setting: "x-forwarded-for=true", line: "80/HTTP headers map[X-Forwarded-For:true]"},
		{
			setting: "x-forwarded-for=true",
			with:    "default-tls-container-ref=<cert>",
			line:    "80/TERMINATED_HTTPS headers map[X-Forwarded-For:true]",
		},
		{setting: monitored, line: "80/TCP monitor TCP"},
		{setting: "health-monitor-delay=9", with: monitored, line: "80/TCP monitor timing 9 3 1 3"},
		{setting: "health-monitor-timeout=2", with: monitored, line: "80/TCP monitor timing 5 2 1 3"},
		{setting: "health-monitor-max-retries=7", with: monitored, line: "80/TCP monitor timing 5 3 7 3"},
		{setting: "health-monitor-max-retries-down=8", with: monitored, line: "80/TCP monitor timing 5 3 1 8"},
	}...)
}

func keyEffects() []effect {
	return append(sharedEffects(), []effect{
		{setting: "lb-provider=ovn", line: "provider ovn", fixed: true},
		{setting: "internal-lb=true", with: "openstack-internal-load-balancer=false", line: "status [VIP/VIP]"},
		{setting: "create-monitor=true", line: "80/TCP monitor TCP"},
		{setting: "monitor-delay=1m", with: monitored, line: "80/TCP monitor timing 60 3 1 3"},
		{setting: "monitor-timeout=2s", with: monitored, line: "80/TCP monitor timing 5 2 1 3"},
		{setting: "monitor-max-retries=7", with: monitored, line: "80/TCP monitor timing 5 3 7 3"},
		{setting: "monitor-max-retries-down=8", with: monitored, line: "80/TCP monitor timing 5 3 1 8"},
		{setting: "manage-security-groups=true", line: "group on [node-0 node-1]"},
		{setting: "enable-ingress-hostname=true", with: proxied, line: "status [FLOATING.nip.io]"},
		{
			setting: "ingress-hostname-suffix=example.net\nenable-ingress-hostname=true",
			with:    proxied,
			line:    "status [FLOATING.example.net]",
		},
	}...)
}

// try checks that turning a setting on brings its effect about, at creation and, unless it is fixed, by an edit,
// and that turning it off again undoes that.
func (e effect) try(t *testing.T, turn func(s *simCluster, on bool) (annotations []string)) {
	t.Run(e.setting, func(t *testing.T) {
		simulate(t, sim.Options{ShowExternalSubnets: true}, sideClass, func(s *simCluster) { e.check(s, turn) })
	})
}

func (e effect) check(s *simCluster, turn func(s *simCluster, on bool) (annotations []string)) {
	edited, fresh := s.service("edited", strings.Fields(e.with)...), s.service("fresh", strings.Fields(e.with)...)
	if e.with == "subnet-id=<far4>" { // detection would find the same network
		edited = s.service("edited")
	}
	s.converge(edited)
	before := s.view(edited)
	if shows(before, e.line) {
		s.Fatalf("%q holds without the setting", e.line)
	}

	annotations := turn(s, true)
	s.annotate(fresh, annotations...)
	s.converge(fresh)
	s.wantView(fresh, e.line)
	if e.fixed {
		return
	}

	for _, want := range []string{s.view(fresh), before} {
		s.annotate(edited, annotations...)
		s.converge(edited)
		time.Sleep(drainTime)
		s.converge(edited)
		s.converge(edited)
		if diff := cmp.Diff(want, s.view(edited)); diff != "" {
			s.Errorf("after an edit (-want +got):\n%s", diff)
		}
		annotations = turn(s, false)
	}
}

func (e effect) name() string {
	name, _, _ := strings.Cut(e.setting, "=")
	return name
}

func TestEachAnnotationHasItsEffect(t *testing.T) {
	for _, e := range annotationEffects() {
		e.try(t, func(_ *simCluster, on bool) []string {
			if on {
				return []string{e.setting}
			}
			return []string{e.name()}
		})
	}
}

func (e effect) tryAsKey(t *testing.T, section string, annotations ...string) {
	e.try(t, func(s *simCluster, on bool) []string {
		s.settings = ""
		if on {
			s.settings = section + e.setting + "\n"
		}
		s.restart()
		return annotations
	})
}

func TestEachKeyHasItsEffect(t *testing.T) {
	for _, e := range keyEffects() {
		e.tryAsKey(t, "")
	}
}

func TestEachClassKeyHasItsEffect(t *testing.T) {
	for _, e := range placementEffects() {
		e.tryAsKey(t, "[LoadBalancerClass \"c\"]\n", "class=c")
	}
}

func TestNoSettingIsWithoutATest(t *testing.T) {
	covered := func(effects []effect, name string) bool {
		return slices.ContainsFunc(effects, func(e effect) bool { return e.name() == name })
	}
	// These have tests of their own, here or, for the first two, with the configuration and the controller.
	elsewhere := []string{
		"lb-version", "enabled", "cascade-delete", "container-store", "max-shared-lb", "provider-requires-serial-api-calls",
		"load-balancer-id", "load-balancer-address", "keep-floatingip", "apply-held-changes", "shared-with-namespaces",
	}
	for _, a := range lbservice.Annotations() {
		if _, name, _ := strings.Cut(a.Key, "/"); !covered(annotationEffects(), name) && !slices.Contains(elsewhere, name) {
			t.Errorf("annotation %s has no test", a.Key)
		}
	}
	reference, err := os.ReadFile("../../docs/reference/settings.md") // kept equal to the parser's table
	if err != nil {
		t.Fatal(err)
	}
	for heading, effects := range map[string][]effect{
		"## [LoadBalancer]":     keyEffects(),
		"## [LoadBalancerClass": placementEffects(),
	} {
		_, section, _ := strings.Cut(string(reference), heading)
		section, _, _ = strings.Cut(section, "\n## ")
		keys := regexp.MustCompile("(?m)^\\| `([a-z-]+)`").FindAllStringSubmatch(section, -1)
		if len(keys) == 0 {
			t.Errorf("the reference has no keys under %s", heading)
		}
		for _, key := range keys {
			if !covered(effects, key[1]) && !slices.Contains(elsewhere, key[1]) {
				t.Errorf("%s %s has no test", heading, key[1])
			}
		}
	}
}

func TestWhichSettingWins(t *testing.T) {
	const class = "[LoadBalancerClass \"c\"]\nsubnet-id=<side4>\n"
	for name, test := range map[string]struct {
		settings, annotations, line string
	}{
		"annotation over key":           {"subnet-id=<side4>\n", "subnet-id=<nodes>", "vip on <nodes>"},
		"class over annotation":         {class, "class=c subnet-id=<nodes>", "vip on <side4>"},
		"annotation of an internal one": {class, "class=c subnet-id=<nodes> " + internal, "vip on <nodes>"},
		"empty flavor over key":         {"flavor-id=<large>\n", "flavor-id=", "flavor "},
		"empty selector over key": {
			settings:    "node-selector=side=left\n",
			annotations: "node-selector=",
			line:        "80/TCP members [node-0:30080 node-1:30080]",
		},
		"last value of a selector's key": {"", "node-selector=side=left,side=right", "80/TCP members [node-1:30080]"},
		"empty certificate over key": {
			settings:    "default-tls-container-ref=<cert>\n",
			annotations: "default-tls-container-ref=",
			line:        "80/TCP tls ",
		},
		"empty network asks to detect": {
			settings:    "floating-network-id=<partner>\n",
			annotations: "floating-network-id=",
			line:        "floating 198.18.0.0 of <public>",
		},
		"empty method is none": {"lb-method=SOURCE_IP\n", "lb-method=", "80/TCP pool TCP SOURCE_IP"},
		"monitor off over key": {"create-monitor=true\n", "enable-health-monitor=false", "80/TCP no monitor"},
		"one source names the subnet": {
			settings:    "floating-subnet-id=<gold>\n",
			annotations: "floating-subnet=public*",
			line:        "floating 198.18.0.0 of <public>",
		},
		"detection follows the VIP's way": {"", "subnet-id=<far4>", "floating 192.0.0.0 of <partner>"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, sim.Options{ShowExternalSubnets: true}, test.settings, func(s *simCluster) {
				web := s.service("web", strings.Fields(test.annotations)...)
				s.converge(web)
				s.wantView(web, test.line)
			})
		})
	}
}
