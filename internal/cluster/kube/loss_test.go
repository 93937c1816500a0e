package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyVolumesOnTheServersOwnDisksAreLostWithIt(t *testing.T) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"node": "a", "zone": "az1"}},
	}
	mounted := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "mounted"}}
	pods := []corev1.Pod{{Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: mounted}}}}}
	local := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	hostPath := corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{}}
	csi := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{}}

	for name, test := range map[string]struct {
		source            corev1.PersistentVolumeSource
		key, value, claim string
		lost              bool
	}{
		"local":                    {source: local, key: "node", value: "a", lost: true},
		"local to another Node":    {source: local, key: "node", value: "b"},
		"local, by a wider label":  {source: local, key: "zone", value: "az1", lost: true},
		"a driver for local disks": {source: csi, key: "node", value: "a", lost: true},
		"Cinder":                   {source: csi, key: "zone", value: "az1", claim: "mounted"},
		"NFS":                      {source: csi, claim: "mounted"},
		"hostPath in use here":     {source: hostPath, claim: "mounted", lost: true},
		"hostPath of another pod":  {source: hostPath, claim: "other"},
	} {
		volume := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: test.source,
			ClaimRef:               &corev1.ObjectReference{Name: test.claim},
		}}
		if test.key != "" {
			term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: test.key, Operator: corev1.NodeSelectorOpIn, Values: []string{test.value}},
			}}
			volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{
				Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}},
			}
		}
		if got := isStoredOn(volume, node, pods); got != test.lost {
			t.Errorf("%s: lost is %t", name, got)
		}
	}
}
