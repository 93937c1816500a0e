package doctor

import (
	"context"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/checkup"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/csi"
	"cleat/internal/localkube"
	"cleat/internal/localkube/kubetest"
	"cleat/internal/sim"
)

// clusterRig is a rig with a real API server.
type clusterRig struct {
	*rig
	kube *localkube.Cluster
}

// as has the doctor look at the cluster as a user, and fails the test if it does more than read.
func (r *rig) as(user localkube.User) {
	settings := rest.CopyConfig(user.Config)
	settings.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodGet {
				r.t.Errorf("the doctor sent %s %s", request.Method, request.URL)
			}
			return next.RoundTrip(request)
		})
	})
	r.options.Cluster = &Cluster{
		Config: settings, WantsLoadBalancer: services.Wanted, IDs: lbmanager.ClusterIDs, Driver: csi.DriverName,
	}
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

// create makes an object that lasts until the end of the test.
func create[T metav1.Object](s clusterRig, client creator[T], object T) T {
	s.t.Helper()
	made, err := client.Create(s.t.Context(), object, metav1.CreateOptions{})
	ok(s.t, err)
	s.t.Cleanup(func() { ok(s.t, client.Delete(context.Background(), made.GetName(), metav1.DeleteOptions{})) })
	return made
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

// addNode adds an initialised Node with a server of its own.
func (s clusterRig) addNode(name string, spec sim.ServerSpec, change func(*corev1.Node)) sim.Server {
	spec.Name = name
	server := s.AddServer(spec)
	n := &corev1.Node{ObjectMeta: named(name), Spec: corev1.NodeSpec{ProviderID: "openstack:///" + server.ID}}
	n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: server.FixedIPs[0]}}
	if change != nil {
		change(n)
	}
	create(s, s.kube.Client.CoreV1().Nodes(), n)
	return server
}

func (s clusterRig) addLeader() {
	create(s, s.kube.Client.CoordinationV1().Leases("kube-system"), &coordinationv1.Lease{
		ObjectMeta: named("cloud-controller-manager"),
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("a"), RenewTime: new(metav1.NowMicro())},
	})
}

func (s clusterRig) addWarning(object metav1.Object, message string) {
	create(s, s.kube.Client.CoreV1().Events("default"), &corev1.Event{
		ObjectMeta: named(object.GetName()), Type: corev1.EventTypeWarning, Message: message,
		InvolvedObject: corev1.ObjectReference{Namespace: "default", UID: object.GetUID()},
	})
}

func (s clusterRig) install(name string, containers ...corev1.Container) {
	labels := map[string]string{"app": name}
	create(s, s.kube.Client.AppsV1().DaemonSets("kube-system"),
		&appsv1.DaemonSet{ObjectMeta: named(name), Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{ServiceAccountName: name, Containers: containers},
			},
		}})
}

func TestFaultsOfAClusterAreFound(t *testing.T) {
	t.Parallel() // it mostly waits, for the API server and for the pace of shared reads
	kube := kubetest.Start(t)
	for _, part := range []struct {
		name    string
		options sim.Options
		test    func(clusterRig)
	}{
		{"every check is documented", sim.Options{}, clusterRig.testIDs},
		{"access", sim.Options{}, clusterRig.testAccess},
		{"Nodes", sim.Options{}, clusterRig.testNodes},
		{"another project's cluster", sim.Options{}, clusterRig.testOtherProject},
		{"a Service with an address", sim.Options{}, clusterRig.testServed},
		{"Services", sim.Options{}, clusterRig.testServices},
		{"a Service that no traffic reaches", sim.Options{}, clusterRig.testTraffic},
		{"source ranges that another group defeats", sim.Options{}, clusterRig.testOpenRanges},
		{"what Gateways and Ingresses depend on", sim.Options{}, clusterRig.testRouting},
		{"Gateways", sim.Options{}, clusterRig.testGateways},
		{"Ingresses", sim.Options{}, clusterRig.testIngresses},
		{"pods that are kept out", sim.Options{}, clusterRig.testRoutes},
		{"probes", sim.Options{}, clusterRig.testProbe},
		{"pods that are not available", sim.Options{}, clusterRig.testUnavailablePods},
		{"settings that the Nodes do not get", sim.Options{}, clusterRig.testNodeSettings},
		{"RBAC", sim.Options{}, clusterRig.testRBAC},
		{"certificates", sim.Options{}, clusterRig.testCertificates},
		{"zones", sim.Options{Cinder: sim.CinderOptions{Zones: []string{"az1", "az2"}}}, clusterRig.testZones},
		{"one zone for all", sim.Options{Cinder: sim.CinderOptions{Zones: []string{"nova"}}}, clusterRig.testSharedZone},
		{"misspelt annotations get the right spelling", sim.Options{}, clusterRig.testAnnotationSpelling},
		{"misspelt parameters are named", sim.Options{}, clusterRig.testParameters},
		{"parameters of the sidecars, and wrong values", sim.Options{}, clusterRig.testParameterValues},
		{"VolumeAttributesClasses", sim.Options{}, clusterRig.testAttributesClasses},
		{"default classes", sim.Options{}, clusterRig.testDefaultClasses},
		{"sidecars that cannot apply a VolumeAttributesClass", sim.Options{}, clusterRig.testSidecars},
		{"annotations of Nodes and claims", sim.Options{}, clusterRig.testAnnotations},
		{"a copy is no orphan to delete", sim.Options{}, clusterRig.testCopies},
		{"volumes", sim.Options{}, clusterRig.testVolumes}, // last, since finalizers keep its objects
	} {
		t.Run(part.name, func(t *testing.T) {
			s := clusterRig{rig: newRig(t, part.options), kube: kube}
			s.as(kube.User)
			part.test(s)
		})
	}
}

