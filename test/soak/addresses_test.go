package soak

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
	"cleat/test/bench/rig"
)

const keepAnnotation = "loadbalancer.openstack.org/keep-floatingip"

// addressBook is what the owners of Services may rely on.
type addressBook struct {
	// published has the address that each Service has shown.
	published map[types.UID]string
	// moving has the Services with an edit that may change their address, until the world has converged.
	moving map[types.UID]bool
	// retained has the floating IPs that must never be released, and why.
	retained map[string]string
}

func newAddressBook() addressBook {
	return addressBook{published: map[types.UID]string{}, moving: map[types.UID]bool{}, retained: map[string]string{}}
}

func (w *world) services() []corev1.Service {
	services := w.kube.CoreV1().Services(metav1.NamespaceDefault)
	return rig.Must(services.List(w.Context(), metav1.ListOptions{})).Items
}

func (w *world) nodes() []corev1.Node {
	return rig.Must(w.kube.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
}

func shownAddress(service *corev1.Service) string {
	if len(service.Status.LoadBalancer.Ingress) == 0 {
		return ""
	}
	return service.Status.LoadBalancer.Ingress[0].IP
}

func isPublic(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Annotations[internalAnnotation] != "true"
}

// settledFloatingIP returns the floating IP that a Service shows, unless cleat may be releasing that already.
func (w *world) settledFloatingIP(service *corev1.Service) string {
	if !isPublic(service) || service.DeletionTimestamp != nil || w.addresses.moving[service.UID] {
		return ""
	}
	return shownAddress(service)
}

// noteAddressEdit records what an edit that the API server has accepted means for the Service's address.
func (w *world) noteAddressEdit(before, after *corev1.Service) {
	address := w.settledFloatingIP(before)
	if address != "" && after.Spec.LoadBalancerIP == address {
		w.addresses.retained[address] = "it was pinned by " + after.Name
	}
	if address != "" && after.Annotations[keepAnnotation] == "true" {
		w.addresses.retained[address] = "it was kept by " + after.Name
	}

	if before.Spec.Type != after.Spec.Type || isPublic(before) != isPublic(after) {
		w.addresses.moving[after.UID] = true
	}
}

// allocateFloatingIP is a user who allocates an address by hand.
func (w *world) allocateFloatingIP() string {
	address := w.cloud.AddFloatingIP(sim.FloatingIPSpec{}).FloatingIPAddress
	w.addresses.retained[address] = "a user allocated it"
	return address
}

// wantAddressesHeld fails at once if a retained address is released, or a published one changes without an edit.
func (w *world) wantAddressesHeld() {
	floatingIPs := w.cloud.FloatingIPs()
	for address, reason := range w.addresses.retained {
		if !slices.ContainsFunc(floatingIPs, func(f sim.FloatingIP) bool { return f.FloatingIPAddress == address }) {
			w.Fatalf("the floating IP %s was released although %s", address, reason)
		}
	}

	for _, service := range w.services() {
		if service.DeletionTimestamp != nil || w.addresses.moving[service.UID] {
			continue
		}
		earlier, address := w.addresses.published[service.UID], shownAddress(&service)
		if earlier != "" && address != earlier {
			w.Fatalf("the address of Service %s went from %s to %q without an edit", service.Name, earlier, address)
		}
		w.addresses.published[service.UID] = address
	}
}

// settleAddresses follows a convergence. Every address must hold from here on, and the user releases
// the retained ones that no Service has or names.
func (w *world) settleAddresses() {
	clear(w.addresses.moving)
	clear(w.addresses.published)
	w.wantAddressesHeld()

	services := w.services()
	for _, floatingIP := range w.cloud.FloatingIPs() {
		address := floatingIP.FloatingIPAddress
		named := slices.ContainsFunc(services, func(s corev1.Service) bool { return s.Spec.LoadBalancerIP == address })
		if w.addresses.retained[address] == "" || floatingIP.PortID != "" || named {
			continue
		}
		simtest.ByHand(w, w.cloud, sim.Neutron, "DELETE", fmt.Sprint("/v2.0/floatingips/", floatingIP.ID), "")
		delete(w.addresses.retained, address)
	}
}
