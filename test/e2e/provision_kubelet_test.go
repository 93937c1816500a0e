//go:build e2e

package e2e

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"cleat/internal/localkube"
)

// runKubelet registers the Node and its static pods, renews its Lease, forwards ports,
// and confirms the end of evicted pods.
func (s *standIn) runKubelet(ctx context.Context) error {
	listener, err := net.Listen("tcp", s.address+":0")
	if err != nil {
		return err
	}
	kubelet := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(s.forwardPort)}}
	kubelet.StartTLS()
	defer kubelet.Close()

	// Only the provider ID says which server this is.
	node := localkube.NewNode(s.name, "")
	node.Labels[corev1.LabelHostname], node.Spec.ProviderID = s.name+".novalocal", s.providerID
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(listener.Addr().(*net.TCPAddr).Port)
	if s.fault() == neverReady {
		node.Status.Conditions[0].Status = corev1.ConditionFalse
	}
	if s.controlPlane() {
		node.Labels["node-role.kubernetes.io/control-plane"] = ""
		for _, component := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			err = errors.Join(err, s.addStaticPod(ctx, component))
		}
	}
	_, createErr := s.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if err = errors.Join(err, createErr); err != nil {
		return err
	}

	s.running.Go(func() { repeatEach(ctx, 10*time.Second, func() { s.logError(s.renewLease(ctx)) }) })
	repeatEach(ctx, time.Second, func() { s.reapPods(func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }) })
	s.reapPods(func(corev1.Pod) bool { return true }) // as the garbage collector would
	return nil
}

func (s *standIn) reapPods(ended func(corev1.Pod) bool) {
	pods, err := s.client.CoreV1().Pods("").List(s.ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + s.name})
	if err != nil {
		return
	}
	for _, pod := range pods.Items {
		if ended(pod) {
			s.logError(s.client.CoreV1().Pods(pod.Namespace).Delete(s.ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		}
	}
}

func (s *standIn) addStaticPod(ctx context.Context, component string) error {
	return s.addPod(ctx, s.name, metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: component + "-" + s.name,
		Labels:      map[string]string{"component": component, "tier": "control-plane"},
		Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "static"},
	})
}

// addPod adds one that runs and is ready.
func (f *fleet) addPod(ctx context.Context, node string, meta metav1.ObjectMeta) error {
	pods := f.client.CoreV1().Pods(meta.Namespace)
	podSpec := corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "none"}}}
	pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: podSpec}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	return errOf(pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}))
}

func (s *standIn) forwardPort(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
		return
	}
	upgrader := spdy.NewResponseUpgrader()
	tunnel := upgrader.UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) != corev1.StreamTypeData {
			return nil
		}
		go func() {
			<-accepted
			defer stream.Close()
			conn, err := net.Dial("tcp", net.JoinHostPort(s.address, stream.Headers().Get(corev1.PortHeader)))
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, stream)
				conn.Close()
			}()
			_, _ = io.Copy(stream, conn)
		}()
		return nil
	})
	if tunnel != nil {
		<-tunnel.CloseChan()
	}
}
