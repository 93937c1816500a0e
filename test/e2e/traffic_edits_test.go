//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestTrafficOutlastsEdits(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 2, nodeRange)
		s.start(managedGroups, s.nodes...)
		s.publish(s.podService("web"), s.nodes...)
		clients := s.clients("web")
		for _, c := range clients {
			wantEqual(t, "the pods that answer "+c.String(), namesOf(s.nodes...), c.awaitServed(t).distinct(nodeOf))
		}

		s.wantNoLoss("a port is added", func() {
			s.cluster.editService("web", func(service *corev1.Service) {
				service.Spec.Ports = append(service.Spec.Ports, podServicePort(corev1.ProtocolTCP, 53))
			})
			s.placePods("web", s.nodes...)
		}, clients)
		added := s.clients("web")[len(clients)]
		added.awaitServed(t)

		s.wantNoLoss("a port is removed", s.edit("web", func(service *corev1.Service) {
			service.Spec.Ports = service.Spec.Ports[:len(clients)]
		}), clients)
		added.wantBarred(t)

		addMonitor := s.annotation("web", "enable-health-monitor", "true")
		if provider == ovn { // the provider adds a monitor in two steps, between which the members get no traffic
			s.measure("a monitor is added", addMonitor, clients...)
			s.wantWarnings("a monitor is added")
			s.wantNoLoss("the monitor warms up, while the Nodes' replies to it are lost", func() {
				s.misleadAboutProbes()
				s.awaitWarmMonitor()
			}, clients)
		} else {
			s.wantNoLoss("a monitor is added", addMonitor, clients)
		}
		s.wantNoLoss("the monitor's delay changes", s.annotation("web", "health-monitor-delay", "4"), clients)

		var affinityWarnings []string
		if provider == ovn {
			affinityWarnings = []string{"LoadBalancerSettingIgnored"}
		}
		s.wantNoLoss("affinity is turned on", s.edit("web", func(service *corev1.Service) {
			service.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		}), clients, affinityWarnings...)
		if provider == amphora {
			if pods := clients[0].awaitServed(t).distinct(nodeOf); len(pods) != 1 {
				t.Errorf("with affinity, one client reaches the pods of %q", pods)
			}
		}
		s.measure("affinity is turned off", s.edit("web", func(service *corev1.Service) {
			service.Spec.SessionAffinity = corev1.ServiceAffinityNone
		}), clients...)

		if provider == amphora {
			s.wantNoLoss("limits, time-outs and the algorithm change", s.annotation("web",
				"connection-limit", "400", "timeout-client-data", "60000", "lb-method", "LEAST_CONNECTIONS"), clients)
		}
		s.removeMonitor("the monitor is removed", s.annotation("web", "enable-health-monitor", "false"), clients)

		// kube-proxy closes the old node port at once.
		writes := len(s.octaviaWrites())
		s.measure("a node port changes", s.edit("web", func(service *corev1.Service) {
			service.Spec.Ports[0].NodePort = 30001
		}), clients[0])
		s.wantWarnings("a node port changes")
		s.wantEachWriteOnce("a node port changes", writes)
		clients[0].awaitServed(t)

		s.measure("the Service turns internal", s.edit("web", func(service *corev1.Service) {
			service.Annotations[internalAnnotation] = "true"
		}))
		clients[0].wantBarred(t)
		s.fromInside(s.clients("web")[0]).awaitServed(t)
	})
}

// Only an amphora speaks these protocols.
func TestTrafficWithProxyHeadersAndTLS(t *testing.T) {
	t.Parallel()
	s := newSite(t, amphora, 1, nodeRange)
	certificate := s.storeCertificate()
	s.start(managedGroups, s.nodes...)
	s.publish(s.podService("web"), s.nodes...)
	clients := s.clients("web")
	plain := clients[0]
	plain.awaitServed(t)

	for _, version := range []string{"v1", "v2"} {
		s.wantNoLoss("PROXY "+version+" is turned on", s.annotation("web", "proxy-protocol", version), clients)
		wantEqual(t, "the client in the PROXY header", []string{nearClient}, plain.awaitServed(t).distinct(proxiedOf))
	}

	// A listener cannot change its protocol, and two cannot have one port.
	s.measure("X-Forwarded-For replaces PROXY",
		s.annotation("web", "proxy-protocol", "false", "x-forwarded-for", "true"), plain)
	s.wantWarnings("X-Forwarded-For replaces PROXY")
	served := plain.awaitServed(t)
	wantEqual(t, "the client in X-Forwarded-For", []string{nearClient}, served.distinct(forwardedOf))
	wantEqual(t, "the client in the PROXY header", []string{""}, served.distinct(proxiedOf))

	s.measure("TLS is turned on", s.annotation("web", "default-tls-container-ref", certificate))
	s.wantWarnings("TLS is turned on")
	secure := plain
	secure.scheme = "https"
	wantEqual(t, "the client in X-Forwarded-For", []string{nearClient}, secure.awaitServed(t).distinct(forwardedOf))
	plain.wantBarred(t)

	replaceCertificate := s.annotation("web", "default-tls-container-ref", s.storeCertificate())
	s.wantNoLoss("the certificate is replaced", replaceCertificate, []client{secure})
}

func TestTrafficOfServicesThatShareALoadBalancer(t *testing.T) {
	onBothProviders(t, func(t *testing.T, provider string) {
		s := newSite(t, provider, 2, nodeRange)
		webNode, mailNode := s.nodes[0], s.nodes[1]
		s.start(managedGroups, s.nodes...)
		s.publish(s.podService("web"), webNode)
		web := s.clients("web")
		web[0].awaitServed(t)

		mail := annotate(newService("mail"), "load-balancer-id", s.cluster.service("web").Annotations[idAnnotation])
		mail.Spec.Ports = []corev1.ServicePort{podServicePort(corev1.ProtocolTCP, 25)}
		mail.Spec.LoadBalancerSourceRanges = []string{nearClient + "/32"}
		s.wantNoLoss("a second Service joins", func() { s.publish(mail, mailNode) }, web)
		mailClient := s.clients("mail")[0]
		wantEqual(t, "the second Service's address", web[0].to.Addr().String(), mailClient.to.Addr().String())
		wantEqual(t, "the pods of the second Service", namesOf(mailNode), mailClient.awaitServed(t).distinct(nodeOf))
		mailClient.as(farClient).wantBarred(t)
		wantEqual(t, "the pods of the first Service", namesOf(webNode), web[0].as(farClient).awaitServed(t).distinct(nodeOf))

		s.wantNoLoss("the first Service is deleted", func() { s.cluster.removeServices("web") }, []client{mailClient})
		web[0].wantBarred(t)
	})
}

// annotation returns a change for measure, which sets pairs of a key and a value as annotate does.
func (s *site) annotation(serviceName string, pairs ...string) func() {
	return s.edit(serviceName, func(service *corev1.Service) { annotate(service, pairs...) })
}

// fromInside moves a client to a new server on the Nodes' network.
// On a Node, kube-proxy would answer for the load balancer.
func (s *site) fromInside(c client) client {
	s.t.Helper()
	c.from, c.source = labNetns(s.t, s.bootServers("client")[0].id), ""
	return c
}
