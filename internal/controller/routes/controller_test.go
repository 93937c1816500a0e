package routes

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/config"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/openstack"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a controller until the test ends.
func start(
	t *testing.T, kube kubernetes.Interface, cloud *sim.Cloud, period time.Duration, changes ...func(*Options),
) {
	settings, err := config.Load(config.Source{Path: simtest.ConfigFile(t, cloud.CloudConf(sim.BaseURL))})
	check(t, err)
	client, err := openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud})
	check(t, err)
	t.Cleanup(client.Close)
	factory := informers.NewSharedInformerFactory(kube, 0)
	options := Options{
		Kube: kube, Informers: factory, Cloud: client, RouterID: cloud.Seed().RouterID, Period: period,
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
	}
	for _, change := range changes {
		change(&options)
	}
	controller, err := New(options)
	check(t, err)
	factory.Start(t.Context().Done())
	var running sync.WaitGroup
	running.Go(func() {
		if err := controller.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(factory.Shutdown)
	t.Cleanup(running.Wait)
}

// join boots a server and registers it as node-N, with the nth pod range.
func join(t *testing.T, kube kubernetes.Interface, cloud *sim.Cloud, n int) sim.Server {
	server := cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", n)})
	_, err := kube.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec: v1.NodeSpec{
			ProviderID: "openstack:///" + server.ID,
			PodCIDRs:   []string{fmt.Sprintf("10.244.%d.0/24", n)},
		},
		Status: v1.NodeStatus{
			Addresses:  []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.FixedIPs[0]}},
			Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
		},
	}, metav1.CreateOptions{})
	check(t, err)
	return server
}

// hasConditions compares a Node's conditions, each written as "type=status/reason", in any order.
func hasConditions(ctx context.Context, kube kubernetes.Interface, name string, want ...string) error {
	node, err := kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var got []string
	for _, c := range node.Status.Conditions {
		got = append(got, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s has the conditions %v, want %v", name, got, want)
	}
	return nil
}

const (
	ready    = "Ready=True/"
	routed   = "NetworkUnavailable=False/RouteCreated"
	unrouted = "NetworkUnavailable=True/NoRouteCreated"
)

// The period is too long to matter here, so only changes of Nodes drive the controller.
func TestConditionsAndEventsUnderTheChartsRBAC(t *testing.T) {
	t.Parallel()
	cluster, cloud := kubetest.Start(t), sim.New(sim.Options{Quotas: sim.Quotas{Routes: 1}})
	start(t, kubetest.AddUser(t, cluster, "routes", localkube.ChartRules()).Client, cloud, time.Hour)
	await := func(name, condition string) {
		kubetest.Eventually(t, condition, func(ctx context.Context) error {
			return hasConditions(ctx, cluster.Client, name, condition, ready)
		})
	}
	first := join(t, cluster.Client, cloud, 1)
	await("node-1", routed)
	second := join(t, cluster.Client, cloud, 2)
	await("node-2", unrouted)
	kubetest.Eventually(t, "the Event", func(ctx context.Context) error {
		selection := metav1.ListOptions{FieldSelector: "reason=FailedToCreateRoute,involvedObject.name=node-2"}
		events, err := cluster.Client.CoreV1().Events("").List(ctx, selection)
		if err != nil {
			return err
		}
		if len(events.Items) == 0 || !strings.Contains(events.Items[0].Message, "quota of 1 routes") {
			return fmt.Errorf("the Events are %v", events.Items)
		}
		return nil
	})

	check(t, cluster.Client.CoreV1().Nodes().Delete(t.Context(), "node-1", metav1.DeleteOptions{}))
	await("node-2", routed)
	want := []sim.Route{{Destination: "10.244.2.0/24", NextHop: second.FixedIPs[0]}}
	if got := cloud.Router(cloud.Seed().RouterID).Routes; !slices.Equal(got, want) {
		t.Errorf("the routes are %v, want %v", got, want)
	}
	if pairs := cloud.Port(first.PortIDs[0]).AllowedAddressPairs; len(pairs) > 0 {
		t.Errorf("the server that left still has the pairs %v", pairs)
	}
}

func TestCostOfJoiningAndOfRest(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		kube, cloud := fake.NewClientset(), sim.New(sim.Options{})
		start(t, kube, cloud, 0)
		for n := range 50 {
			time.Sleep(200 * time.Millisecond)
			join(t, kube, cloud, n)
		}
		time.Sleep(restDelay + gatherDelay)
		for n := range 50 {
			check(t, hasConditions(t.Context(), kube, fmt.Sprint("node-", n), routed, ready))
		}
		t.Log("requests for 50 Nodes:", len(cloud.Requests()))
		if requests := cloud.Requests(); len(requests) > 80 {
			t.Errorf("50 Nodes took %d requests:\n%s", len(requests), requests)
		}

		cloud.ResetRequests()
		kube.ClearActions()
		time.Sleep(10 * time.Minute)
		requests := cloud.Requests()
		if len(requests) > 70 || len(requests.Writes()) > 0 || len(kube.Actions()) > 0 {
			t.Errorf("ten minutes of rest took:\n%s\n%v", requests, kube.Actions())
		}
	})
}

func TestRoutesOutlastAnOutageAndDriftIsRepaired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube, cloud := fake.NewClientset(), sim.New(sim.Options{})
		server := join(t, kube, cloud, 1)
		start(t, kube, cloud, 0)
		time.Sleep(time.Second)

		outage := sim.Fault{Status: http.StatusServiceUnavailable}
		cloud.SetHook(simtest.Always(simtest.Match(sim.Neutron, "", ""), outage))
		join(t, kube, cloud, 2)
		time.Sleep(2 * time.Minute)
		check(t, hasConditions(t.Context(), kube, "node-1", routed, ready))
		cloud.SetHook(nil)
		time.Sleep(defaultPeriod + time.Second)
		check(t, hasConditions(t.Context(), kube, "node-2", routed, ready))

		simtest.ByHand(t, cloud, sim.Neutron, http.MethodPut, "/v2.0/ports/"+server.PortIDs[0],
			`{"port": {"allowed_address_pairs": []}}`)
		time.Sleep((recheckPeriods + 1) * defaultPeriod)
		if pairs := cloud.Port(server.PortIDs[0]).AllowedAddressPairs; len(pairs) != 1 {
			t.Errorf("the pairs are %v, want the pod range again", pairs)
		}
	})
}

func TestNodesThatCannotBeRoutedYetGetNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kube := fake.NewClientset(
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "no-range"}},
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}, Spec: v1.NodeSpec{
				PodCIDRs: []string{"10.244.1.0/24"}, ProviderID: "metal://7",
			}},
			&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}, Spec: v1.NodeSpec{
				PodCIDRs: []string{"10.244.2.0/24"}, Taints: []v1.Taint{{Key: cloudapi.TaintExternalCloudProvider}},
			}},
		)
		start(t, kube, sim.New(sim.Options{}), 0)
		time.Sleep(time.Minute)
		check(t, hasConditions(t.Context(), kube, "no-range"))
		check(t, hasConditions(t.Context(), kube, "elsewhere"))
		check(t, hasConditions(t.Context(), kube, "new", unrouted))
		events, err := kube.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil || len(events.Items) > 0 {
			t.Errorf("want no Event, got %v, %v", events, err)
		}
	})
}
