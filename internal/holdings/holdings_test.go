package holdings

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"cleat/internal/localkube/kubetest"
	"cleat/internal/openstack"
	"cleat/internal/orphan"
	"cleat/internal/sim"
	"cleat/internal/sim/simtest"
)

func totalOf(h *Holdings, name quota) Total {
	return h.Report.Totals[slices.IndexFunc(h.Report.Totals, func(t Total) bool { return t.Quota == string(name) })]
}

func TestEachResourceIsListedWithItsObject(t *testing.T) {
	simulateOn(t, sim.Options{Quotas: sim.Quotas{LoadBalancers: 5}}, func(s *scene) {
		web := s.expose("web")
		s.expose("mail", "load-balancer-id="+web.loadBalancer)
		s.other("cluster-b").expose("web")
		bound, retained, pending, root := s.addVolume(), s.addVolume(), s.addVolume(), s.AddVolume(sim.Volume{Size: 1})
		s.addPersistentVolume(bound, corev1.VolumeBound)
		s.addPersistentVolume(retained, corev1.VolumeReleased)
		s.addClaim(pending, corev1.ClaimPending)
		s.AttachVolume(serverID(s.nodes[0]), root.ID)
		backup := s.addCopy(openstack.KindBackup, bound.ID, driverMarks())
		unanswered := s.addCopy(openstack.KindSnapshot, bound.ID, driverMarks())
		s.addContent(backup, backup.ID)
		s.addContent(unanswered, "")
		s.age()

		h := s.take()
		for id, object := range map[string]string{
			serverID(s.nodes[0]): "Node node-0",
			s.Seed().RouterID:    "Node node-0",
			root.ID:              "Node node-0",
			web.loadBalancer:     "Service shop/mail,Service shop/web",
			web.address:          "Service shop/web",
			web.group:            "Service shop/web",
			bound.ID:             "PersistentVolumeClaim shop/data",
			retained.ID:          "(Released, Retain)",
			pending.ID:           "(Pending)",
			backup.ID:            "VolumeSnapshot shop/nightly",
			unanswered.ID:        "VolumeSnapshot shop/nightly",
		} {
			s.wantServes(h, id, object)
		}
		if total := totalOf(h, quotaLoadBalancers); *total.InUse != 1 || *total.Project != 2 || *total.Limit != 5 {
			s.Errorf("want 1 of the project's 2 load balancers, and the limit 5:\n%s", tableOf(h))
		}
		if *totalOf(h, quotaVolumeGiB).InUse != 9 || *totalOf(h, quotaMemory).InUse != 2048 {
			s.Errorf("want 9 GiB and 2048 MiB:\n%s", tableOf(h))
		}
		s.pruneNothing(retained.ID, pending.ID, unanswered.ID, web.loadBalancer)
	})
}

func TestAGapIsNeverAnEmptyList(t *testing.T) {
	fail := func(service sim.Service, path string, status int) func(*scene) {
		return func(s *scene) { s.SetHook(simtest.Always(simtest.Match(service, "", path), sim.Fault{Status: status})) }
	}
	for name, test := range map[string]struct {
		cause func(*scene)
		kind  orphan.Kind
		state GapState
		quota quota
	}{
		"Octavia fails": {fail(sim.Octavia, "/lbaas", http.StatusForbidden), orphan.LoadBalancer, Unknown, quotaPools},
		"Cinder fails":  {fail(sim.Cinder, "/volumes", http.StatusBadGateway), orphan.Volume, Unknown, quotaVolumes},
		"Nova fails":    {fail(sim.Nova, "/servers", http.StatusBadGateway), orphan.Server, Unknown, quotaCores},
		"Nova lists nothing": {
			func(s *scene) { s.SetHook(simtest.Always(simtest.Match(sim.Nova, "", ""), sim.Fault{EmptyList: true})) },
			orphan.Server, Unknown, quotaServers,
		},
		"the contents are forbidden": {
			func(s *scene) { s.kube.contentsStatus = http.StatusForbidden }, orphan.Snapshot, Unknown, quotaSnapshots,
		},
		"no Octavia": {
			func(s *scene) {
				s.Configure(func(o *sim.Options) { o.Catalog = sim.Without(sim.Octavia) })
				s.options.Cloud = connect(s.T, s.Cloud).Cloud
			},
			orphan.LoadBalancer, Absent, quotaLoadBalancers,
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *scene) {
				snapshot := s.addCopy(openstack.KindSnapshot, s.addVolume().ID, driverMarks())
				s.age()
				test.cause(s)

				h := s.take()
				isGap := func(gap Gap) bool { return gap.State == test.state && slices.Contains(gap.Kinds, test.kind) }
				if !slices.ContainsFunc(h.Report.Gaps, isGap) || totalOf(h, test.quota).InUse != nil {
					s.Errorf("want the kind %s as %s, without a total:\n%s", test.kind, test.state, tableOf(h))
				}
				if test.state == Unknown {
					s.pruneNothing(snapshot.ID)
				}
			})
		})
	}
}

