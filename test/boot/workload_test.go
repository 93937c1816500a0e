//go:build e2e

package boot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// tryKubectl returns what kubectl prints on its standard output.
func (o *operator) tryKubectl(arguments ...string) (string, error) {
	var complaints strings.Builder
	command := exec.CommandContext(interrupted, kubernetesProgram(o.t, newMinor, "kubectl"), arguments...)
	command.Env, command.Stderr = o.env, &complaints
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("kubectl %q: %w: %s", arguments, err, &complaints)
	}
	return strings.TrimSpace(string(out)), nil
}

func (o *operator) kubectl(arguments ...string) string {
	o.t.Helper()
	out, err := o.tryKubectl(arguments...)
	must(o.t, err)
	return out
}

// apply creates the objects of a file in testdata/workloads.
func (o *operator) apply(name string) {
	o.t.Helper()
	o.kubectl("apply", "--validate=false", "-f", "testdata/workloads/"+name+".yaml")
}

// inPod runs a script in a pod, and returns its output.
func (o *operator) inPod(pod, script string) (string, error) {
	return o.tryKubectl("exec", pod, "--", "sh", "-c", script)
}

func (o *operator) awaitPod(name string) *corev1.Pod {
	o.t.Helper()
	var pod *corev1.Pod
	await(o.t, "the pod "+name, func() (err error) {
		pod, err = o.client.CoreV1().Pods("default").Get(o.t.Context(), name, metav1.GetOptions{})
		if err == nil && !isReady(pod) {
			return fmt.Errorf("it is not Ready: %+v", pod.Status)
		}
		return err
	})
	return pod
}

// startWeb starts the Deployment and the Service "web", unless they exist, and returns the Service's address.
func (o *operator) startWeb() string {
	o.t.Helper()
	o.apply("web")
	return o.awaitWeb()
}

// awaitWeb waits until both replicas are ready and the load balancer serves them, and returns its address.
func (o *operator) awaitWeb() string {
	o.t.Helper()
	await(o.t, "two replicas of web", func() error {
		web, err := o.client.AppsV1().Deployments("default").Get(o.t.Context(), "web", metav1.GetOptions{})
		if err == nil && web.Status.ReadyReplicas != 2 {
			return fmt.Errorf("%d are ready", web.Status.ReadyReplicas)
		}
		return err
	})

	address := o.awaitAddress("web")
	await(o.t, "a page from "+address, serviceRequest(address))
	return address
}

// awaitAddress returns the address of a Service's load balancer.
func (o *operator) awaitAddress(name string) string {
	o.t.Helper()
	var address string
	await(o.t, "the address of the Service "+name, func() error {
		service, err := o.client.CoreV1().Services("default").Get(o.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if len(service.Status.LoadBalancer.Ingress) == 0 {
			return errors.New("it has none")
		}
		address = service.Status.LoadBalancer.Ingress[0].IP
		return nil
	})
	return address
}

// secret has a name and a value that turn up nowhere by chance.
type secret struct{ name, value string }

func (o *operator) createSecret() secret {
	s := secret{name: "secret-" + strings.ToLower(rand.Text()), value: rand.Text()}
	_, err := o.client.CoreV1().Secrets("default").Create(o.t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: s.name}, StringData: map[string]string{"value": s.value},
	}, metav1.CreateOptions{})
	must(o.t, err)
	return s
}

// checkSecret checks that the API gives the Secret's value.
func (o *operator) checkSecret(s secret) {
	o.t.Helper()
	read, err := o.client.CoreV1().Secrets("default").Get(o.t.Context(), s.name, metav1.GetOptions{})
	must(o.t, err)
	if got := string(read.Data["value"]); got != s.value {
		o.t.Errorf("the Secret has the value %q, want %q", got, s.value)
	}
}

// storedSecret returns what etcd holds for the Secret, read with a control plane server's own client certificate.
func (o *operator) storedSecret(s secret) string {
	o.t.Helper()
	g, dir := o.guest(controlPlaneGroup), o.t.TempDir()
	etcdctl := []string{
		"nsenter", "--net=" + g.hostNet, setting(o.t, "BOOT_DIR") + "/bin/etcdctl-3.6",
		"--endpoints=https://" + g.address().String() + ":2379", "--dial-timeout=30s", "--command-timeout=30s",
	}
	files := map[string]string{"cacert": "ca.crt", "cert": "healthcheck-client.crt", "key": "healthcheck-client.key"}
	for flag, file := range files {
		must(o.t, os.WriteFile(dir+"/"+file, []byte(o.shell(g, "cat /etc/kubernetes/pki/etcd/"+file)), 0o600))
		etcdctl = append(etcdctl, "--"+flag+"="+dir+"/"+file)
	}
	return run(o.t, append(etcdctl, "get", "--print-value-only", "/registry/secrets/default/"+s.name)...)
}

func (o *operator) checkEncryptedInEtcd(s secret) {
	o.t.Helper()
	stored := o.storedSecret(s)
	if !strings.HasPrefix(stored, "k8s:enc:") || strings.Contains(stored, s.value) {
		o.t.Errorf("the Secret is not encrypted in etcd, which has %q", stored)
	}
}
