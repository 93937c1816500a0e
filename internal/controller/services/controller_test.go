package services

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/reconcile"
	"cleat/internal/lb"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const resync = 5 * time.Minute

// rig runs the controller on a simulated clock, which rules out a real API server. The tests of the
// controller process cover finalizers, conflicts and rights against one.
type rig struct {
	*testing.T
	*sim.Cloud
	kube *fake.Clientset
	stop func()
	// latest is the controller that was started last.
	latest *atomic.Pointer[Controller]
}

// run calls test with a running controller and two Nodes.
func run(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "cluster-a"}}
		r := rig{
			T:      t,
			Cloud:  sim.New(sim.Options{Durations: sim.LabDurations(), TokenLife: 24 * time.Hour}),
			kube:   fake.NewSimpleClientset(system),
			latest: new(atomic.Pointer[Controller]),
		}
		r.kube.PrependReactor("patch", "services", r.bumpVersion)
		r.kube.PrependReactor("create", "events", r.nameEvent)
		r.join(2)
		r.stop = r.start()
		time.Sleep(time.Second)
		test(r)
	})
}

// start runs a controller that remembers nothing, until stop is called or the test ends.
func (r rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(r, r.CloudConf(sim.BaseURL))})
	r.check(err)
	client, err := openstack.Connect(ctx, settings, openstack.Options{Transport: r.Cloud})
	r.check(err)

	factory := informers.NewSharedInformerFactory(r.kube, 0)
	shared := lbmanager.New(lbmanager.Options{
		Kube:      r.kube,
		Informers: factory,
		Wanted:    Wanted,
		Manager:   lb.Options{Cloud: client, Config: settings, DrainTime: time.Minute},

		ClusterName: "kubernetes",
	})
	controller, err := New(Options{
		Kube:         r.kube,
		Informers:    factory,
		Cloud:        client,
		Config:       settings,
		Shared:       shared,
		ResyncPeriod: resync,
	})
	r.check(err)
	r.latest.Store(controller)

	factory.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { _ = controller.Run(ctx) })
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		factory.Shutdown()
		client.Close()
	})
	r.Cleanup(stop)
	return stop
}

// bumpVersion gives a patched Service a new resourceVersion, which the fake does not.
func (r rig) bumpVersion(action k8stesting.Action) (bool, runtime.Object, error) {
	_, patched, err := k8stesting.ObjectReaction(r.kube.Tracker())(action)
	service, ok := patched.(*corev1.Service)
	if !ok {
		return true, nil, err
	}
	version, _ := strconv.Atoi(service.ResourceVersion)
	service.ResourceVersion = strconv.Itoa(version + 1)
	return true, service, r.kube.Tracker().Update(action.GetResource(), service, service.Namespace)
}

// nameEvent keeps apart the Events of one instant, which are named by a clock that stands still here.
func (r rig) nameEvent(action k8stesting.Action) (bool, runtime.Object, error) {
	event := action.(k8stesting.CreateAction).GetObject().(*corev1.Event)
	event.Name += "." + event.Reason
	return true, event, r.kube.Tracker().Add(event)
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// join adds servers, and a Node for each.
func (r rig) join(count int) {
	for range count {
		server := r.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", len(r.Servers()))})
		_, err := r.kube.CoreV1().Nodes().Create(r.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: server.Name},
			Spec:       corev1.NodeSpec{ProviderID: "openstack:///" + server.ID},
			Status: corev1.NodeStatus{
				Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: server.FixedIPs[0]}},
			},
		}, metav1.CreateOptions{})
		r.check(err)
	}
}

