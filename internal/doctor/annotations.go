package doctor

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/installed"
	"cleat/internal/node"
	"cleat/internal/volume"
)

// checkAnnotations finds the annotations and labels of Nodes and claims that were meant for cleat, but have no effect.
// Those of Services are part of checkServices, since a misspelling there can be why one is pending.
func (c *cluster) checkAnnotations(ctx context.Context, r *checkup.Result) {
	nodes, err := c.nodes()
	if err != nil {
		readFailed(r, err)
		return
	}
	nodeKeys := readKeys{
		annotations: []string{cloudapi.AnnotationAlphaProvidedIPAddr},
		labels:      []string{node.UnmanagedLabel, corev1.LabelNodeExcludeBalancers},
	}
	for _, n := range nodes {
		for _, f := range nodeKeys.mistakes(n.ObjectMeta) {
			r.Warn(f.About("Node " + n.Name))
		}
	}

	claims, err := c.kube.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		readFailed(r, err)
		return
	}
	c.checkClaimAnnotations(r, claims.Items)
	r.Passf("%s and %s, with no unknown or misspelt key",
		checkup.Count(len(nodes), "Node"), checkup.Count(len(claims.Items), "claim"))
}

func (c *cluster) checkClaimAnnotations(r *checkup.Result, claims []corev1.PersistentVolumeClaim) {
	prefix := c.Driver + "/"
	hints := []string{prefix + volume.AffinityKey, prefix + volume.AntiAffinityKey}
	keys := readKeys{annotations: hints, ownPrefix: prefix}
	provisioner, found := c.findSidecar(provisionerSidecar)
	ignoresHints := found && !isOn(provisioner.driver, "pvc-annotations")

	for _, claim := range claims {
		object := "PersistentVolumeClaim " + claim.Namespace + "/" + claim.Name
		for _, f := range keys.mistakes(claim.ObjectMeta) {
			r.Warn(f.About(object))
		}

		hasHint := slices.ContainsFunc(hints, func(hint string) bool { return claim.Annotations[hint] != "" })
		if hasHint && ignoresHints {
			r.Warn(checkup.Finding{
				Object:  object,
				Problem: "its scheduler hints are not read, since " + provisioner.driver.Object() + " lacks --pvc-annotations",
				Fix: "add that flag, which is csi.controller.pvcAnnotations=true in cleat's chart, or remove the annotations; " +
					"a hint counts only when a volume is created",
			})
		}
	}
}

// isOn reports whether a program has a boolean flag turned on. A value that is not known here counts as on.
func isOn(p installed.Program, name string) bool {
	on := false
	for _, flag := range p.Flags() {
		if flag.Name == name {
			on = !slices.Contains([]string{"false", "f", "0"}, strings.ToLower(flag.Value))
		}
	}
	return on
}

// readKeys are the annotations and labels that have a meaning on one kind of object.
type readKeys struct {
	annotations, labels []string
	// ownPrefix, if set, starts no other program's annotations, so that any unknown one is a mistake.
	ownPrefix string
}

// mistakes returns a finding for each key of an object that looks like one of these keys, but has no effect.
func (k readKeys) mistakes(object metav1.ObjectMeta) []checkup.Finding {
	var findings []checkup.Finding
	review := func(noun string, given map[string]string, known []string) {
		for _, key := range slices.Sorted(maps.Keys(given)) {
			if slices.Contains(known, key) {
				continue
			}
			if f, isMistake := k.mistake(noun, key); isMistake {
				findings = append(findings, f)
			}
		}
	}
	review("annotation", object.Annotations, k.annotations)
	review("label", object.Labels, k.labels)
	return findings
}

// mistake judges a key that has no meaning as an annotation or as a label, whichever noun says.
func (k readKeys) mistake(noun, key string) (f checkup.Finding, isMistake bool) {
	f.Problem = fmt.Sprintf("the %s %s is not known and has no effect", noun, key)
	annotation, label := nearestKey(key, k.annotations), nearestKey(key, k.labels)
	switch {
	case annotation != "":
		f.Fix = "write the annotation " + annotation + ", or remove it"
	case label != "":
		f.Fix = "write the label " + label + ", or remove it"
	case noun == "annotation" && k.ownPrefix != "" && strings.HasPrefix(key, k.ownPrefix):
		f.Fix, f.Choices = "write one of the choices, or remove it", k.annotations
	default:
		return f, false
	}
	return f, true
}

// nearestKey returns the known key that key was probably meant to be, or "". Other programs put their own keys on the
// same objects, so a name counts under another prefix, or cut short, only if it is too long to agree by chance.
func nearestKey(key string, known []string) string {
	const distinctiveName, distinctiveStart = 16, 10
	if nearest := config.Nearest(key, known); nearest != "" {
		return nearest
	}

	name := path.Base(key)
	for _, candidate := range known {
		knownName := path.Base(candidate)
		onlyPrefixDiffers := name == knownName && len(name) >= distinctiveName
		isCutShort := strings.HasPrefix(candidate, key) && len(name) >= distinctiveStart && strings.Contains(key, "/")
		if onlyPrefixDiffers || isCutShort {
			return candidate
		}
	}
	return ""
}
