package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"cleat/internal/cluster/spec"
	"cleat/internal/diff"
)

// fromSpecAnnotation holds a fromSpec as JSON.
const fromSpecAnnotation = "cleat.v1/from-spec"

// fromSpec says which labels and taints of a Node came from its group. cleat removes no others.
type fromSpec struct {
	Labels []string `json:"labels,omitempty"`
	// Taints are written KEY:EFFECT, by which Kubernetes tells them apart.
	Taints []string `json:"taints,omitempty"`
}

func taintKey(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// withGroup returns a copy of a Node that has the labels and the taints of a group.
func withGroup(node *corev1.Node, g spec.Group) *corev1.Node {
	node = node.DeepCopy()
	var former fromSpec
	_ = json.Unmarshal([]byte(node.Annotations[fromSpecAnnotation]), &former) // without it, nothing is removed

	for _, key := range former.Labels {
		delete(node.Labels, key)
	}
	for key, value := range g.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	metav1.SetMetaDataLabel(&node.ObjectMeta, spec.GroupLabel, g.Name)

	current := fromSpec{Labels: slices.Sorted(maps.Keys(g.Labels))}
	for _, taint := range g.NodeTaints() {
		current.Taints = append(current.Taints, taintKey(taint))
		node.Spec.Taints = withTaint(node.Spec.Taints, taint)
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return slices.Contains(former.Taints, taintKey(taint)) && !slices.Contains(current.Taints, taintKey(taint))
	})

	text, _ := json.Marshal(current) // lists of text always encode
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, fromSpecAnnotation, string(text))
	return node
}

// withTaint leaves a taint that is there in its place, so that a Node which needs no change compares as equal.
func withTaint(taints []corev1.Taint, want corev1.Taint) []corev1.Taint {
	i := slices.IndexFunc(taints, func(have corev1.Taint) bool { return have.MatchTaint(&want) })
	if i < 0 {
		return append(taints, want)
	}
	taints[i].Value = want.Value
	return taints
}

// CompareWithGroup says whether ApplyGroup would write to a Node, and which labels and taints it would change.
func CompareWithGroup(node *corev1.Node, g spec.Group) (differs bool, fields diff.Fields) {
	want := withGroup(node, g)
	have, wanted := marksOf(node), marksOf(want)
	names := slices.AppendSeq(slices.Collect(maps.Keys(have)), maps.Keys(wanted))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		fields.Add(name, have[name], wanted[name])
	}
	return !equality.Semantic.DeepEqual(node, want), fields
}

// marksOf returns the quoted value of each label and taint, by a name like "label tier".
func marksOf(node *corev1.Node) map[string]string {
	marks := map[string]string{}
	for key, value := range node.Labels {
		marks["label "+key] = `"` + value + `"`
	}
	for _, taint := range node.Spec.Taints {
		marks["taint "+taintKey(taint)] = `"` + taint.Value + `"`
	}
	return marks
}

// Evicts reports whether a result of CompareWithGroup sets a taint that drives pods off the Node.
func Evicts(fields diff.Fields) bool {
	return slices.ContainsFunc(fields, func(field diff.Field) bool {
		return strings.HasSuffix(field.Name, ":"+string(corev1.TaintEffectNoExecute)) && field.New != ""
	})
}

// ApplyGroup gives a Node, if it is still there, the labels and the taints of its group.
func (c *Client) ApplyGroup(ctx context.Context, name string, g spec.Group) error {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		_, err = c.CoreV1().Nodes().Update(ctx, withGroup(node, g), metav1.UpdateOptions{FieldManager: fieldManager})
		return err
	})
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("set the labels and taints of Node %s: %w", name, err)
	}
	return nil
}
