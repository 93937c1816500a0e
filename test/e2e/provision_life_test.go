//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
	"cleat/internal/localkube"
)

const (
	updateCluster = "update cluster --yes --validation-timeout 4m"
	rollCluster   = "rolling-update cluster --yes --validation-timeout 4m --node-interval 0s --control-plane-interval 0s"
)

// admin reaches the cluster through the kubeconfig that cleat has written.
func (o *operator) admin() *cluster {
	config := must(clientcmd.BuildConfigFromFlags("", filepath.Join(o.home, ".kube", "config")))(o.t)
	return &cluster{Interface: must(kubernetes.NewForConfig(config))(o.t), t: o.t}
}

// wantMachines checks that Nova, Kubernetes, etcd and the load balancer agree on what the cluster has.
func (o *operator) wantMachines(f *fleet, controlPlane, workers string) {
	t := o.t
	t.Helper()
	var voters, all, nodes, addresses []string
	for number := range strings.FieldsSeq(controlPlane) {
		voters = append(voters, "dev-control-plane-"+number)
	}
	all = slices.Clone(voters)
	for number := range strings.FieldsSeq(workers) {
		all = append(all, "dev-nodes-"+number)
	}
	for _, node := range must(o.admin().CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items {
		nodes = append(nodes, node.Name)
		if !localkube.Initialised(&node) || node.Spec.Unschedulable {
			t.Errorf("Node %s is not initialised, or is cordoned: %+v", node.Name, node.Spec)
		}
		if slices.Contains(voters, node.Name) {
			addresses = append(addresses, localkube.Address(&node, corev1.NodeInternalIP))
		}
	}
	added := o.addedSince(o.before)
	wantEqual(t, "servers", all, added["servers"])
	wantEqual(t, "Nodes", all, nodes)
	wantEqual(t, "etcd's members", voters, f.etcdNames())
	if len(added["loadbalancers"]) > 0 {
		wantEqual(t, "the load balancer's members", slices.Sorted(slices.Values(addresses)), o.memberAddresses())
	}
}

// wantNoSecretsInMetadata reads what Nova would give each server's metadata service, and tries it on the cluster.
func (o *operator) wantNoSecretsInMetadata(f *fleet) {
	t := o.t
	stored := f.client.CoreV1().Secrets(metav1.NamespaceSystem)
	conf := string(must(stored.Get(t.Context(), "cloud-config", metav1.GetOptions{}))(t).Data["cloud.conf"])
	_, rest, issued := strings.Cut(conf, `application-credential-secret = "`)
	if !issued || strings.Contains(conf, "password") {
		t.Fatal("the cluster's cloud.conf has no application credential, or has a password")
	}
	credential, _, _ := strings.Cut(rest, `"`)

	for _, server := range must(f.servers())(t) {
		s := f.where(func(s *standIn) bool { return s.id == server.ID })[0]
		secrets := []string{credential, "PRIVATE KEY", bootstrap.KeyItem + `":`}
		for path, content := range s.files {
			if strings.Contains(content, credential) || strings.Contains(content, o.name) { // the operator's password
				t.Errorf("even sealed, %s of %s must hold no cloud credential", path, s.name)
			}
			if strings.HasSuffix(path, ".key") {
				secrets = append(secrets, strings.Split(content, "\n")[1])
			}
		}
		if token := s.Discovery.Token.Token; token != "" {
			secrets = append(secrets, token)
			s.awaitTokenRefusal(token)
		}
		s.wantUnreadable(server, secrets)
	}
}

func (s *standIn) awaitTokenRefusal(token string) {
	eventually(s.t, "the token of "+s.name+" to be refused", func(ctx context.Context) error {
		if err := s.tryToken(ctx, token); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the answer is %w", err)
		}
		return nil
	})
}

// wantUnreadable wants none of the secrets in what Nova has of the server, and no key to its user-data either.
func (s *standIn) wantUnreadable(server servers.Server, secrets []string) {
	t := s.t
	userData := must(base64.StdEncoding.DecodeString(*server.Userdata))(t)
	public := string(userData) + string(must(json.Marshal(server))(t))
	for i, text := range secrets {
		if strings.Contains(public, text) {
			t.Errorf("secret %d of %s can be read", i, s.name)
		}
	}
	for item, value := range server.Metadata {
		if _, err := bootstrap.Open(userData, value); err == nil {
			t.Errorf("the item %s opens the user-data of %s", item, s.name)
		}
	}
}

