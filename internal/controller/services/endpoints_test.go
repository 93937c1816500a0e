package services

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	k8stesting "k8s.io/client-go/testing"

	"cleat/internal/sim"
)

// addLocal makes the Service dns, with a UDP port and externalTrafficPolicy Local, in a cloud that has only ovn.
func (r rig) addLocal() {
	r.Configure(func(o *sim.Options) { o.Providers, o.DefaultProvider = []string{"ovn"}, "ovn" })
	_, err := r.kube.CoreV1().Services("shop").Create(r.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "dns", UID: "uid-dns", ResourceVersion: "1"},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
			Ports: []corev1.ServicePort{{Name: "dns", Protocol: corev1.ProtocolUDP, Port: 53, NodePort: 30053}},
		},
	}, metav1.CreateOptions{})
	r.check(err)
}

// placePod gives a Service its one pod, or moves that.
func (r rig) placePod(service, node, address string) {
	client := r.kube.DiscoveryV1().EndpointSlices("shop")
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: service, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("dns")}},
		Endpoints: []discoveryv1.Endpoint{{NodeName: &node, Addresses: []string{address}}},
	}
	_, err := client.Update(r.Context(), slice, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(r.Context(), slice, metav1.CreateOptions{})
	}
	r.check(err)
}

func (r rig) wantMemberNames(service string, want ...string) {
	r.Helper()
	var names []string
	for _, m := range r.wantMembers(service, len(want)) {
		names = append(names, m.Name)
	}
	if !slices.Equal(names, want) {
		r.Errorf("the members are %q, want %q", names, want)
	}
}

func TestMembersFollowPodsWithoutWaitingForTheResync(t *testing.T) {
	run(t, func(r rig) {
		r.placePod("dns", "node-1", "10.244.1.5")
		r.addLocal()
		r.add("web", nil)
		time.Sleep(time.Minute)
		r.wantMemberNames("dns", "node-1")

		r.placePod("dns", "node-0", "10.244.0.5")
		time.Sleep(20 * time.Second)
		r.wantMemberNames("dns", "node-0")

		r.ResetRequests()
		r.placePod("dns", "node-0", "10.244.0.6")
		r.placePod("web", "node-0", "10.244.0.7")
		time.Sleep(20 * time.Second)
		r.wantCost("pods that change no member", 0, 0)

		r.stop()
		r.start()
		time.Sleep(time.Minute)
		if len(r.Requests().Writes()) > 0 || r.timesSaid("dns", "Failed") > 0 {
			r.Errorf("the Events are %v, and a restart wrote:\n%s", r.events("dns"), r.Requests().Writes())
		}
	})
}

func TestEndpointSlicesAreUsedOnceTheControllerMayReadThem(t *testing.T) {
	run(t, func(r rig) {
		r.stop()
		var granted atomic.Bool
		r.intercept("list", "endpointslices", func(action k8stesting.Action) (bool, runtime.Object, error) {
			return !granted.Load(), nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", nil)
		})
		r.placePod("dns", "node-1", "10.244.1.5")
		r.addLocal()
		r.start()
		time.Sleep(time.Minute)
		r.wantMemberNames("dns", "node-0", "node-1")
		if r.timesSaid("dns", "LoadBalancerEndpointsUnknown") != 1 {
			r.Errorf("the Events are %v", r.events("dns"))
		}

		granted.Store(true)
		time.Sleep(2 * time.Minute)
		r.wantMemberNames("dns", "node-1")
	})
}

func TestKnownEndpointSlicesOutliveAShortRefusal(t *testing.T) {
	run(t, func(r rig) {
		r.stop()
		var refused atomic.Bool
		var current atomic.Pointer[watch.RaceFreeFakeWatcher]
		refusal := apierrors.NewForbidden(discoveryv1.Resource("endpointslices"), "", nil)
		r.intercept("list", "endpointslices", func(k8stesting.Action) (bool, runtime.Object, error) {
			return refused.Load(), nil, refusal
		})
		r.kube.PrependWatchReactor("endpointslices", func(k8stesting.Action) (bool, watch.Interface, error) {
			if refused.Load() {
				return true, nil, refusal
			}
			current.Store(watch.NewRaceFreeFake())
			return true, current.Load(), nil
		})
		refuseFor := func(duration time.Duration) {
			refused.Store(true)
			current.Load().Stop()
			time.Sleep(duration)
		}
		r.placePod("dns", "node-1", "10.244.1.5")
		r.addLocal()
		r.start()
		time.Sleep(time.Minute)

		for range 2 {
			refuseFor(30 * time.Second)
			r.wantMemberNames("dns", "node-1")
			refused.Store(false)
			time.Sleep(2 * time.Minute)
		}

		refuseFor(3 * time.Minute)
		r.wantMemberNames("dns", "node-1", "node-0")
	})
}

func TestANodeThatTurnsReadyBecomesAMemberAtOnce(t *testing.T) {
	run(t, func(r rig) {
		r.patchNode("node-0", `{"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`)
		time.Sleep(time.Second)
		r.add("web", nil)
		time.Sleep(time.Minute)
		r.patchNode("node-0", `{"status": {"conditions": [{"type": "Ready", "status": "True"},
			{"type": "NetworkUnavailable", "status": "True"}]}}`)
		time.Sleep(10 * time.Second)
		r.wantMemberNames("web", "node-1")

		r.patchNode("node-0", `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		time.Sleep(10 * time.Second)
		r.wantMemberNames("web", "node-1", "node-0")
	})
}
