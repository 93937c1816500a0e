package addons

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cleat/internal/diff"
)

// diffWorkload compares the images and the replicas of two objects. It leaves out all other fields, since a Secret's
// data, or an argument or a variable that somebody has added, may be secret.
func diffWorkload(have, want *unstructured.Unstructured) (fields diff.Fields) {
	before, after := workloadValues(have), workloadValues(want)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		fields.Add(name, before[name], after[name])
	}
	return fields
}

func workloadValues(object *unstructured.Unstructured) map[string]string {
	values := map[string]string{}
	if replicas, found, _ := unstructured.NestedInt64(object.Object, "spec", "replicas"); found {
		values["replicas"] = fmt.Sprint(replicas)
	}

	for _, list := range []string{"initContainers", "containers"} {
		containers, _, _ := unstructured.NestedSlice(object.Object, "spec", "template", "spec", list)
		for _, item := range containers {
			container, _ := item.(map[string]any)
			values[fmt.Sprintf("%s[%s].image", list, container["name"])] = fmt.Sprint(container["image"])
		}
	}
	return values
}