func TestTheKubeconfigOfAnotherProjectsClusterIsRefused(t *testing.T) {
	simulate(t, func(s *scene) {
		s.expose("web")
		elsewhere := newScene(s.T, sim.New(sim.Options{RandomSeed: 7}), "cluster-b")
		s.options.Kube = elsewhere.kube
		if _, err := Take(s.Context(), s.options); !errors.Is(err, errOtherProject) {
			s.Errorf("got %v, want %v", err, errOtherProject)
		}
	})
}

func TestAListOfServicesWithoutTheAPIsOwnIsRefused(t *testing.T) {
	simulate(t, func(s *scene) {
		check(s.T, s.kube.CoreV1().Services("default").Delete(s.Context(), "kubernetes", metav1.DeleteOptions{}))
		if _, err := Take(s.Context(), s.options); err == nil || !strings.Contains(err.Error(), "incomplete") {
			s.Errorf("got %v, want an incomplete list", err)
		}
	})
}

func TestAProvisionedClustersOwnResourcesAreListedAndNeverPruned(t *testing.T) {
	simulate(t, func(s *scene) {
		const id, name = "0123456789ab", "dev-0123456789ab"
		s.options.Given = Flags{ClusterName: name, ClusterID: id, ClusterCIDR: podRange}
		network, router := s.AddNetwork(sim.NetworkSpec{Name: name}), s.AddRouter(sim.RouterSpec{Name: name})
		api := s.byHand(sim.Octavia, "POST", "/v2/lbaas/loadbalancers",
			`{"loadbalancer": {"name": "%s-api", "vip_subnet_id": %q}}`, name, s.Seed().SubnetID)
		address := s.AddFloatingIP(sim.FloatingIPSpec{Description: name + "-api"})
		joining := s.AddServer(sim.ServerSpec{Name: "dev-nodes-2", Metadata: map[string]string{clusterItem: id}})
		s.age()

		h := s.take()
		s.wantServes(h, network.ID, "the cluster itself")
		s.wantServes(h, router.ID, "the cluster itself")
		s.wantServes(h, api, "the Kubernetes API")
		s.wantServes(h, address.ID, "the Kubernetes API")
		s.wantOrphan(h, joining.ID, "keep", "cleat update cluster")
		if h.Report.Cluster.VolumeName != id {
			s.Errorf("the volumes' mark is %q, want the cluster's ID", h.Report.Cluster.VolumeName)
		}
		s.pruneNothing(network.ID, router.ID, api, address.ID, joining.ID)
	})
}

func TestOnARealAPIServer(t *testing.T) {
	cluster, cloud := kubetest.Start(t), sim.New(sim.Options{})
	create := metav1.CreateOptions{}
	node := nodeOn(cloud.AddServer(sim.ServerSpec{Name: "node"}))
	must(cluster.Client.CoreV1().Nodes().Create(t.Context(), node, create))(t)
	for name, args := range map[string][]string{
		"controller": {"controller", "--cluster-name=prod", "--configure-cloud-routes=false"},
		"driver":     {"csi", "--cluster=prod-volumes"},
	} {
		labels := map[string]string{"app": name}
		must(cluster.Client.AppsV1().Deployments("kube-system").Create(t.Context(), &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{
					ObjectMeta: metav1.ObjectMeta{Labels: labels},
					Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: name, Image: "cleat", Args: args}}},
				},
			},
		}, create))(t)
	}
	marks := map[string]string{driverName + "/cluster": "prod-volumes"}
	unused := cloud.AddVolume(sim.Volume{Name: "pvc-1", Metadata: marks})
	s := &scene{T: t, Cloud: cloud, options: connect(t, cloud)}
	s.options.MinAge = 0

	workloads := []string{"deployments", "statefulsets", "daemonsets"}
	rules := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"nodes", "services", "namespaces"}, Verbs: []string{"get", "list"}},
		{APIGroups: []string{"apps"}, Resources: workloads, Verbs: []string{"list"}},
	}
	actAs := func(name string) {
		user := kubetest.AddUser(t, cluster, name, rules)
		s.options.Kube, s.options.Dynamic = user.Client, dynamic.NewForConfigOrDie(user.Config)
	}
	actAs("without-volumes")
	if h := s.take(); h.Report.IsComplete() || len(h.Report.Orphans) > 0 {
		t.Errorf("want the volumes unknown to a user who may not list claims:\n%s", tableOf(h))
	}

	rules = append(rules, rbacv1.PolicyRule{
		APIGroups: []string{"", "snapshot.storage.k8s.io"}, Verbs: []string{"get", "list"},
		Resources: []string{"persistentvolumes", "persistentvolumeclaims", "volumesnapshotcontents"},
	})
	actAs("without-routes")
	if h := s.take(); !h.Report.lacks(orphan.LoadBalancer) {
		t.Errorf("want the load balancers unknown to a user who may not list Gateways:\n%s", tableOf(h))
	}

	rules = append(rules, rbacv1.PolicyRule{
		APIGroups: []string{"networking.k8s.io", "gateway.networking.k8s.io", "cleat.internal"},
		Resources: []string{"*"}, Verbs: []string{"list"},
	})
	actAs("reader")
	if h := s.take(); !h.Report.IsComplete() || h.Report.Cluster.Name != "prod" || h.Report.Gaps[0].State != Off {
		t.Errorf("want the controller's name, and routes off:\n%s", tableOf(h))
	}
	s.prune(unused.ID)
	s.wantGone(unused.ID)
}
