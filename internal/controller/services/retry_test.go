package services

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"cleat/internal/controller/reconcile"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/sim"
)

// failForLong lets a Service fail until its pauses are the longest, and returns just after a try.
func (r rig) failForLong(status int) {
	r.failAll(sim.Octavia, "", "/lbaas", status)
	r.add("web", nil)
	time.Sleep(time.Hour)
	r.ResetRequests()
	for len(r.Requests()) == 0 {
		time.Sleep(time.Second)
	}
	time.Sleep(5 * time.Second)
}

func TestAServiceIsServedSoonAfterAnOutage(t *testing.T) {
	run(t, func(r rig) {
		r.failForLong(http.StatusServiceUnavailable)
		r.SetHook(nil)
		time.Sleep(reconcile.OutageRetry + 20*time.Second)
		r.wantMembers("web", 2)
	})
}

func TestALongOutageOfManyServicesGivesFewEvents(t *testing.T) {
	const count, length = reconcile.RecentEvents + 44, time.Hour
	run(t, func(r rig) {
		r.failAll(sim.Octavia, "", "/lbaas", http.StatusServiceUnavailable)
		var sent atomic.Int64
		r.intercept("*", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
			sent.Add(1)
			return true, &corev1.Event{}, nil
		})
		for i := range count {
			r.add(fmt.Sprint("web-", i), nil)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(length)
		each := sent.Load() / count
		most := 1 + reconcile.FailureBurst + int64(length/reconcile.FailureRepeat)
		if each < reconcile.FailureBurst || each > most {
			r.Errorf("%d Events for each Service", each)
		}
	})
}

func TestAnEditedServiceStartsWithShortPauses(t *testing.T) {
	run(t, func(r rig) {
		r.failForLong(http.StatusInternalServerError)
		r.patchService("web", `{"spec": {"sessionAffinity": "ClientIP"}}`)
		time.Sleep(time.Second)
		r.SetHook(nil)
		time.Sleep(reconcile.FirstRetry + 20*time.Second)
		r.wantMembers("web", 2)
	})
}

func TestAServiceGetsTheAddressThatItWaitsForAsSoonAsAnotherGivesItUp(t *testing.T) {
	for name, givesUp := range map[string]string{
		"by a removal":        `{"spec": {"type": "ClusterIP"}}`,
		"by turning internal": `{"metadata": {"annotations": {"` + lbservice.InternalAnnotation + `": "true"}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r rig) {
				r.add("old", nil)
				r.add("new", nil)
				time.Sleep(time.Minute)
				address := r.address("old")
				r.patchService("new", `{"spec": {"loadBalancerIP": "`+address+`"}}`)
				// After the pauses of 5 to 160 seconds, which add up to 315, the next is the longest.
				time.Sleep(6 * time.Minute)

				r.patchService("old", givesUp)
				time.Sleep(time.Minute)
				if got := r.address("new"); got != address {
					r.Errorf("the address is %s, want %s; the Events are %v", got, address, r.events("new"))
				}
			})
		})
	}
}

func (r rig) address(name string) string {
	service, err := r.kube.CoreV1().Services("shop").Get(r.Context(), name, metav1.GetOptions{})
	r.check(err)
	return service.Annotations[lbservice.AddressAnnotation]
}

func TestATypeThatChangesBackDuringTheRemovalGetsANewLoadBalancer(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(time.Minute)
		old := r.loadBalancerID("web")
		r.patchService("web", `{"spec": {"type": "ClusterIP"}, "status": null}`)
		time.Sleep(2 * time.Second)
		r.stop()
		r.patchService("web", `{"spec": {"type": "LoadBalancer"}}`)
		time.Sleep(time.Minute)
		r.start()
		time.Sleep(time.Minute)
		all := r.LoadBalancers()
		if len(all) != 1 || all[0].ID == old || r.loadBalancerID("web") != all[0].ID || len(r.FloatingIPs()) != 1 {
			r.Errorf("want one new load balancer and address, but have %d and %d; the Events are %v",
				len(all), len(r.FloatingIPs()), r.events("web"))
		}
	})
}

func TestAServiceIsServedSoonAfterOctaviaEntersTheCatalog(t *testing.T) {
	run(t, func(r rig) {
		r.stop()
		r.Configure(func(o *sim.Options) { o.Catalog = sim.Without(sim.Octavia) })
		r.start()
		r.add("web", nil)
		time.Sleep(time.Hour)
		if made := r.LoadBalancers(); len(made) > 0 {
			r.Fatalf("%d load balancers were made in a cloud without Octavia", len(made))
		}

		r.Configure(func(o *sim.Options) { o.Catalog = nil })
		time.Sleep(reconcile.OutageRetry + 20*time.Second)
		r.wantMembers("web", 2)
	})
}
