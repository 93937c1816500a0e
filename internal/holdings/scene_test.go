package holdings

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/lb"
	"cleat/internal/lb/owner"
	lbservice "cleat/internal/lb/service"
	"cleat/internal/openstack"
	"cleat/internal/route"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

const (
	driverName        = "cinder.csi.openstack.org"
	driverDescription = "Created by OpenStack Cinder CSI driver"
	podRange          = "10.244.0.0/16"
)

// memoryKube is a cluster in memory, which also answers for its VolumeSnapshotContents.
type memoryKube struct {
	*fake.Clientset
	contents []string
	// contentsStatus replaces the answer if it is set.
	contentsStatus int
}

func (k *memoryKube) Discovery() discovery.DiscoveryInterfaces {
	return discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: "kube.example.com", Transport: k})
}

func (k *memoryKube) RoundTrip(*http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	answer.WriteHeader(cmp.Or(k.contentsStatus, http.StatusOK))
	fmt.Fprintf(answer, `{"items": [%s]}`, strings.Join(k.contents, ","))
	return answer.Result(), nil
}

// scene is one cluster named kubernetes on a simulated cloud. Its resources are made by the controller's own code.
type scene struct {
	*testing.T
	*sim.Cloud
	kube    *memoryKube
	dynamic *dynamicfake.FakeDynamicClient
	options Options
	manager *lb.Manager
	id      string
	nodes   []*corev1.Node
	// nodePorts counts those that were handed out.
	nodePorts int32
}

func simulate(t *testing.T, run func(*scene)) { simulateOn(t, sim.Options{}, run) }

func simulateOn(t *testing.T, options sim.Options, run func(*scene)) {
	synctest.Test(t, func(t *testing.T) { run(newScene(t, sim.New(options), "cluster-a")) })
}

// connect returns the Options for a cloud, with security groups and routes turned on.
func connect(t *testing.T, cloud *sim.Cloud) Options {
	text := cloud.CloudConf(sim.BaseURL) + "manage-security-groups=true\n" +
		"[Route]\nrouter-id=" + cloud.Seed().RouterID + "\n"
	settings := must(config.Load(config.Source{Path: simtest.ConfigFile(t, text)}))(t)
	client := must(openstack.Connect(t.Context(), settings, openstack.Options{Transport: cloud}))(t)
	t.Cleanup(client.Close)
	return Options{
		Cloud: client, Config: settings, MinAge: DefaultMinAge, Driver: driverName,
		Wanted: services.Wanted, Unwanted: services.Unwanted, ClusterIDs: lbmanager.ClusterIDs,
	}
}

func newScene(t *testing.T, cloud *sim.Cloud, id string) *scene {
	s := &scene{T: t, Cloud: cloud, id: id, options: connect(t, cloud)}
	s.kube = &memoryKube{Clientset: fake.NewSimpleClientset( //nolint:staticcheck // no field management is needed
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: types.UID(id)}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: types.UID(id + "-api")}},
	)}
	s.dynamic = newDynamic()
	s.options.Dynamic = s.dynamic
	s.options.Kube, s.options.Given = s.kube, Flags{ClusterName: clusterName, ClusterCIDR: podRange}
	s.manager = lb.NewManager(t.Context(), lb.Options{
		Cloud: s.options.Cloud, Config: s.options.Config, Cluster: owner.Cluster{Name: clusterName, IDs: []string{id}},
	})
	s.addNode()
	return s
}

// other returns another cluster of the same name in the same project.
func (s *scene) other(id string) *scene { return newScene(s.T, s.Cloud, id) }

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nodeOn(server sim.Server) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec:       corev1.NodeSpec{ProviderID: "openstack:///" + server.ID},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: server.FixedIPs[0]}},
			Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
			},
		},
	}
}

func serverID(node *corev1.Node) string {
	return strings.TrimPrefix(node.Spec.ProviderID, "openstack:///")
}

// addNode boots a server and makes it a Node, with its route.
func (s *scene) addNode() *corev1.Node {
	number := len(s.Servers())
	server := s.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", number)})
	// A real server has a security group of its own besides those of the Services.
	ports := s.Ports()
	group := s.byHand(sim.Neutron, "POST", "/v2.0/security-groups", `{"security_group": {"name": "nodes"}}`)
	s.byHand(sim.Neutron, "PUT", "/v2.0/ports/"+ports[len(ports)-1].ID, `{"port": {"security_groups": [%q]}}`, group)

	node := nodeOn(server)
	node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", number)}
	s.nodes = append(s.nodes, node)
	must(s.kube.CoreV1().Nodes().Create(s.Context(), node, metav1.CreateOptions{}))(s.T)

	ranges := []netip.Prefix{netip.MustParsePrefix(podRange)}
	table := must(route.NewTable(s.options.Cloud, s.Seed().RouterID, ranges))(s.T)
	_, _, err := table.Sync(s.Context(), route.NodesOf(s.nodes))
	check(s.T, err)
	return node
}