func TestClusterIsBuiltScaledAndDeleted(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "swift://clusters")
	f, kubeconfig := startFleet(o), filepath.Join(o.home, ".kube", "config")
	const others = "apiVersion: v1\nkind: Config\ncontexts: [{name: work, context: {cluster: work}}]\n" +
		"clusters: [{name: work, cluster: {server: 'https://work.invalid'}}]\n"
	err := errors.Join(os.MkdirAll(filepath.Dir(kubeconfig), 0o700), os.WriteFile(kubeconfig, []byte(others), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	o.create("--node-count 1")

	// A server that never joins is reported with the end of its console log.
	f.setFault("dev-nodes-1", neverJoins)
	o.run(buildInfrastructure)
	<-f.apiReady
	o.fails("update cluster --yes --validation-timeout 20s",
		"join dev-nodes-1", "has not joined", "The console log of dev-nodes-1 ends", "LAST LINE")
	o.fails("validate cluster", "server dev-nodes-1 has no Node")
	f.setFault("dev-nodes-1", bootsWell)
	o.run(updateCluster)
	o.run("validate cluster")
	o.wantMachines(f, "1", "1")
	o.wantNoWrites(updateCluster)
	o.validateWhatIsBroken(f)

	o.change(func(c *spec.Cluster) { c.Groups[1].Count = 2 })
	o.run(updateCluster)
	o.wantMachines(f, "1", "1 2")
	o.wantNoSecretsInMetadata(f)
	o.admin().expose(newService("web"))
	o.scaleDownAgainstABudget(f)
	o.wantMachines(f, "1", "1")

	wantEqual(t, "load balancers", 2, len(o.addedSince(o.before)["loadbalancers"]))
	o.deleteCluster()
	left := must(clientcmd.LoadFromFile(kubeconfig))(t)
	if len(left.Contexts) != 1 || left.Contexts["work"] == nil || len(left.AuthInfos) > 0 {
		t.Errorf("the kubeconfig has the contexts %v", left.Contexts)
	}
}

func (o *operator) validateWhatIsBroken(f *fleet) {
	t, worker := o.t, f.where(func(s *standIn) bool { return s.name == "dev-nodes-1" })[0]
	err := errors.Join(
		f.client.AppsV1().DaemonSets(metav1.NamespaceSystem).Delete(t.Context(), "flannel", metav1.DeleteOptions{}),
		servers.Stop(t.Context(), o.nova, worker.id).ExtractErr(),
	)
	awaitStatus := func(want string) {
		if err != nil {
			t.Fatal(err)
		}
		eventually(t, "the worker to be "+want, func(ctx context.Context) error {
			server, err := servers.Get(ctx, o.nova, worker.id).Extract()
			if err != nil {
				return err
			}
			return difference(want, server.Status)
		})
	}
	awaitStatus("SHUTOFF")
	o.fails("validate cluster", "DaemonSet/flannel: not installed", "server dev-nodes-1 is SHUTOFF")
	err = servers.Start(t.Context(), o.nova, worker.id).ExtractErr()
	awaitStatus("ACTIVE")
}

func (o *operator) scaleDownAgainstABudget(f *fleet) {
	t, labels := o.t, map[string]string{"app": "db"}
	pod := metav1.ObjectMeta{Namespace: "default", Name: "db", Labels: labels}
	if err := f.addPod(t.Context(), "dev-nodes-2", pod); err != nil {
		t.Fatal(err)
	}
	budgets := f.client.PolicyV1().PodDisruptionBudgets("default")
	budget := must(budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "db-budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}},
	}, metav1.CreateOptions{}))(t)
	allow := func(disruptions int32) {
		budget.Status = policyv1.PodDisruptionBudgetStatus{
			ObservedGeneration: budget.Generation, DisruptionsAllowed: disruptions, CurrentHealthy: 1, DesiredHealthy: 1,
		}
		budget = must(budgets.UpdateStatus(t.Context(), budget, metav1.UpdateOptions{}))(t)
	}

	allow(0)
	o.change(func(c *spec.Cluster) { c.Groups[1].Count = 1 })
	o.fails(updateCluster, "pod default/db on dev-nodes-2 has no controller")
	const scaleDown = updateCluster + " --delete-unmanaged-pods"
	o.fails(scaleDown+" --drain-timeout 3s", "pod default/db cannot be evicted", "db-budget", "The server stays")
	o.wantMachines(f, "1", "1 2")

	allow(1)
	waiting := o.startUntil(scaleDown, "start   leave the Services' load balancers")
	eventually(t, "the drained Node to be excluded while it still exists", func(ctx context.Context) error {
		node, err := f.client.CoreV1().Nodes().Get(ctx, "dev-nodes-2", metav1.GetOptions{})
		return errors.Join(err, difference("true", node.Labels[corev1.LabelNodeExcludeBalancers]))
	})
	_ = waiting.Stop(time.Minute)
	o.run(updateCluster + " --drain-timeout 3s")
	budget = must(budgets.Get(t.Context(), budget.Name, metav1.GetOptions{}))(t)
	if len(budget.Status.DisruptedPods) != 1 {
		t.Errorf("the pod was not evicted: %+v", budget.Status)
	}
}