func (r rig) patchNode(name, patch string) {
	_, err := r.kube.CoreV1().Nodes().Patch(r.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	r.check(err)
}

func (r rig) patchService(name, patch string) {
	services := r.kube.CoreV1().Services("shop")
	_, err := services.Patch(r.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	r.check(err)
}

// failAll makes the cloud answer the requests that match with a status.
func (r rig) failAll(service sim.Service, method, path string, status int) {
	r.SetHook(simtest.Always(simtest.Match(service, method, path), sim.Fault{Status: status}))
}

// add makes a Service in the namespace shop with port 80, and any more that are given.
func (r rig) add(name string, annotations map[string]string, morePorts ...int32) {
	r.addIn("shop", name, annotations, append([]int32{80}, morePorts...)...)
}

func (r rig) addIn(namespace, name string, annotations map[string]string, ports ...int32) {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name:            name,
			UID:             types.UID("uid-" + name),
			ResourceVersion: "1",
			Annotations:     annotations,
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Port: port, NodePort: 30000 + port})
	}

	_, err := r.kube.CoreV1().Services(namespace).Create(r.Context(), service, metav1.CreateOptions{})
	r.check(err)
}

func (r rig) loadBalancerID(name string) string {
	service, err := r.kube.CoreV1().Services("shop").Get(r.Context(), name, metav1.GetOptions{})
	r.check(err)
	return service.Annotations[lbservice.IDAnnotation]
}

func (r rig) wantMembers(name string, want int) []*sim.Member {
	r.Helper()
	pools := r.LoadBalancer(r.loadBalancerID(name)).Pools
	if len(pools) != 1 || len(pools[0].Members) != want {
		r.Fatalf("want %s to have a pool of %d; the writes were:\n%s", name, want, r.Requests().Writes())
	}
	return pools[0].Members
}

// events returns "Reason: message" and how often that was said.
func (r rig) events(name string) map[string]int32 {
	list, err := r.kube.CoreV1().Events("shop").List(r.Context(), metav1.ListOptions{})
	r.check(err)
	found := map[string]int32{}
	for _, e := range list.Items {
		if e.InvolvedObject.Name == name {
			found[e.Reason+": "+e.Message] += e.Count
		}
	}
	return found
}

func (r rig) timesSaid(name, part string) (count int32) {
	for text, n := range r.events(name) {
		if strings.Contains(text, part) {
			count += n
		}
	}
	return count
}

func TestAStuckLoadBalancerDelaysNoOther(t *testing.T) {
	run(t, func(r rig) {
		r.add("stuck", nil)
		r.add("web", nil)
		time.Sleep(time.Minute)
		id := r.loadBalancerID("stuck")
		r.SetProvisioningStatus(id, "PENDING_UPDATE")
		r.join(1)
		r.add("new", nil)
		time.Sleep(30 * time.Second)
		r.wantMembers("web", 3)
		r.wantMembers("new", 3)

		r.ResetRequests()
		time.Sleep(time.Hour)
		if reads := len(r.Requests().To(sim.Octavia)); reads > 60*20 || len(r.Requests().Writes()) > 0 {
			r.Errorf("an hour's wait took %d requests to Octavia, and the writes:\n%s", reads, r.Requests().Writes())
		}
		if r.timesSaid("stuck", "load balancer "+id+" has been PENDING_UPDATE for") == 0 {
			r.Errorf("the Events are %v", r.events("stuck"))
		}
		r.SetProvisioningStatus(id, "ACTIVE")
		time.Sleep(30 * time.Second)
		r.wantMembers("stuck", 3)
	})
}

func TestChangesMissedInAnOutageAreApplied(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(time.Minute)
		r.failAll("", "", "", http.StatusServiceUnavailable)
		r.join(1)
		time.Sleep(time.Hour)
		r.wantMembers("web", 2)
		r.SetHook(nil)
		time.Sleep(reconcile.LastRetry + 30*time.Second)
		r.wantMembers("web", 3)
	})
}

