package doctor

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cleat/internal/csi"
	"cleat/internal/node"
	"cleat/internal/sim"
)

func (s clusterRig) testAnnotations() {
	addNode := func(name string, labels, annotations texts) {
		s.addNode(name, sim.ServerSpec{}, func(n *corev1.Node) { n.Labels, n.Annotations = labels, annotations })
	}
	addClaim := func(name string, annotations texts) {
		client := s.kube.Client.CoreV1().PersistentVolumeClaims("default")
		size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
		create(s, client, &corev1.PersistentVolumeClaim{
			ObjectMeta: annotated(name, annotations),
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: size},
			},
		})
		release(s, name, client.Patch)
	}

	addNode("a-sound", texts{
		corev1.LabelNodeExcludeBalancers: "", "node.kubernetes.io/instance-type": "m1.small",
		"magnum.openstack.org/role": "worker", "example.com/unmanaged": "true",
	}, texts{"node.alpha.kubernetes.io/ttl": "0", "csi.volume.kubernetes.io/nodeid": "{}"})
	addClaim("a-hinted", texts{csi.DriverName + "/affinity": "one", "example.com/anti-affinity": "two"})
	s.run(s.conf).finds()

	addNode("b-typo", texts{"node.openstack.org/unmanged": "true"}, nil)
	addNode("c-annotated", nil, texts{node.UnmanagedLabel: "true"})
	addNode("d-prefix", texts{"node-role.kubernetes.io/exclude-from-external-load-balancers": ""}, nil)
	addClaim("b-typo", texts{csi.DriverName + "/antiaffinity": "one"})
	addClaim("c-invented", texts{csi.DriverName + "/volume-type": "fast"})
	s.installDriver("driver-without-hints", "v2.2.1", rule("*", "*", "*"))
	s.run(s.conf).finds(
		"warning Node b-typo: the label node.openstack.org/unmanged … write the label "+node.UnmanagedLabel,
		"warning Node c-annotated: the annotation … write the label "+node.UnmanagedLabel,
		"warning Node d-prefix … write the label "+corev1.LabelNodeExcludeBalancers,
		"warning PersistentVolumeClaim default/a-hinted … lacks --pvc-annotations",
		"warning PersistentVolumeClaim default/b-typo … write the annotation "+csi.DriverName+"/anti-affinity",
		"warning PersistentVolumeClaim default/c-invented … /volume-type is not known … /affinity … /anti-affinity")
}