func TestClusterControlPlaneKeepsItsQuorum(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	f := startFleet(o)
	o.create("--node-count 1 --control-plane-count 3")

	// A join that fails halfway leaves a learner in etcd, which the next run removes.
	f.setFault("dev-control-plane-3", leavesLearner)
	building := o.startUntil(updateCluster, "start   join dev-control-plane-3")
	awaitEtcd := func(want ...string) {
		eventually(t, "etcd's members", func(context.Context) error { return difference(want, f.etcdNames()) })
	}
	awaitEtcd("dev-control-plane-1", "dev-control-plane-2", "learner")
	building.Kill()
	f.setFault("dev-control-plane-3", neverJoins)
	o.fails("update cluster --yes --validation-timeout 15s", "join dev-control-plane-3", "has not joined")
	awaitEtcd("dev-control-plane-1", "dev-control-plane-2")
	f.setFault("dev-control-plane-3", bootsWell)
	o.run(updateCluster)
	o.wantMachines(f, "1 2 3", "1")
	o.wantNoSecretsInMetadata(f)

	o.change(func(c *spec.Cluster) { c.KubernetesVersion = "1.36.0" })
	o.fails(rollCluster, "no minor version may be skipped")
	o.change(func(c *spec.Cluster) { c.KubernetesVersion = "1.35.0" })
	o.fails(rollCluster+" --instance-group nodes", "no node may run a later minor version than the control plane")
	if preview := o.run("rolling-update cluster"); strings.Count(preview, "Kubernetes 1.34.3 → 1.35.0") != 4 {
		t.Errorf("the preview does not have four servers")
	}

	f.setFault("dev-control-plane-3", etcdDown)
	o.fails(rollCluster+" --validation-timeout 10s", "would put quorum at risk while dev-control-plane-3")
	awaitEtcd("dev-control-plane-1", "dev-control-plane-2", "dev-control-plane-3")
	f.setFault("dev-control-plane-3", bootsWell)

	// When the first server is drained, its successor is a member of both etcd and the load balancer.
	o.startUntil(rollCluster, "done    drain dev-control-plane-1").Kill()
	successor := f.where(func(s *standIn) bool { return s.name == "dev-control-plane-4" })[0]
	if !slices.Contains(o.memberAddresses(), successor.address) || !slices.Contains(f.etcdNames(), successor.name) {
		t.Errorf("the load balancer has %v and etcd %v", o.memberAddresses(), f.etcdNames())
	}
	o.run(rollCluster)
	o.wantMachines(f, "4 5 6", "2")

	system, get := metav1.NamespaceSystem, metav1.GetOptions{}
	stored := must(f.client.CoreV1().ConfigMaps(system).Get(t.Context(), "kubeadm-config", get))(t)
	proxy := must(f.client.AppsV1().DaemonSets(system).Get(t.Context(), "kube-proxy", get))(t)
	image := proxy.Spec.Template.Spec.Containers[0].Image
	if image != "registry.k8s.io/kube-proxy:v1.35.0" || !strings.Contains(stored.Data["ClusterConfiguration"], "v1.35.0") {
		t.Errorf("kube-proxy is %s, and kubeadm has %v", image, stored.Data)
	}
	must(f.client.RbacV1().ClusterRoleBindings().Get(t.Context(), "kubeadm:apiserver-kubelet-client", get))(t)
	o.wantNoWrites(rollCluster)

	// A server that has died leaves etcd before its successor joins.
	dead := f.where(func(s *standIn) bool { return s.name == "dev-control-plane-5" })[0]
	if err := servers.Delete(t.Context(), o.nova, dead.id).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the server to go", func(context.Context) error {
		return difference(2, len(f.where((*standIn).controlPlane)))
	})
	o.run(updateCluster)
	o.wantMachines(f, "4 6 7", "2")
	o.deleteCluster()
}

func TestClusterWithoutALoadBalancerReplacesItsControlPlane(t *testing.T) {
	t.Parallel()
	o := newOperator(t, "")
	f := startFleet(o)
	o.create("--node-count 1 --api-loadbalancer-type none --yes")
	o.change(func(c *spec.Cluster) { c.Groups[0].Flavor = "m1.large" })
	o.run(rollCluster)
	o.wantMachines(f, "2", "1")
	port := o.list(o.neutron, "ports?device_id="+f.where((*standIn).controlPlane)[0].id, "ports")[0]
	wantEqual(t, "the floating IP's port", port.ID, o.list(o.neutron, "floatingips", "floatingips")[0].PortID)
	o.run(rollCluster + " --force --instance-group-roles node")
	o.wantMachines(f, "2", "2")

	// A successor that joins but never works goes again when the spec is put back.
	f.setFault("dev-nodes-3", neverReady)
	o.change(func(c *spec.Cluster) { c.Groups[1].Flavor = "m1.small" })
	o.fails(rollCluster+" --validation-timeout 20s", "await Node dev-nodes-3", "it is not Ready")
	o.change(func(c *spec.Cluster) { c.Groups[1].Flavor = "m1.tiny" })
	o.run(updateCluster)
	o.wantMachines(f, "2", "2")
	o.deleteCluster()
}