// dropNode deletes a Node and its server behind the controller's back.
func (s *scene) dropNode(node *corev1.Node) {
	s.nodes = slices.DeleteFunc(s.nodes, func(other *corev1.Node) bool { return other == node })
	check(s.T, s.kube.CoreV1().Nodes().Delete(s.Context(), node.Name, metav1.DeleteOptions{}))
	s.DeleteServer(serverID(node))
	s.Settle()
}

// age lets an hour pass, in which the kubelets go on reporting.
func (s *scene) age() {
	time.Sleep(time.Hour)
	for _, node := range s.nodes {
		node.Status.Conditions[0].LastHeartbeatTime = metav1.Now()
		must(s.kube.CoreV1().Nodes().Update(s.Context(), node, metav1.UpdateOptions{}))(s.T)
	}
}

func (s *scene) byHand(service sim.Service, method, path, format string, args ...any) string {
	s.Helper()
	body := format
	if len(args) > 0 {
		body = fmt.Sprintf(format, args...)
	}
	return simtest.ByHand(s.T, s.Cloud, service, method, path, body)
}

// exposed is a Service with the IDs of what it has.
type exposed struct {
	*corev1.Service
	loadBalancer, address, group string
}

// expose creates the Service shop/NAME and its load balancer. Each annotation is NAME=VALUE.
func (s *scene) expose(name string, annotations ...string) exposed {
	s.Helper()
	s.nodePorts++
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(uuid.NewString())},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeLoadBalancer,
			Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 80 + s.nodePorts, NodePort: 30000 + s.nodePorts}},
		},
	}
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, lbservice.Prefix+key, value)
	}

	request := lbservice.Builder{Config: s.options.Config}.Build(service, lbservice.NewNodes(s.nodes))
	result := must(s.manager.Ensure(s.Context(), request.Model))(s.T)
	request.Publish(service, result.LoadBalancerID, result.Status)
	s.addService(service)

	e := exposed{Service: service, loadBalancer: result.LoadBalancerID}
	for _, address := range s.FloatingIPs() {
		if address.FloatingIPAddress == service.Status.LoadBalancer.Ingress[0].IP {
			e.address = address.ID
		}
	}
	for _, group := range s.SecurityGroups() {
		if strings.Contains(group.Name, string(service.UID)) {
			e.group = group.ID
		}
	}
	return e
}

func (s *scene) addService(service *corev1.Service) {
	must(s.kube.CoreV1().Services(service.Namespace).Create(s.Context(), service, metav1.CreateOptions{}))(s.T)
}

// abandon deletes a Service behind the controller's back.
func (s *scene) abandon(e exposed) exposed {
	check(s.T, s.kube.CoreV1().Services(e.Namespace).Delete(s.Context(), e.Name, metav1.DeleteOptions{}))
	return e
}

// stripMarks leaves a Service's resources as cloud-provider-openstack makes them.
func (s *scene) stripMarks(e exposed) exposed {
	s.byHand(sim.Octavia, "PUT", "/v2/lbaas/loadbalancers/"+e.loadBalancer,
		`{"loadbalancer": {"tags": ["kube_service_kubernetes_shop_%s"]}}`, e.Name)
	address := must(s.options.Cloud.FloatingIP(s.Context(), e.address))(s.T)
	text, _, _ := strings.Cut(address.Description, " [cleat")
	check(s.T, s.options.Cloud.DescribeFloatingIP(s.Context(), address, text))
	return e
}

func (s *scene) listenersOf(id string) []openstack.Listener {
	return must(s.options.Cloud.Listeners(s.Context(), []string{id}))(s.T)
}

// addStrayPort has Octavia refuse a load balancer, which leaves its port. With a UID, the port is tagged for that.
func (s *scene) addStrayPort(uid types.UID) string {
	s.Do("", sim.Octavia, http.MethodPost, "/v2/lbaas/loadbalancers", fmt.Sprintf(`{"loadbalancer": {"vip_subnet_id": %q,
		"listeners": [{"protocol": "TCP", "protocol_port": 1}, {"protocol": "TCP", "protocol_port": 1}]}}`,
		s.Seed().SubnetID))
	ports := s.Ports()
	id := ports[len(ports)-1].ID
	if uid != "" {
		check(s.T, s.options.Cloud.AddPortTag(s.Context(), id, owner.RefusalTag(string(uid), 1, 2)))
	}
	return id
}

// clusterName is the one that clusters have by default, and so often share.
const clusterName = "kubernetes"

func driverMarks() map[string]string { return map[string]string{driverName + "/cluster": clusterName} }

// addVolume adds a volume as the driver of any cluster with this name makes it.
func (s *scene) addVolume() sim.Volume {
	return s.AddVolume(sim.Volume{
		Name: "pvc-" + uuid.NewString(), Description: driverDescription, Metadata: driverMarks(), Size: 2,
	})
}

func (s *scene) addPersistentVolume(v sim.Volume, phase corev1.PersistentVolumePhase) {
	must(s.kube.CoreV1().PersistentVolumes().Create(s.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: v.Name},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: driverName, VolumeHandle: v.ID},
			},
			ClaimRef:                      &corev1.ObjectReference{Namespace: "shop", Name: "data"},
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		},
		Status: corev1.PersistentVolumeStatus{Phase: phase},
	}, metav1.CreateOptions{}))(s.T)
}

