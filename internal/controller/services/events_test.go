package services

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	lbservice "cleat/internal/lb/service"
)

func TestAHugeAnnotationGivesShortEvents(t *testing.T) {
	run(t, func(r rig) {
		manyFaults := map[string]string{}
		for _, a := range lbservice.Annotations() {
			manyFaults[a.Key] = strings.Repeat("\x01", 250)
		}
		r.add("huge", map[string]string{lbservice.Prefix + "node-selector": strings.Repeat("x", 200_000)})
		r.add("many", manyFaults)
		time.Sleep(time.Second)

		for _, name := range []string{"huge", "many"} {
			if r.timesSaid(name, "SyncLoadBalancerFailed") == 0 {
				r.Errorf("%s got no failure", name)
			}
			for text := range r.events(name) {
				if _, message, _ := strings.Cut(text, ": "); len(message) > 1024 {
					r.Errorf("%s got an Event of %d bytes", name, len(message))
				}
			}
		}
	})
}

func TestAMisspeltInternalAnnotationGetsAnEventAndNoAddress(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", map[string]string{"service.beta.kubernetes.io/openstack-internal-loadbalancer": "true"})
		time.Sleep(time.Minute)
		namesTheRightOne := r.timesSaid("web", lbservice.InternalAnnotation) > 0
		if len(r.FloatingIPs()) > 0 || !namesTheRightOne || r.timesSaid("web", "EnsuredLoadBalancer") > 0 {
			r.Errorf("%d floating IPs, and the Events %v", len(r.FloatingIPs()), r.events("web"))
		}
	})
}

func TestMembersFollowAShutdownWithoutWaitingForTheResync(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(30 * time.Second)

		r.patchNode("node-0",
			`{"spec": {"taints": [{"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"}]}}`)
		time.Sleep(10 * time.Second)
		r.wantMembers("web", 1)

		r.patchNode("node-0", `{"spec": {"taints": null}}`)
		time.Sleep(10 * time.Second)
		r.wantMembers("web", 2)
	})
}

func TestANoticeSurvivesAConflictOnTheService(t *testing.T) {
	run(t, func(r rig) {
		var patches atomic.Int64
		r.intercept("patch", "services", func(clienttesting.Action) (bool, runtime.Object, error) {
			afterTheFinalizer := patches.Add(1) > 1
			conflict := apierrors.NewConflict(corev1.Resource("services"), "web", errors.New("edited"))
			return afterTheFinalizer, nil, conflict
		})
		r.add("web", map[string]string{lbservice.Prefix + "proxy-protocoll": "true"})
		time.Sleep(30 * time.Second)
		if r.timesSaid("web", "did you mean") != 1 || r.timesSaid("web", "EnsuredLoadBalancer") > 0 {
			r.Errorf("the Events are %v", r.events("web"))
		}
	})
}

func TestAGuestJoinsAsSoonAsTheOwnerAdmitsItsNamespace(t *testing.T) {
	run(t, func(r rig) {
		r.add("owner", nil)
		time.Sleep(time.Minute)
		id := r.loadBalancerID("owner")
		r.addIn("mail", "guest", map[string]string{lbservice.IDAnnotation: id}, 25)
		time.Sleep(11 * time.Minute) // until its pauses are the longest
		before := len(r.LoadBalancer(id).Listeners)

		r.patchService("owner", fmt.Sprintf(`{"metadata": {"annotations": {%q: "mail"}}}`, lbservice.SharedAnnotation))
		time.Sleep(30 * time.Second)
		if after := len(r.LoadBalancer(id).Listeners); before != 1 || after != 2 {
			r.Errorf("%d listeners before the consent, and %d after it", before, after)
		}
	})
}

func TestALoadBalancerThatStaysIsNotCalledDeleted(t *testing.T) {
	run(t, func(r rig) {
		r.add("owner", nil)
		time.Sleep(time.Minute)
		r.addIn("shop", "guest", map[string]string{lbservice.IDAnnotation: r.loadBalancerID("owner")}, 81)
		time.Sleep(2 * time.Minute)

		r.SetProvisioningStatus(r.loadBalancerID("owner"), "ERROR")
		r.check(r.kube.CoreV1().Services("shop").Delete(r.Context(), "guest", metav1.DeleteOptions{}))
		time.Sleep(time.Minute)
		if r.timesSaid("guest", "LoadBalancerLeftAlone") == 0 || r.timesSaid("guest", "DeletedLoadBalancer") > 0 {
			r.Errorf("the Events are %v", r.events("guest"))
		}
	})
}
