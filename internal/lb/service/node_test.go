package service

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichNodesAreLeaving(t *testing.T) {
	excluded := func(value string) corev1.Node {
		return corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{corev1.LabelNodeExcludeBalancers: value}}}
	}
	tainted := func(key string) corev1.Node {
		return corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: key}}}}
	}
	for name, test := range map[string]struct {
		node corev1.Node
		want bool
	}{
		"not ready":      {tainted(corev1.TaintNodeNotReady), false},
		"cordoned":       {tainted(corev1.TaintNodeUnschedulable), false},
		"label is false": {excluded("false"), false},
		"label is empty": {excluded(""), true},
		"scaled down":    {tainted("ToBeDeletedByClusterAutoscaler"), true},
		"being deleted":  {corev1.Node{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}, true},
	} {
		if got := NewNode(&test.node).Leaving; got != test.want {
			t.Errorf("%s: Leaving is %t", name, got)
		}
	}
}
