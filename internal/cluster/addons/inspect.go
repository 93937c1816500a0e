package addons

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// ignoreZoneAnnotation holds IgnoreVolumeZone on the volume driver's pods. A change thus restarts
// them, which they need to take up [BlockStorage] ignore-volume-az.
const ignoreZoneAnnotation = "cleat.v1/ignore-volume-zone"

// Inspect looks at the add-ons' objects, except the workloads, which Unready checks. It returns a line for each that
// is missing, and a warning if the operator's own StorageClass keeps the spec from taking effect.
func Inspect(ctx context.Context, config *rest.Config, o Options) (missing, warnings []string, err error) {
	objects, err := render(o)
	if err != nil {
		return nil, nil, err
	}
	p, err := newPlanner(config)
	if err != nil {
		return nil, nil, fmt.Errorf("connect to the Kubernetes API: %w", err)
	}
	cloudConfig := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: SecretName},
	}

	objects = append(withProxy(objects, o, nil), object{Object: cloudConfig})
	objects, err = p.placeable(ctx, objects)
	if err != nil {
		return nil, nil, err
	}

	for _, object := range objects {
		if object.isWorkload() {
			continue
		}
		e := object.entry()
		have, err := p.get(ctx, e)
		switch {
		case apierrors.IsNotFound(err) && (object.isExtra || !object.isBuiltIn()):
			p.warnf("%s is not installed: run \"cleat update cluster --yes\"", e)
		case apierrors.IsNotFound(err):
			missing = append(missing, e.String()+": not installed")
		case err != nil:
			return nil, nil, fmt.Errorf("read add-on %s: %w", e, err)
		case e.Kind == "StorageClass" && !isManaged(have):
			p.warnOfForeignClass(object, have, o.VolumeType)
		}
	}
	return missing, p.warnings, nil
}

func (p *planner) warnOfForeignClass(wanted object, have *unstructured.Unstructured, volumeType string) {
	const text = "%s is not cleat's, so %s has no effect: delete the class to have cleat make it again"
	hasOtherType := volumeType != "" && valueAt(have.Object, "parameters."+volumeTypeParameter) != volumeType
	switch {
	case have.GetName() == className && hasOtherType:
		p.warnf(text, wanted.entry(), "storage.volumeType")
	case wanted.followsValues:
		p.warnf(text, wanted.entry(), "addons.cleat.values.csi.storageClasses")
	}
}

// IgnoresVolumeZone returns the IgnoreVolumeZone with which the volume driver was installed. known is false if the
// driver is not installed, or somebody has removed its annotation.
func IgnoresVolumeZone(ctx context.Context, client kubernetes.Interface) (ignores, known bool, err error) {
	driver, err := client.AppsV1().Deployments(Namespace).Get(ctx, csiControllerName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, false, nil
	}
	if err != nil {
		return false, false, fmt.Errorf("read add-on Deployment/%s: %w", csiControllerName, err)
	}

	value, known := driver.Spec.Template.Annotations[ignoreZoneAnnotation]
	return value == "true", known, nil
}
