package localkube

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"
)

// NewNode is the Node that a kubelet with --cloud-provider=external registers, once it is ready.
func NewNode(name, systemUUID string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Spec: corev1.NodeSpec{Taints: []corev1.Taint{
			{Key: cloudapi.TaintExternalCloudProvider, Value: "true", Effect: corev1.TaintEffectNoSchedule},
		}},
		Status: corev1.NodeStatus{
			NodeInfo: corev1.NodeSystemInfo{SystemUUID: systemUUID},
			Conditions: []corev1.NodeCondition{{
				Type:              corev1.NodeReady,
				Status:            corev1.ConditionTrue,
				LastHeartbeatTime: metav1.Now(),
			}},
		},
	}
}

// Initialised reports whether a cloud controller has finished with a new Node, addresses included.
func Initialised(node *corev1.Node) bool {
	waiting := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == cloudapi.TaintExternalCloudProvider
	})
	return !waiting && node.Spec.ProviderID != "" && Address(node, corev1.NodeInternalIP) != ""
}

// Address returns a Node's first address of one type, or "".
func Address(node *corev1.Node, kind corev1.NodeAddressType) string {
	for _, address := range node.Status.Addresses {
		if address.Type == kind {
			return address.Address
		}
	}
	return ""
}

// MountSecret makes or replaces the file at path as the kubelet does for a Secret with one key: the
// file is a link that never changes, into a folder that is swapped whole.
func MountSecret(path, content string) error {
	if err := mountSecret(filepath.Dir(path), filepath.Base(path), content); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func mountSecret(dir, key, content string) error {
	const current = "..data"
	version, err := os.MkdirTemp(dir, "..version")
	if err != nil {
		return err
	}
	if err = os.WriteFile(filepath.Join(version, key), []byte(content), 0o600); err != nil {
		return err
	}

	link := filepath.Join(dir, current)
	previous, err := os.Readlink(link)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err = os.Symlink(filepath.Base(version), link+"_tmp"); err != nil {
		return err
	}
	if err = os.Rename(link+"_tmp", link); err != nil {
		return err
	}
	if previous == "" {
		return os.Symlink(filepath.Join(current, key), filepath.Join(dir, key))
	}
	return os.RemoveAll(filepath.Join(dir, previous))
}
