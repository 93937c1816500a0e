//go:build e2e

package boot

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/cluster/spec"
)

const clusterName = "boot.example"

// operator is somebody with cleat, an openrc file and an empty project.
type operator struct {
	*hypervisor
	home   string
	env    []string
	client kubernetes.Interface
}

func newOperator(t *testing.T) *operator {
	h := newHypervisor(t)
	home := t.TempDir()
	own := []string{"HOME=" + home, "KUBECONFIG=" + home + "/kubeconfig", "KOPS_STATE_STORE=" + home + "/state"}
	return &operator{hypervisor: h, home: home, env: slices.Concat(h.openrc, own)}
}

// cleat runs a command while the hypervisor follows the cloud, and returns its standard output.
func (o *operator) cleat(arguments ...string) []byte {
	o.t.Helper()
	var out bytes.Buffer
	command := exec.Command(setting(o.t, "CLEAT_BINARY"), arguments...)
	command.Env, command.Stdout, command.Stderr = o.env, io.MultiWriter(&out, os.Stdout), os.Stdout
	start, ended := time.Now(), make(chan error, 1)
	must(o.t, command.Start())
	if arguments[0] != "delete" {
		stopWatching := context.AfterFunc(interrupted, func() { _ = command.Process.Signal(os.Interrupt) })
		defer stopWatching()
	}
	defer func() { _ = command.Process.Kill() }()

	go func() { ended <- command.Wait() }()
	for {
		select {
		case err := <-ended:
			if err != nil {
				o.t.Fatalf("cleat %q: %v", arguments, err)
			}
			o.follow()
			o.t.Logf("cleat %s %s: %s", arguments[0], arguments[1], time.Since(start).Round(time.Second))
			return out.Bytes()
		case <-time.After(3 * time.Second):
			o.follow()
		}
	}
}

func TestCleatBuildsAndRenewsACluster(t *testing.T) {
	startNetwork(t)
	m := startMirror(t)
	o := newOperator(t)
	printed := o.cleat("create", "cluster", clusterName, "--dry-run", "-o", "yaml", "--image", "tiny",
		"--control-plane-size", "m1.medium", "--node-size", "m1.medium", "--node-count", "1",
		"--network-cidr", subnet.String(), "--kubernetes-version", m.version, "--cleat-image", mirrorHost+"/cleat:test")
	cluster, err := spec.Parse(printed)
	must(t, err)
	cluster.Bootstrap = m.bootstrap
	cluster.Bootstrap.NoProxy = []string{gateway.String()} // the cloud
	text, err := cluster.YAML()
	must(t, err)
	must(t, os.WriteFile(o.home+"/spec.yaml", text, 0o600))
	o.cleat("create", "-f", o.home+"/spec.yaml")
	defer func() {
		if t.Failed() {
			o.cleat("delete", "cluster", clusterName, "--yes")
		}
	}()
	o.cleat("update", "cluster", clusterName, "--yes", "--admin")

	before := o.checkCluster()
	o.checkPodNetwork("before")

	o.image = preparedImage
	o.cleat("rolling-update", "cluster", clusterName, "--force", "--yes")
	for name := range o.checkCluster() {
		if before[name] {
			t.Errorf("%s was not replaced", name)
		}
	}
	o.checkPodNetwork("after")
	o.cleat("validate", "cluster", clusterName, "--wait", "5m")

	o.cleat("delete", "cluster", clusterName, "--yes")
	if len(o.guests) > 0 {
		t.Errorf("%d servers are left", len(o.guests))
	}
}

// checkCluster returns the names of the Nodes.
func (o *operator) checkCluster() map[string]bool {
	t, names := o.t, map[string]bool{}
	config, err := clientcmd.BuildConfigFromFlags("", o.home+"/kubeconfig")
	must(t, err)
	config.Timeout = time.Minute
	config.Dial = new(net.Dialer).DialContext // a dialer of its own gives it new connections
	o.client, err = kubernetes.NewForConfig(config)
	must(t, err)
	nodes, err := o.client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if len(nodes.Items) != 2 || len(o.guests) != 2 {
		t.Fatalf("there are %d Nodes and %d servers, want 2 of each", len(nodes.Items), len(o.guests))
	}

	for _, g := range o.guests {
		node := awaitNode(t, o.client, g)
		names[node.Name] = true
		checkServer(t, g, node)
	}

	awaitNoTokens(t, o.client)
	await(t, "every pod to be Ready", o.checkPods)
	return names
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

	g.awaitConsole(joined, 1)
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
		if !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			return fmt.Errorf("%s on %q is not: %+v", pod.Name, pod.Spec.NodeName, pod.Status.ContainerStatuses)
		}
	}
	return nil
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
	for _, g := range o.guests {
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