// addClaim adds the claim that a volume was made for.
func (s *scene) addClaim(v sim.Volume, phase corev1.PersistentVolumeClaimPhase) {
	must(s.kube.CoreV1().PersistentVolumeClaims("shop").Create(s.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "for-" + v.ID, UID: types.UID(strings.TrimPrefix(v.Name, "pvc-"))},
		Status:     corev1.PersistentVolumeClaimStatus{Phase: phase},
	}, metav1.CreateOptions{}))(s.T)
}

// addCopy adds a snapshot or a backup as the driver makes it. It makes a backup from a snapshot that it then deletes.
func (s *scene) addCopy(kind openstack.SnapshotKind, volumeID string, marks map[string]string) openstack.Snapshot {
	cloud := s.options.Cloud
	request := openstack.NewSnapshot{
		Name: "snapshot-" + uuid.NewString(), Description: driverDescription, VolumeID: volumeID, Metadata: marks,
	}
	created := must(cloud.CreateSnapshot(s.Context(), openstack.KindSnapshot, request))(s.T)
	s.Settle()
	if kind == openstack.KindSnapshot {
		return created
	}

	request.SnapshotID = created.ID
	created = must(cloud.CreateSnapshot(s.Context(), kind, request))(s.T)
	s.Settle()
	check(s.T, cloud.DeleteSnapshot(s.Context(), openstack.KindSnapshot, request.SnapshotID))
	s.Settle()
	return created
}

// addContent adds the VolumeSnapshotContent that a snapshot was made for. It has no handle until the driver answers.
func (s *scene) addContent(snapshot openstack.Snapshot, handle string) {
	s.kube.contents = append(s.kube.contents, fmt.Sprintf(`{"status": {"snapshotHandle": %q}, "spec": {"driver": %q,
		"volumeSnapshotRef": {"namespace": "shop", "name": "nightly", "uid": %q}}}`,
		handle, driverName, strings.TrimPrefix(snapshot.Name, "snapshot-")))
}

// take wants the inventory to write nothing.
func (s *scene) take(named ...string) *Holdings {
	s.Helper()
	options := s.options
	options.Named = named
	s.ResetRequests()
	h := must(Take(s.Context(), options))(s.T)
	if writes := s.Requests().Writes(); len(writes) > 0 {
		s.Fatalf("the inventory wrote:\n%s", writes)
	}
	return h
}

// prune wants all to go that was to go.
func (s *scene) prune(named ...string) {
	s.Helper()
	h := s.take(named...)
	check(s.T, h.CheckNamed())
	if err := h.Prune(s.Context(), func(Orphan) {}); err != nil {
		s.Fatalf("%v\n%s", err, tableOf(h))
	}
}

// pruneNothing names the IDs, and prunes even though that is refused. It wants no write.
func (s *scene) pruneNothing(named ...string) {
	s.Helper()
	h := s.take(named...)
	if len(named) > 0 && h.CheckNamed() == nil {
		s.Errorf("naming %q was accepted", named)
	}
	check(s.T, h.Prune(s.Context(), func(Orphan) {}))
	if writes := s.Requests().Writes(); len(writes) > 0 {
		s.Errorf("the prune wrote:\n%s\n%s", writes, tableOf(h))
	}
}

func tableOf(h *Holdings) string {
	var text strings.Builder
	_ = h.Report.WriteTable(&text, Everything) // a strings.Builder takes everything
	return text.String()
}

// wantOrphan wants the orphan with an ID or a name to have the action or outcome, and a reason with some words.
func (s *scene) wantOrphan(h *Holdings, id, verdict, words string) {
	s.Helper()
	for _, o := range h.Report.Orphans {
		got := cmp.Or(string(o.Outcome), string(o.Prune))
		isIt := o.ID == id || strings.HasPrefix(o.Name, id)
		if isIt && got == verdict && strings.Contains(o.Why+o.StaysBecause+o.Problem, words) {
			return
		}
	}
	s.Errorf("want the orphan %s as %q with %q in:\n%s", id, verdict, words, tableOf(h))
}

func (s *scene) wantServes(h *Holdings, id, object string) {
	s.Helper()
	serves := func(r Resource) bool { return r.ID == id && strings.Contains(strings.Join(r.Serves, ","), object) }
	if !slices.ContainsFunc(h.Report.Resources, serves) {
		s.Errorf("want %s to serve %s in:\n%s", id, object, tableOf(h))
	}
}

func (s *scene) exists(id string) bool {
	return slices.ContainsFunc(s.Resources(""), func(r sim.Resource) bool { return r.ID == id })
}

func (s *scene) wantGone(ids ...string) {
	s.Helper()
	if left := slices.DeleteFunc(ids, func(id string) bool { return id != "" && !s.exists(id) }); len(left) > 0 {
		s.Errorf("%q are still there", left)
	}
}

func (s *scene) wantKept(ids ...string) {
	s.Helper()
	if lost := slices.DeleteFunc(ids, s.exists); len(lost) > 0 {
		s.Errorf("%q are gone", lost)
	}
}
