package soak

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	serviceNames       = 8
	internalAnnotation = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	selectorAnnotation = "loadbalancer.openstack.org/node-selector"
)

func (w *world) serviceName() string { return fmt.Sprint("web-", w.random.IntN(serviceNames)) }

// count counts a change of a Service by its error. Names are chosen at random, so one may be taken or missing.
func (w *world) count(err error) {
	if err == nil {
		w.changes++
	} else if !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) {
		w.Fatal(err)
	}
}

func (w *world) somePorts() (ports []corev1.ServicePort) {
	for _, n := range w.random.Perm(4)[:1+w.random.IntN(3)] {
		ports = append(ports, corev1.ServicePort{Name: fmt.Sprint("p", n), Port: int32(80 + n)})
	}
	return ports
}

func (w *world) addService() {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name:        w.serviceName(),
			Annotations: map[string]string{internalAnnotation: fmt.Sprint(w.random.IntN(4) == 0)},
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: w.somePorts()},
	}
	if w.random.IntN(3) == 0 {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}
	if w.random.IntN(8) == 0 && isPublic(service) {
		service.Spec.LoadBalancerIP = w.allocateFloatingIP()
	}

	created, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).Create(w.Context(), service, metav1.CreateOptions{})
	w.count(err)
	if err == nil {
		w.logService("add", created)
	}
}

// serviceEdit is one change of a Service.
type serviceEdit int

const (
	flipType serviceEdit = iota
	flipInternal
	selectSide0
	selectSide1
	selectAll
	pinAddress
	keepAddress
	replacePorts // and so do all greater values
	serviceEdits = replacePorts + 4
)

func (w *world) editService() {
	name, ports, edit := w.serviceName(), w.somePorts(), serviceEdit(w.random.IntN(int(serviceEdits)))
	services := w.kube.CoreV1().Services(metav1.NamespaceDefault)
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := services.Get(w.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}

		after, err := services.Update(w.Context(), w.edited(before, edit, ports), metav1.UpdateOptions{})
		if err != nil {
			return err
		}
		w.noteAddressEdit(before, after)
		w.logService("edit", after)
		return nil
	})
	w.count(err)
}

// edited returns a changed copy of a Service.
func (w *world) edited(original *corev1.Service, edit serviceEdit, ports []corev1.ServicePort) *corev1.Service {
	service := original.DeepCopy()
	floatingIP := w.settledFloatingIP(service)
	pinned, kept := service.Spec.LoadBalancerIP != "", service.Annotations[keepAnnotation] == "true"

	switch {
	case kept && !isPublic(service):
		// Public again it could get a second address to keep, which the address book would take for a leak.
	case service.Spec.Type != corev1.ServiceTypeLoadBalancer:
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
	case edit == flipType:
		service.Spec.Type = corev1.ServiceTypeClusterIP
	case edit == flipInternal && !pinned: // on an internal Service, loadBalancerIP would name the VIP
		service.Annotations[internalAnnotation] = fmt.Sprint(isPublic(service))
	case edit == selectSide0 || edit == selectSide1:
		service.Annotations[selectorAnnotation] = fmt.Sprint("side=", int(edit-selectSide0))
	case edit == selectAll:
		delete(service.Annotations, selectorAnnotation)
	case edit == pinAddress && floatingIP != "":
		service.Spec.LoadBalancerIP = floatingIP
	case edit == keepAddress && floatingIP != "":
		service.Annotations[keepAnnotation] = "true"
	default:
		service.Spec.Ports = ports
	}
	return service
}

func (w *world) deleteService() {
	name := w.serviceName()
	err := w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.Context(), name, metav1.DeleteOptions{})
	w.count(err)
	w.journal.Println("delete Service", name)
}

func (w *world) logService(verb string, s *corev1.Service) {
	w.journal.Printf("%s Service %s %s: %s at %q, pinned to %q, %d ports, %v",
		verb, s.Name, s.UID, s.Spec.Type, shownAddress(s),
		s.Spec.LoadBalancerIP, len(s.Spec.Ports), s.Annotations)
}
