//go:build e2e

package boot

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/bootstrap"
)

func TestCleatBuildsAndRollsACluster(t *testing.T) {
	o := newOperator(t, idleAddons)
	cluster := o.newSpec(newMinor, 1)
	cluster.Groups[1].Image = stockImage
	o.build(cluster)
	o.checkCluster(2)
	o.checkPodNetwork("before")
	o.checkPowerCycles(o.guest(workerGroup))

	before := o.serverNames("")
	o.cleat("rolling-update", "cluster", clusterName, "--force", "--yes")
	o.checkReplaced(before)
	o.checkCluster(2)
	o.checkPodNetwork("after")
	o.validate()

	o.cleat("delete", "cluster", clusterName, "--yes")
	if left := o.serverNames(""); len(left) > 0 {
		t.Errorf("the servers %s are left", left)
	}
}

// checkPowerCycles stops, starts and reboots a server in Nova. Its Node comes back each time.
func (o *operator) checkPowerCycles(g *guest) {
	t, nova := o.t, o.cloud.nova
	bootID := awaitNode(t, o.client, g).Status.NodeInfo.BootID
	awaitNewBoot := func() {
		await(t, "a new boot of "+g.name, func() error {
			node, err := o.client.CoreV1().Nodes().Get(t.Context(), g.name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			reported := node.Status.NodeInfo.BootID
			if reported == bootID {
				return fmt.Errorf("its Node still has the boot ID %s", bootID)
			}
			bootID = reported
			return nil
		})
	}

	must(t, servers.Stop(t.Context(), nova, g.id).ExtractErr())
	must(t, servers.WaitForStatus(t.Context(), nova, g.id, "SHUTOFF"))
	must(t, o.cloud.follow())
	must(t, servers.Start(t.Context(), nova, g.id).ExtractErr())
	awaitNewBoot()

	must(t, servers.Reboot(t.Context(), nova, g.id, servers.RebootOpts{Type: servers.HardReboot}).ExtractErr())
	awaitNewBoot()
	o.validate()
}

// checkReplaced checks that none of these servers is left.
func (o *operator) checkReplaced(before []string) {
	for _, name := range o.serverNames("") {
		if slices.Contains(before, name) {
			o.t.Errorf("%s was not replaced", name)
		}
	}
}

// checkCluster checks that the cluster has so many servers, and that all is well with them and with its pods.
func (o *operator) checkCluster(size int) []corev1.Node {
	t := o.t
	o.connect()
	nodes, err := o.client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	guests := o.cloud.guests("")
	if len(nodes.Items) != size || len(guests) != size {
		t.Fatalf("there are %d Nodes and %d servers, want %d of each", len(nodes.Items), len(guests), size)
	}

	for _, g := range guests {
		checkServer(t, g.guest, awaitNode(t, o.client, g.guest))
	}
	awaitNoTokens(t, o.client)
	await(t, "every pod to be Ready", o.checkPods)
	return nodes.Items
}

// checkServer checks a server that has joined, and its Node.
func checkServer(t *testing.T, g *guest, node *corev1.Node) {
	tainted := strings.Contains(fmt.Sprint(node.Spec.Taints), "uninitialized")
	if node.Labels[corev1.LabelInstanceTypeStable] != "m1.medium" || tainted {
		t.Errorf("cleat's controller has not initialised %s: labels %v, taints %v", node.Name, node.Labels, node.Spec.Taints)
	}

	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
			t.Errorf("%s is not Ready: %s", node.Name, condition.Message)
		}
	}

	if _, kept := g.metadata[bootstrap.KeyItem]; kept {
		t.Errorf("server %s still has its key", g.name)
	}

	await(t, g.name+" to say that it has joined", func() error { return g.hasSaid(joined, 1) })
	if strings.Contains(g.consoleText(), "unary invoker") {
		t.Errorf("etcd's retries flood the console of %s", g.name)
	}
}

func (o *operator) checkPods() error {
	pods, err := o.client.CoreV1().Pods("").List(o.t.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if pod.Status.Phase != corev1.PodSucceeded && !isReady(&pod) {
			return fmt.Errorf("%s on %q is not: %+v", pod.Name, pod.Spec.NodeName, pod.Status.ContainerStatuses)
		}
	}
	return nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// checkPodNetwork has a pod on each Node look up a Service, and fetch a page through it from a pod on the worker.
func (o *operator) checkPodNetwork(name string) {
	t, pods := o.t, o.client.CoreV1().Pods("default")
	start := func(meta metav1.ObjectMeta, node, script string) {
		_, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64),
			Containers: []corev1.Container{{
				Name:    "main",
				Image:   mirrorHost + "/pause:test",
				Command: []string{"sh", "-c", script},
			}},
		}}, metav1.CreateOptions{})
		must(t, err)
	}

	server := metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}
	start(server, "", "echo hello >/tmp/index.html && httpd -f -h /tmp")
	_, err := o.client.CoreV1().Services("default").Create(t.Context(), &corev1.Service{
		ObjectMeta: server, Spec: corev1.ServiceSpec{Selector: server.Labels, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	must(t, err)
	for _, g := range o.cloud.guests("") {
		client := name + "-" + g.name
		start(metav1.ObjectMeta{Name: client}, g.name,
			"until timeout 5 wget -O - http://"+name+".default.svc.cluster.local; do sleep 1; done")
		await(t, "a page fetched on "+g.name, func() error {
			log, err := pods.GetLogs(client, &corev1.PodLogOptions{}).DoRaw(t.Context())
			if err == nil && !bytes.Contains(log, []byte("hello")) {
				return fmt.Errorf("the pod says: %s", log)
			}
			return err
		})
	}
	must(t, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
}
