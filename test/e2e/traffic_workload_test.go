//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cleat/internal/localkube/child"
)

// workloads runs Deployments on a site. Kubernetes' own controllers roll them and write their EndpointSlices. The test
// plays the scheduler and the kubelets, but only while deploy runs.
type workloads struct {
	*site
	running map[types.UID]*appPod
	started int
	// mayStop says whether a pod that has been asked to end does so now. Until then it serves, as in a preStop hook.
	mayStop func(*appPod) bool
}

// appPod is a network namespace behind a Node, with an HTTP server that keeps connections open.
type appPod struct {
	node    *siteNode
	address netip.Addr
	link    string
	server  *http.Server
	// deleted is when the kubelet learnt that the pod must end.
	deleted time.Time
}

func stopAtOnce(*appPod) bool { return true }

func lingerFor(period time.Duration) func(*appPod) bool {
	return func(p *appPod) bool { return time.Since(p.deleted) >= period }
}

func (s *site) startWorkloads() *workloads {
	t := s.t
	t.Helper()
	cmd := labTool(t, "kube-controller-manager", "--kubeconfig="+s.cluster.admin.Kubeconfig, "--secure-port=0",
		"--leader-elect=false", "--controllers=deployment,replicaset,endpointslice,garbagecollector")
	manager := must(child.Start(cmd, filepath.Join(t.TempDir(), "kube-controller-manager.log")))(t)
	t.Cleanup(manager.Kill)
	return &workloads{site: s, running: map[types.UID]*appPod{}, mayStop: stopAtOnce}
}

const appManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[3]d
  selector: {matchLabels: {app: %[1]s}}
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  minReadySeconds: 1
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: %[2]s}]}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {type: %[4]s, selector: {app: %[1]s}, ports: [{port: 80, targetPort: %[5]d}]}
`

// deploy creates or rolls a Deployment with a pod for each Node, and its Service. It returns when no old pod is left.
func (w *workloads) deploy(app, release string, serviceType corev1.ServiceType) {
	w.t.Helper()
	w.cluster.apply(appManifest, app, release, len(w.nodes), serviceType, podPort)
	for began := time.Now(); !w.syncPods(app, release); time.Sleep(100 * time.Millisecond) {
		if time.Since(began) > octaviaTimeout {
			w.t.Fatalf("the rollout of %s did not end:\n%s", app, w.cluster.kubectl("", "get", "pods"))
		}
	}
}

// syncPods starts and stops an app's pods as they ask, and reports whether the rollout has ended.
func (w *workloads) syncPods(app, release string) (ended bool) {
	t := w.t
	t.Helper()
	pods := must(w.cluster.CoreV1().Pods(metav1.NamespaceDefault).
		List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app}))(t).Items
	ended = len(pods) == len(w.nodes)
	for _, object := range pods {
		switch running := w.running[object.UID]; {
		case object.DeletionTimestamp != nil:
			w.terminate(&object, running)
		case running == nil:
			w.run(&object)
		}
		ended = ended && object.Spec.Containers[0].Image == release
	}
	return ended
}

// run binds a pod to the next Node, gives it an address there, starts its server, and reports it Ready.
func (w *workloads) run(object *corev1.Pod) {
	t := w.t
	t.Helper()
	w.started++
	node := w.nodes[w.started%len(w.nodes)]
	gateway := node.podRanges[0].Addr().Next()
	octets := gateway.As4()
	octets[3] += byte(10 + w.started)
	p := &appPod{node: node, address: netip.AddrFrom4(octets), link: fmt.Sprint("app", w.started)}
	w.running[object.UID] = p

	inside := newNetns(t)
	node.netns.run(t, "ip link add %s mtu %d up type veth peer eth0 mtu %[2]d netns %s", p.link, labMTU, inside)
	node.netns.run(t, "ip address add %s peer %s dev %s", gateway, p.address, p.link)
	inside.run(t, "ip link set eth0 up")
	inside.run(t, "ip address add %s peer %s dev eth0", p.address, gateway)
	inside.run(t, "ip route add default via %s", gateway)

	reply := answer{Node: node.name, App: object.Labels["app"], Release: object.Spec.Containers[0].Image}.encode()
	p.server = &http.Server{Handler: http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		_, _ = out.Write(reply) // the client counts a loss
	})}
	listen := func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", podPort)) }
	listener := must(openIn(inside, listen))(t)
	go func() { _ = p.server.Serve(listener) }() // ends with the pod
	t.Cleanup(func() { p.server.Close() })

	pods := w.cluster.CoreV1().Pods(object.Namespace)
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: object.Name}}
	binding.Target.Name = node.name
	if err := pods.Bind(t.Context(), binding, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	status := fmt.Appendf(nil, `{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}],
		"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": %q}]}}`,
		p.address, time.Now().Format(time.RFC3339))
	must(pods.Patch(t.Context(), object.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status"))(t)
}

// terminate ends a pod once it may. Its server finishes the requests that it has begun, and then its address goes.
func (w *workloads) terminate(object *corev1.Pod, p *appPod) {
	t := w.t
	t.Helper()
	if p.deleted.IsZero() {
		p.deleted = time.Now()
	}
	if !w.mayStop(p) {
		return
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	_ = p.server.Shutdown(ctx) // a connection that outlasts this is cut, as by SIGKILL
	p.node.netns.run(t, "ip link delete %s", p.link)
	now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	if err := w.cluster.CoreV1().Pods(object.Namespace).Delete(t.Context(), object.Name, now); err != nil {
		t.Fatal(err)
	}
}

func appOf(a answer) string         { return a.App }
func releaseOf(a answer) string     { return a.Release }
func certificateOf(a answer) string { return a.Certificate }
