//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/localkube/kubetest"
)

func TestRealKubeletRunsPodsOnceItsNodeIsInitialised(t *testing.T) {
	t.Parallel()
	l, c := newLab(t), labCluster(t)
	// The kubelet reports the system UUID of the machine that runs the test. That leaves only the
	// host name that Nova derives from the server's name.
	s, name := l.bootServers("Real_Kubelet")[0], "real-kubelet-"+l.name
	t.Cleanup(func() { labKube(t, "node-down", name) })
	startNode(t, name)

	pod := must(c.CoreV1().Pods(metav1.NamespaceDefault).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: l.name},
		Spec: corev1.PodSpec{
			HostNetwork: true, NodeSelector: map[string]string{corev1.LabelHostname: name},
			Containers: []corev1.Container{{Name: "idle", Image: "lab.test/busybox:1"}},
		},
	}, metav1.CreateOptions{}))(t)
	l.removeLater("the pod", func(ctx context.Context) error {
		return c.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	})
	c.awaitPod(pod, corev1.PodScheduled, corev1.ConditionFalse) // the Node's taint keeps it off

	// The cluster is shared, so nothing runs that could remove another test's Node.
	startController(l, c, l.configText, "--leader-elect=false", "--controllers=cloud-node")
	wantNodeOf(t, c.awaitInitialised(name), s)
	c.awaitPod(pod, corev1.PodReady, corev1.ConditionTrue)
}

// labCluster is the lab's own Kubernetes, which has a scheduler and can have kubelets. Every run
// shares it, and the controller is its administrator.
func labCluster(t *testing.T) *cluster {
	t.Helper()
	kubeconfig := labKube(t, "exec", "printenv", "KUBECONFIG")
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))(t)
	return &cluster{Interface: must(kubernetes.NewForConfig(config))(t), t: t, kubeconfig: kubeconfig}
}

// labKube runs test/lab/kube, and returns what it prints.
func labKube(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command("../lab/kube", args...)
	cmd.Stderr = t.Output()
	return strings.TrimSpace(string(must(cmd.Output())(t)))
}

func (c *cluster) awaitPod(pod *corev1.Pod, condition corev1.PodConditionType, status corev1.ConditionStatus) {
	c.t.Helper()
	what := fmt.Sprintf("%s of pod %s to be %s", condition, pod.Name, status)
	kubetest.Eventually(c.t, what, func(ctx context.Context) error {
		current, err := c.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, have := range current.Status.Conditions {
			if have.Type == condition && have.Status == status {
				return nil
			}
		}
		return fmt.Errorf("its status is %+v", current.Status)
	})
}
