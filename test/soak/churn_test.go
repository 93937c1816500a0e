package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"cleat/internal/localkube"
	"cleat/internal/sim"
	"cleat/test/bench/rig"
)

const (
	// The steady machines never go, and get the volumes.
	steadyMachines, mostMachines = 3, 12
	serviceNames                 = 8
	volumeWorkers                = 4
	changeGap                    = 300 * time.Millisecond
	internalAnnotation           = "service.beta.kubernetes.io/openstack-internal-load-balancer"
	selectorAnnotation           = "loadbalancer.openstack.org/node-selector"
)

// machine is a server that exists, and so must keep its Node.
type machine struct {
	sim.Server
	podRange, side string
	ready, off     bool
}

// churn changes things for a while in a storm, with the mishaps at even distances.
func (w *world) churn(length time.Duration, mishaps []func()) {
	w.weather.set(&w.weather.storm, true)
	defer w.weather.set(&w.weather.storm, false)
	defer w.loadVolumes()()
	changes := []func(){w.addMachine, w.deleteMachine, w.flipMachine, w.addService, w.addService, w.editService, w.editService, w.deleteService}
	for _, mishap := range append(mishaps, func() {}) {
		for range length / time.Duration(len(mishaps)+1) / changeGap {
			changes[w.random.IntN(len(changes))]()
			w.supervise()
			time.Sleep(changeGap)
		}
		mishap()
	}
}

func (w *world) addMachine() {
	if len(w.machines) == mostMachines {
		return
	}
	w.booted++
	w.changes++
	m := &machine{Server: w.cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", w.booted)}), side: fmt.Sprint(w.booted % 2), ready: true}
	// Like Kubernetes' allocator, this gives a range again once no Node has it.
	nodes := rig.Must(w.kube.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
	for i := 0; m.podRange == "" || slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Spec.PodCIDR == m.podRange }); i++ {
		m.podRange = fmt.Sprintf("10.244.%d.%d/26", i/4, i%4*64)
	}
	node := localkube.NewNode(m.Name, []string{m.ID, ""}[w.random.IntN(2)])
	node.Spec.PodCIDRs = []string{m.podRange}
	metav1.SetMetaDataLabel(&node.ObjectMeta, "side", m.side)
	rig.Must(w.kube.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{}))
	w.machines = append(w.machines, m)
}

func (w *world) pickMachine() *machine {
	if len(w.machines) == steadyMachines {
		return nil
	}
	w.changes++
	return w.machines[steadyMachines+w.random.IntN(len(w.machines)-steadyMachines)]
}

func (w *world) setReady(m *machine, ready bool) *corev1.Node {
	m.ready = ready
	patch := fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, map[bool]string{true: "True", false: "False"}[ready])
	node, err := w.kube.CoreV1().Nodes().PatchStatus(w.Context(), m.Name, []byte(patch))
	if err != nil {
		w.Fatalf("Node %s, whose server exists: %v", m.Name, err)
	}
	return node
}

// deleteMachine leaves the Node to cleat, unless it has no provider ID to prove its server gone.
func (w *world) deleteMachine() {
	m := w.pickMachine()
	if m == nil {
		return
	}
	if w.setReady(m, false).Spec.ProviderID == "" || w.random.IntN(3) == 0 {
		rig.Check(w.kube.CoreV1().Nodes().Delete(w.Context(), m.Name, metav1.DeleteOptions{}))
	}
	w.cloud.DeleteServer(m.ID)
	w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
}

// flipMachine makes a Node NotReady, with or without a shutdown, or brings it back.
func (w *world) flipMachine() {
	if m := w.pickMachine(); m != nil {
		m.off = m.ready && w.random.IntN(2) == 0
		w.cloud.SetServerStatus(m.ID, map[bool]string{true: "SHUTOFF", false: "ACTIVE"}[m.off])
		w.setReady(m, !m.ready)
	}
}

func (w *world) serviceName() string { return fmt.Sprint("web-", w.random.IntN(serviceNames)) }

// count notes a change of a Service, which chance may have aimed at a name that is taken or free.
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
		ObjectMeta: metav1.ObjectMeta{Name: w.serviceName(), Annotations: map[string]string{internalAnnotation: fmt.Sprint(w.random.IntN(4) == 0)}},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: w.somePorts()},
	}
	if w.random.IntN(3) == 0 {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}
	_, err := w.kube.CoreV1().Services(metav1.NamespaceDefault).Create(w.Context(), service, metav1.CreateOptions{})
	w.count(err)
}

func (w *world) editService() {
	name, ports, choice := w.serviceName(), w.somePorts(), w.random.IntN(9)
	services := w.kube.CoreV1().Services(metav1.NamespaceDefault)
	w.count(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		service, err := services.Get(w.Context(), name, metav1.GetOptions{})
		switch {
		case err != nil:
			return err
		case service.Spec.Type != corev1.ServiceTypeLoadBalancer:
			service.Spec.Type = corev1.ServiceTypeLoadBalancer
		case choice == 0:
			service.Spec.Type = corev1.ServiceTypeClusterIP
		case choice == 1:
			service.Annotations[internalAnnotation] = fmt.Sprint(service.Annotations[internalAnnotation] != "true")
		case choice <= 3:
			service.Annotations[selectorAnnotation] = fmt.Sprint("side=", choice%2)
		case choice == 4:
			delete(service.Annotations, selectorAnnotation)
		default:
			service.Spec.Ports = ports
		}
		_, err = services.Update(w.Context(), service, metav1.UpdateOptions{})
		return err
	}))
}

func (w *world) deleteService() {
	w.count(w.kube.CoreV1().Services(metav1.NamespaceDefault).Delete(w.Context(), w.serviceName(), metav1.DeleteOptions{}))
}

// volumeLoad is the state of the workers that take volumes through their life.
type volumeLoad struct {
	workers      sync.WaitGroup
	busy, cycles atomic.Int64
}

// loadVolumes starts the workers. After stop, each finishes the volume that it has begun.
func (w *world) loadVolumes() (stop func()) {
	round, stop := context.WithCancel(w.Context())
	w.Cleanup(w.volumes.workers.Wait)
	for i := range volumeWorkers {
		serverID := w.machines[i%steadyMachines].ID
		w.volumes.busy.Add(1)
		w.volumes.workers.Go(func() {
			defer w.volumes.busy.Add(-1)
			for round.Err() == nil {
				name := fmt.Sprint("pvc-", w.volumes.cycles.Add(1))
				if err := w.sidecars.Cycle(w.Context(), name, serverID); err != nil {
					w.Errorf("volume %s: %v", name, err)
				}
			}
		})
	}
	return stop
}