func (s clusterRig) testIDs() {
	page, err := os.ReadFile("../../docs/reference/doctor.md")
	ok(s.t, err)
	var documented, ids []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z]+\\.[a-z-]+)` \\|").FindAllSubmatch(page, -1) {
		documented = append(documented, string(row[1]))
	}
	s.options.Node, s.options.Cluster.Probe = true, true
	for _, c := range s.run(s.conf + "[Metadata]\nsearch-order=configDrive\nconfig-drive=" + s.t.TempDir()).Checks {
		ids = append(ids, c.ID)
	}
	if !slices.Equal(ids, documented) {
		s.t.Errorf("the checks are\n%q\nand docs/reference/doctor.md has\n%q", ids, documented)
	}
}

func (s clusterRig) testAccess() {
	s.run(s.conf).finds().hides(s.kube.Config.BearerToken)
	s.as(kubetest.AddUser(s.t, s.kube, "nobody", nil))
	s.run(s.conf).finds(slices.Repeat([]string{"cluster. …  warning … could not be checked … forbidden"}, 13)...)
	s.options.Cluster.Config.BearerToken = "stale-token-1"
	s.run(s.conf).finds("cluster.api failed … refuses the kubeconfig's credential").
		says("cluster.nodes", checkup.Skipped, "needs cluster.api").hides("stale-token-1")
}

func (s clusterRig) testNodes() {
	waiting := func(n *corev1.Node) { n.Spec = localkube.NewNode("", "").Spec }
	s.addLeader()
	s.addNode("a-healthy", sim.ServerSpec{}, nil)
	s.addNode("b-off", sim.ServerSpec{Status: "SHUTOFF"}, nil)
	s.addNode("c-new", sim.ServerSpec{}, waiting)
	s.addNode("d-address", sim.ServerSpec{}, func(n *corev1.Node) {
		n.Annotations = map[string]string{cloudapi.AnnotationAlphaProvidedIPAddr: "192.0.2.1"}
	})
	s.addNode("e-elsewhere", sim.ServerSpec{}, func(n *corev1.Node) { n.Spec.ProviderID = "openstack://Two/" + absentID })
	s.addNode("f-foreign", sim.ServerSpec{}, func(n *corev1.Node) { n.Spec.ProviderID = "aws:///1" })
	s.addNode("g-no-flag", sim.ServerSpec{}, func(n *corev1.Node) { n.Spec.ProviderID = "" })
	s.run(s.conf).finds(
		"cluster.nodes warning Node b-off … is SHUTOFF", "cluster.nodes failed Node d-address … --node-ip … (InternalIP)",
		`cluster.nodes warning Node e-elsewhere … names region "Two" … region = RegionOne`,
		"cluster.initialisation warning Node c-new … only minutes old",
		"cluster.initialisation warning Node g-no-flag … --cloud-provider=external")
	o := s.run(s.conf + "[Networking]\npublic-network-name=private")
	if !regexp.MustCompile(`(?s)Node a-healthy\n +Found: +it gets no InternalIP`).MatchString(o.printed) {
		s.t.Errorf("a Node without an InternalIP is not reported:\n%s", o.printed)
	}
}

func (s clusterRig) testServices() {
	s.addNode("worker", sim.ServerSpec{}, nil)
	add := func(name string, annotations map[string]string) *corev1.Service {
		return create(s, s.kube.Client.CoreV1().Services("default"), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations},
			Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
		})
	}
	add("a-sound", nil)
	s.run(s.conf).finds("cluster.services failed Service default/a-sound … no cloud controller seems to run")
	s.run(s.conf + "enabled=false").finds("cluster.services warning … turned off … enabled = false")
	s.addLeader()
	add("b-annotated", map[string]string{
		"loadbalancer.openstack.org/proxy-protocol": "v3",
		"loadbalancer.openstack.org/subnet-id":      absentID,
	})
	s.addWarning(add("c-refused", nil), "Error syncing load balancer: quota exceeded; free some")
	s.run(s.conf).finds("cluster.services warning Service default/a-sound … only minutes old",
		`cluster.services failed Service default/b-annotated … proxy-protocol is "v3" … no subnet … correct subnet-id`,
		"cluster.services failed Service default/c-refused … quota exceeded; free some |")
}

func (s clusterRig) testOtherProject() {
	lost := func(n *corev1.Node) { n.Spec.ProviderID = "openstack:///" + absentID }
	s.addNode("a", sim.ServerSpec{}, lost)
	s.addNode("b", sim.ServerSpec{}, lost)
	s.run(s.conf).finds(
		"Node a … no Node's server was found in project "+s.seed.ProjectID, "Node b … the cluster's own project")
	s.addNode("c", sim.ServerSpec{}, nil)
	s.run(s.conf).finds("Node a … delete the Node", "Node b … delete the Node")
}

func (s clusterRig) testServed() {
	client := s.kube.Client.CoreV1().Services("default")
	for name, value := range map[string]string{"sound": "v2", "stuck": "v9"} {
		service := create(s, client, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{
				Name: name, Annotations: map[string]string{"loadbalancer.openstack.org/proxy-protocol": value},
			},
			Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}},
		})
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		_, err := client.UpdateStatus(s.t.Context(), service, metav1.UpdateOptions{})
		ok(s.t, err)
	}
	s.run(s.conf).finds(
		`cluster.services warning Service default/stuck … changes are not applied … is "v9" … use true, v1, v2 or false`,
		noLoadBalancer, noLoadBalancer)
	s.run(s.conf + "enabled=false").finds()
}

func (s clusterRig) testRBAC() {
	controller := func(flags ...string) corev1.Container {
		return corev1.Container{
			Name: "main", Image: "cleat:1", Args: append([]string{"/bin/openstack-cloud-controller-manager"}, flags...),
		}
	}
	lacking := slices.DeleteFunc(localkube.ChartRules(), func(r rbacv1.PolicyRule) bool {
		return r.Resources[0] == "services/status" || r.Resources[0] == "leases"
	})
	kubetest.AddUser(s.t, s.kube, "a-chart", localkube.ChartRules())
	kubetest.AddUser(s.t, s.kube, "b-lacking", lacking)
	kubetest.AddUser(s.t, s.kube, "c-modest", lacking)
	// Kubernetes has roles for the accounts that the controller uses with this flag.
	s.install("a-chart", controller("--use-service-account-credentials=true"))
	s.run(s.conf).finds().says("cluster.rbac", checkup.OK, "DaemonSet kube-system/a-chart")
	s.run(s.conf).says("cluster.installation", checkup.OK, ", from manifests")
	s.install("b-lacking", controller())
	s.install("c-modest", controller("--leader-elect=false", "--controllers", "*,-service"))
	s.install("d-driver", corev1.Container{Name: "main", Image: "cleat:1", Args: []string{"csi"}},
		corev1.Container{Name: "side", Image: "csi-attacher:v4"})
	s.install("e-node-plugin", corev1.Container{Name: "main", Image: "cinder-csi-plugin:v1"})
	s.run(s.conf).finds(
		"cluster.rbac failed DaemonSet kube-system/b-lacking … "+
			"kube-system/b-lacking may not create leases.coordination.k8s.io in kube-system … patch services/status",
		"cluster.rbac failed DaemonSet kube-system/d-driver … patch volumeattachments/status.storage.k8s.io")
}

func (s clusterRig) testZones() {
	s.addNode("one", sim.ServerSpec{Zone: "az1"}, nil)
	s.run(s.conf).finds().says("cluster.zones", checkup.OK, "az1")
	s.addNode("three", sim.ServerSpec{Zone: "az3"}, nil)
	s.run(s.conf).finds("cluster.zones warning")
	create(s, s.kube.Client.StorageV1().StorageClasses(),
		&storagev1.StorageClass{ObjectMeta: named("any"), Provisioner: csi.DriverName})
	s.run(s.conf).finds(
		`cluster.zones failed … needed in zone ["az3"], but Cinder has only ["az1" "az2"] … ignore-volume-az`)
	s.run(s.conf + "[BlockStorage]\nignore-volume-az=true").finds()
}

func (s clusterRig) testSharedZone() {
	s.addNode("one", sim.ServerSpec{Zone: "az1"}, nil)
	s.run(s.conf).finds(`cluster.zones warning … ["az1"], but Cinder has ["nova"]`)
}

func (s clusterRig) testVolumes() {
	core, size := s.kube.Client.CoreV1(), corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	server := s.addNode("worker", sim.ServerSpec{}, nil)
	s.install("driver", corev1.Container{
		Name: "main", Image: "cinder-csi-plugin", Args: []string{"--cluster=$(NAME)"},
		Env: []corev1.EnvVar{{Name: "NAME", Value: "prod"}},
	})
	madeFor := func(cluster string) map[string]string { return map[string]string{csi.DriverName + "/cluster": cluster} }
	add := func(name string, v sim.Volume) string {
		v.Metadata = madeFor("prod")
		id := s.AddVolume(v).ID
		create(s, core.PersistentVolumes(),
			&corev1.PersistentVolume{ObjectMeta: named(name), Spec: corev1.PersistentVolumeSpec{
				AccessModes: modes, Capacity: size,
				PersistentVolumeSource: corev1.PersistentVolumeSource{
					CSI: &corev1.CSIPersistentVolumeSource{Driver: csi.DriverName, VolumeHandle: id},
				},
			}})
		return id
	}
	attachments := s.kube.Client.StorageV1().VolumeAttachments()
	ask := func(pv string) *storagev1.VolumeAttachment {
		return create(s, attachments, &storagev1.VolumeAttachment{ObjectMeta: named(pv), Spec: storagev1.VolumeAttachmentSpec{
			Attacher: csi.DriverName, NodeName: "worker", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv},
		}})
	}
	s.AttachVolume(server.ID, add("a-used", sim.Volume{}))
	ask("a-used")
	add("b-busy", sim.Volume{Status: "attaching"})
	s.AddVolume(sim.Volume{Metadata: madeFor("kubernetes")})
	claim := create(s, core.PersistentVolumeClaims("default"), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Name: "data", Annotations: map[string]string{"volume.kubernetes.io/storage-provisioner": csi.DriverName},
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size},
		},
	})
	s.AddVolume(sim.Volume{Name: "pvc-" + string(claim.UID), Metadata: madeFor("prod")})
	s.run(s.conf).finds().says("cluster.volumes", checkup.OK, "2 volumes")

	s.options.Cloud.Transport = rewriting(s.rig, `"created_at"`,
		`"updated_at": "2020-02-03T04:05:06.000000", "created_at"`)
	add("d-broken", sim.Volume{Status: "error"})
	s.AttachVolume(server.ID, add("e-held", sim.Volume{}))
	refused := ask("b-busy")
	refused.Status.AttachError = &storagev1.VolumeError{Message: "too many disks"}
	_, err := attachments.UpdateStatus(s.t.Context(), refused, metav1.UpdateOptions{})
	ok(s.t, err)
	s.addWarning(claim, "no valid host")
	orphan := s.AddVolume(sim.Volume{Name: "pvc-" + absentID, Metadata: madeFor("prod")})
	s.run(s.conf).finds(
		"failed PersistentVolume b-busy … has been attaching since 2020-02-03 04:05",
		"failed PersistentVolume d-broken … status error",
		"warning PersistentVolume e-held … no VolumeAttachment asks for", "failed VolumeAttachment b-busy … too many disks",
		"failed PersistentVolumeClaim default/data … no valid host", "warning volume "+orphan.ID+" … orphaned")
}
