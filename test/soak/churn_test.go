package soak

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/localkube"
	"cleat/internal/sim"
	"cleat/test/bench/rig"
)

const (
	// The steady machines never go, and get the volumes.
	steadyMachines, mostMachines = 3, 12
	volumeWorkers                = 4
	changeGap                    = 300 * time.Millisecond
)

// machine is a server that exists, and so must keep its Node.
type machine struct {
	sim.Server
	podRange, side string
	ready, off     bool
	// tainted says that its Node had the taint of a shutdown at the last check.
	tainted bool
}

// churn changes Nodes, Services and volumes for a while. Meanwhile requests get faults, and the disruptions happen
// at even intervals.
func (w *world) churn(length time.Duration, disruptions []func()) {
	w.injector.set(&w.injector.active, true)
	defer w.injector.set(&w.injector.active, false)
	defer w.endLag()
	stopVolumes := w.loadVolumes()
	defer stopVolumes()
	w.changeLag()

	changes := []func(){
		w.addMachine, w.deleteMachine, w.flipMachine,
		w.addService, w.addService, w.editService, w.editService, w.deleteService,
	}
	for _, disrupt := range append(disruptions, func() {}) {
		end := time.Now().Add(length / time.Duration(len(disruptions)+1))
		for time.Now().Before(end) {
			if time.Since(w.lagChanged) > lagPeriod {
				w.changeLag()
			}
			changes[w.random.IntN(len(changes))]()
			w.supervise()
			w.wantNothingLost()
			time.Sleep(changeGap)
		}
		disrupt()
	}
}

func (w *world) addMachine() {
	if len(w.machines) == mostMachines {
		return
	}
	w.booted++
	w.changes++
	m := &machine{
		Server: w.cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", w.booted)}),
		side:   fmt.Sprint(w.booted % 2),
		ready:  true,
	}
	m.podRange = w.freePodRange()

	node := localkube.NewNode(m.Name, []string{m.ID, ""}[w.random.IntN(2)])
	node.Spec.PodCIDRs = []string{m.podRange}
	metav1.SetMetaDataLabel(&node.ObjectMeta, "side", m.side)
	rig.Must(w.kube.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{}))
	w.machines = append(w.machines, m)
	w.journal.Println("add Node", m.Name, m.ID, m.FixedIPs, m.podRange)
}

// freePodRange returns the first range that no Node has. Like Kubernetes' allocator, it reuses those of deleted Nodes.
func (w *world) freePodRange() string {
	nodes := w.nodes()
	for i := 0; ; i++ {
		podRange := fmt.Sprintf("10.244.%d.%d/26", i/4, i%4*64)
		if !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Spec.PodCIDR == podRange }) {
			return podRange
		}
	}
}

// pickMachine returns a machine that is not one of the steady ones, or nil if there is none.
func (w *world) pickMachine() *machine {
	if len(w.machines) == steadyMachines {
		return nil
	}
	w.changes++
	return w.machines[steadyMachines+w.random.IntN(len(w.machines)-steadyMachines)]
}

func (w *world) setReady(m *machine, ready bool) *corev1.Node {
	m.ready = ready
	w.journal.Println("Node", m.Name, "is ready:", ready, "off:", m.off)

	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}

	patch := fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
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
	node := w.setReady(m, false)
	if node.Spec.ProviderID == "" || w.random.IntN(3) == 0 {
		rig.Check(w.kube.CoreV1().Nodes().Delete(w.Context(), m.Name, metav1.DeleteOptions{}))
	}
	w.cloud.DeleteServer(m.ID)
	w.journal.Println("delete the server of Node", m.Name)
	w.machines = slices.DeleteFunc(w.machines, func(other *machine) bool { return other == m })
}

// flipMachine makes a Node NotReady, with or without a shutdown, or brings it back.
func (w *world) flipMachine() {
	m := w.pickMachine()
	if m == nil {
		return
	}

	m.off = m.ready && w.random.IntN(2) == 0
	status := "ACTIVE"
	if m.off {
		status = "SHUTOFF"
	}
	w.cloud.SetServerStatus(m.ID, status)
	w.setReady(m, !m.ready)
}
