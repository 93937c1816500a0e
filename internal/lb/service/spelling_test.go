package service

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"cleat/internal/config"
)

const beta = "service.beta.kubernetes.io/"

func TestNearMissesOfARestrictionAreRefusedWithTheRightSpelling(t *testing.T) {
	for meant, keys := range map[string][]string{
		InternalAnnotation: {
			beta + "openstack-internal-loadbalancer",
			beta + "OpenStack-Internal-Load-Balancer",
			beta + "openstack_internal_load_balancer",
			beta + "openstack-interal-load-balancer",
			beta + "opnstack-internal-load-balancer",
			beta + "openstack-load-balancer-internal",
			beta + "openstack-internal",
			beta + "openstack-internal-lb",
			beta + "internal-load-balancer",
			beta + "openstack-internal-load-balancers",
			"service.kubernetes.io/openstack-internal-load-balancer",
			"service.alpha.kubernetes.io/openstack-internal-load-balancer",
			"services.beta.kubernets.io/openstack-internal-load-balancer",
			"service.beta.kubernetes.io.openstack-internal-load-balancer",
			"example.com/openstack-internal-load-balancer",
			"openstack-internal-load-balancer",
			Prefix + "openstack-internal-load-balancer",
			Prefix + "internal",
			Prefix + "internal-lb",
			Prefix + "is-internal-only",
		},
		rangesAnnotation: {
			beta + "loadbalancer-source-ranges",
			beta + "load-balancer-source-range",
			beta + "openstack-load-balancer-source-ranges",
			"service.kubernetes.io/load-balancer-source-ranges",
			"loadBalancerSourceRanges",
			Prefix + "load-balancer-source-ranges",
			Prefix + "source-ranges",
			Prefix + "allowed-cidrs",
		},
		TLSAnnotation: {
			Prefix + "default-tls-container",
			Prefix + "tls-container-ref",
			Prefix + "default_tls_container_ref",
			"loadbalancer.openstack.com/default-tls-container-ref",
			"default-tls-container-ref",
		},
	} {
		for _, key := range keys {
			got := fmt.Sprint(errors.Join(buildWith(map[string]string{key: "true"}).Problems...))
			if !strings.Contains(got, meant) {
				t.Errorf("%s: want a problem that names %s, got %s", key, meant, got)
			}
		}
	}
}

func TestNearMissesOfKeepKeepTheAddress(t *testing.T) {
	for _, key := range []string{
		Prefix + "keep-floating-ip",
		Prefix + "keepFloatingIP",
		Prefix + "keep-flaotingip",
		Prefix + "keep-fip",
		"keep-floatingip",
		"load-balancer.openstack.org/keep-floatingip",
		"loadbalancer.openstack.io/keep-floatingip",
		beta + "keep-floatingip",
	} {
		s := buildWith(map[string]string{key: "true", keepAnnotation: "false"})
		if !s.Address.Floating.Keep || len(s.Problems) > 0 || !strings.Contains(messagesOf(s), keepAnnotation) {
			t.Errorf("%s: Keep is %t, with %s", key, s.Address.Floating.Keep, messagesOf(s))
		}
	}
}

func TestMalformedValuesOfARestrictionAreRefused(t *testing.T) {
	for _, value := range []string{"True", "yes", " true", "1", "true\n", `"true"`} {
		s := buildWith(map[string]string{InternalAnnotation: value, keepAnnotation: value})
		if len(s.Problems) != 2 || s.Address.Internal || !s.Address.Floating.Keep {
			t.Errorf("%q: Internal is %t and Keep is %t, with %s",
				value, s.Address.Internal, s.Address.Floating.Keep, messagesOf(s))
		}
	}
}

func TestARestrictionAmongTheLabelsIsRefused(t *testing.T) {
	service := serviceWith(nil)
	service.Labels = map[string]string{InternalAnnotation: "true"}
	wantShortRefusal(t, Read(service, config.Defaults()).Model, "label")
}

func TestAMisspellingThatLeavesNoDoubtOnlyGetsANotice(t *testing.T) {
	for _, annotations := range []map[string]string{
		{Prefix + "internal": "false"},
		{Prefix + "internal": "true", InternalAnnotation: "true"},
		{Prefix + "source-ranges": "10.0.0.0/8", rangesAnnotation: "10.0.0.0/8"},
		{"loadbalancer.openstack.com/proxy-protocol": "true"},
	} {
		if s := buildWith(annotations); len(s.Problems) > 0 || len(s.Ignored) != 1 {
			t.Errorf("%v: got %s", annotations, messagesOf(s))
		}
	}
}

func TestOtherControllersAnnotationsRaiseNoAlarm(t *testing.T) {
	for _, key := range []string{
		beta + "aws-load-balancer-internal",
		beta + "aws-load-balancer-proxy-protocol",
		beta + "aws-load-balancer-subnets",
		beta + "aws-load-balancer-source-ranges",
		beta + "aws-load-balancer-type",
		beta + "azure-load-balancer-internal",
		beta + "azure-load-balancer-internal-subnet",
		beta + "azure-allowed-ip-ranges",
		beta + "oci-load-balancer-internal",
		beta + "cce-load-balancer-internal-vpc",
		beta + "do-loadbalancer-id",
		beta + "do-loadbalancer-hostname",
		beta + "scw-loadbalancer-private",
		beta + "ovh-loadbalancer-allowed-sources",
		beta + "external-traffic",
		"service.kubernetes.io/topology-mode",
		"service.kubernetes.io/qcloud-loadbalancer-internal-subnetid",
		"service.alpha.kubernetes.io/tolerate-unready-endpoints",
		"kubernetes.io/elb.subnet-id",
		"kubernetes.io/elb.class",
		"kubernetes.io/ingress.class",
		"kubectl.kubernetes.io/last-applied-configuration",
		"kubernetes.digitalocean.com/load-balancer-id",
		"networking.gke.io/load-balancer-type",
		"networking.gke.io/internal-load-balancer-subnet",
		"cloud.google.com/load-balancer-type",
		"external-dns.alpha.kubernetes.io/hostname",
		"external-dns.alpha.kubernetes.io/internal-hostname",
		"load-balancer.hetzner.cloud/node-selector",
		"service.cilium.io/node-selector",
		"loadbalancer.ovhcloud.com/class",
		"lb.stackit.cloud/internal-lb",
		"metallb.universe.tf/loadBalancerIPs",
		"dnsmasq.network.openstack.org/hostname",
		"core.openstack.org/ingress_create",
		"nginx.ingress.kubernetes.io/whitelist-source-range",
		"prometheus.io/port",
		"example.com/internal",
		"internal",
		"class",
		"network",
		"hostname",
		"helm.sh/resource-policy",
		"cleat.v1.removing",
	} {
		if s := buildWith(map[string]string{key: "true"}); len(s.Problems)+len(s.Ignored) > 0 || s.Address.Floating.Keep {
			t.Errorf("%s: got %s", key, messagesOf(s))
		}
	}
}
