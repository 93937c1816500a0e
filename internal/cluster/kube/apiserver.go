package kube

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/sleep"
)

const (
	// stopStartTime is how long the kubelet gets to run the pod that stops an API server, and then to stop that.
	stopStartTime = time.Minute
	// shutdownTime covers an API server's shutdown-delay-duration, and the requests that it finishes after that.
	shutdownTime = 10 * time.Second
)

// ErrNotStopped means that an API server still serves, although it was asked to stop.
var ErrNotStopped = errors.New("its API server has not stopped")

// CanStopAPIServer reports whether the API server at an address serves, and another does too.
func (c *Client) CanStopAPIServer(ctx context.Context, address netip.Addr) (bool, error) {
	serving, err := c.apiServerAddresses(ctx)
	return len(serving) > 1 && slices.Contains(serving, address.String()), err
}

// StopAPIServer ends a Node's API server in good order, so that its clients finish their requests and connect to
// another. If it lost its etcd member or its power instead, the requests on its open connections would fail.
// image must have rm: a pod removes the manifest, since cleat logs in to no server.
func (c *Client) StopAPIServer(ctx context.Context, node *corev1.Node, address netip.Addr, image string) error {
	pod := stopperPod(node, image)
	err := Retry(ctx, func() error {
		_, err := c.CoreV1().Pods(system).Create(ctx, pod, metav1.CreateOptions{FieldManager: fieldManager})
		switch {
		case apierrors.IsAlreadyExists(err):
			return nil
		case apierrors.IsForbidden(err):
			return Permanent(err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%w: create pod %s/%s: %w", ErrNotStopped, system, pod.Name, err)
	}

	// An API server takes its address out of the Service "kubernetes" as soon as it is told to end.
	err = RetryFor(ctx, stopStartTime, func() error {
		serving, err := c.apiServerAddresses(ctx)
		if err == nil && slices.Contains(serving, address.String()) {
			return fmt.Errorf("%w within %s of the creation of pod %s/%s", ErrNotStopped, stopStartTime, system, pod.Name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return sleep.For(ctx, shutdownTime)
}

func (c *Client) apiServerAddresses(ctx context.Context) (addresses []string, err error) {
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	for _, endpoint := range slice.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return addresses, nil
}

// stopperPod also ends the controller manager and the scheduler, which use their own server's API server alone.
// It belongs to the Node, so it goes with that, and a drain does not take it for a pod that somebody would miss.
func stopperPod(node *corev1.Node, image string) *corev1.Pod {
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: system, Name: "cleat-stop-" + node.Name, OwnerReferences: []metav1.OwnerReference{owner},
		},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			TerminationGracePeriodSeconds: new(int64(0)),
			HostNetwork:                   true,
			RestartPolicy:                 corev1.RestartPolicyNever,
			PriorityClassName:             "system-node-critical",
			AutomountServiceAccountToken:  new(false),
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:            "stop",
				Image:           image,
				ImagePullPolicy: corev1.PullIfNotPresent,
				WorkingDir:      "/manifests",
				Command:         []string{"rm", "-f", "kube-apiserver.yaml", "kube-controller-manager.yaml", "kube-scheduler.yaml"},
				SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0))},
				VolumeMounts:    []corev1.VolumeMount{{Name: "manifests", MountPath: "/manifests"}},
			}},
			Volumes: []corev1.Volume{{
				Name:         "manifests",
				VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/kubernetes/manifests"}},
			}},
		},
	}
}