func TestDriftIsFoundByAFewLists(t *testing.T) {
	run(t, func(r rig) {
		// Reads are shared by those who ask while one is under way, so one must take some time.
		r.SetHook(simtest.Always(simtest.Match("", "", ""), sim.Fault{Delay: 50 * time.Millisecond}))
		for i := range 50 {
			r.add(fmt.Sprint("web-", i), map[string]string{lbservice.MonitorAnnotation: "true"})
		}
		time.Sleep(resync + time.Minute)
		r.ResetRequests()
		before := len(r.kube.Actions())
		time.Sleep(resync)
		requests := r.Requests()
		r.Logf("a search for drift in 50 load balancers took %d requests", len(requests))
		if len(requests) > 25 || len(requests.Writes()) > 0 || len(r.kube.Actions()) > before {
			r.Errorf("%d calls to Kubernetes, and:\n%s", len(r.kube.Actions())-before, requests)
		}

		pool := r.LoadBalancer(r.loadBalancerID("web-7")).Pools[0]
		simtest.ByHand(r, r.Cloud, sim.Octavia, http.MethodDelete, "/v2/lbaas/pools/"+pool.ID, "")
		time.Sleep(resync)
		r.wantMembers("web-7", 2)
		if r.timesSaid("web-7", "UpdatedLoadBalancer") != 1 || r.timesSaid("web-8", "UpdatedLoadBalancer") != 0 {
			r.Errorf("the Events are %v and %v", r.events("web-7"), r.events("web-8"))
		}
	})
}

func TestMembersFollowNodesWithoutWaitingForTheResync(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		r.add("picky", map[string]string{lbservice.Prefix + "node-selector": "edge"})
		time.Sleep(30 * time.Second)
		r.ResetRequests()
		r.join(20)
		time.Sleep(10 * time.Second)
		r.wantMembers("web", 22)
		if len(r.Requests().Writes()) != 1 {
			r.Errorf("want one write for a burst of Nodes:\n%s", r.Requests().Writes())
		}

		r.patchNode("node-0", `{"metadata": {"labels": {"edge": ""}}}`)
		time.Sleep(10 * time.Second)
		r.wantMembers("picky", 1)
		r.patchNode("node-0", `{"status": {"addresses": [{"type": "InternalIP", "address": "10.0.9.9"}]}}`)
		time.Sleep(10 * time.Second)
		if member := r.wantMembers("picky", 1)[0]; member.Address != "10.0.9.9" {
			r.Errorf("the member has %s", member.Address)
		}

		r.patchNode("node-1",
			`{"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}`)
		time.Sleep(50 * time.Second)
		if !slices.ContainsFunc(r.wantMembers("web", 22), func(m *sim.Member) bool { return m.Weight == 0 }) {
			r.Error("the leaving Node is not drained")
		}
		time.Sleep(20 * time.Second)
		r.wantMembers("web", 21)

		r.ResetRequests()
		r.patchNode("node-2", `{"metadata": {"labels": {"other": ""}},
			"status": {"conditions": [{"type": "Ready", "status": "False"}]}}`)
		time.Sleep(10 * time.Second)
		if len(r.Requests()) > 0 {
			r.Errorf("a change that concerns no load balancer caused:\n%s", r.Requests())
		}
	})
}

func TestANoticeIsRenewedButNotRepeatedEachPass(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", map[string]string{lbservice.Prefix + "proxy-protocoll": "true"})
		time.Sleep(time.Hour)
		if r.timesSaid("web", "did you mean") != 2 || r.timesSaid("web", "EnsuredLoadBalancer") != 1 {
			r.Errorf("the Events of an hour are %v", r.events("web"))
		}
	})
}

func TestAServiceThatWentWithoutItsFinalizerIsCleanedUp(t *testing.T) {
	run(t, func(r rig) {
		r.add("web", nil)
		time.Sleep(5 * time.Second) // while its load balancer is being made
		r.check(r.kube.CoreV1().Services("shop").Delete(r.Context(), "web", metav1.DeleteOptions{}))
		time.Sleep(time.Minute)
		if len(r.Requests().Writes()) == 0 || len(r.LoadBalancers())+len(r.FloatingIPs()) > 0 {
			r.Errorf("something is left after:\n%s", r.Requests().Writes())
		}
	})
}

// intercept has a reaction answer requests to the fake API server. The fake does not lock its list of reactions for
// this, although the running controller reads that list.
func (r rig) intercept(verb, resource string, reaction k8stesting.ReactionFunc) {
	r.kube.Lock()
	defer r.kube.Unlock()
	r.kube.PrependReactor(verb, resource, reaction)
}
