package addons

import (
	"context"
	"fmt"
	"maps"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kubernetes takes either annotation for the mark of a default class. Of several defaults it uses the newest.
const (
	defaultClassAnnotation     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultClassAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
	volumeTypeParameter        = "type"
)

// compareClass is compare for the StorageClass. It never changes which class new claims get. Once cleat's class exists
// it is the operator's to edit, and only its volume type follows the spec.
func (p *planner) compareClass(ctx context.Context, want *storagev1.StorageClass) (change, error) {
	unchanged := change{kind: want.Kind, name: want.Name}
	classes, err := p.client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return unchanged, fmt.Errorf("list the StorageClasses: %w", err)
	}

	have, otherDefault := findClasses(classes.Items, want.Name)
	if have == nil {
		if otherDefault == nil {
			metav1.SetMetaDataAnnotation(&want.ObjectMeta, defaultClassAnnotation, "true")
		}
		return p.changeToApply(want)
	}
	if !isManaged(have) {
		return unchanged, nil
	}

	volumeType := want.Parameters[volumeTypeParameter]
	typeChanges := have.Parameters[volumeTypeParameter] != volumeType
	hasNewerDefault := otherDefault != nil && !otherDefault.CreationTimestamp.Before(&have.CreationTimestamp)
	isSuperseded := isDefault(have) && hasNewerDefault
	if !typeChanges && !isSuperseded {
		return unchanged, nil
	}

	edited := withVolumeType(have, volumeType)
	edited.TypeMeta = want.TypeMeta
	if isSuperseded {
		// If the class kept its mark, it would be the newest default as soon as it is created again.
		unmarkDefault(edited)
	}

	c, err := p.changeToApply(edited)
	c.diff.Add("parameters."+volumeTypeParameter, have.Parameters[volumeTypeParameter], volumeType)
	c.diff.Add("default class", isDefault(have), isDefault(edited))
	if typeChanges {
		// The parameters of a class cannot change, so it is deleted and created again. Its volumes outlive it.
		c.deleteUID = have.UID
	}
	return c, err
}

// findClasses returns the class of that name, and the newest default class among the others. Either may be nil.
func findClasses(classes []storagev1.StorageClass, name string) (named, otherDefault *storagev1.StorageClass) {
	for i := range classes {
		class := &classes[i]
		if class.Name == name {
			named = class
			continue
		}

		isNewer := otherDefault == nil || otherDefault.CreationTimestamp.Before(&class.CreationTimestamp)
		if isDefault(class) && isNewer {
			otherDefault = class
		}
	}
	return named, otherDefault
}

func unmarkDefault(class *storagev1.StorageClass) {
	for _, annotation := range []string{defaultClassAnnotation, betaDefaultClassAnnotation} {
		if class.Annotations[annotation] == "true" {
			class.Annotations[annotation] = "false"
		}
	}
}

func isDefault(class *storagev1.StorageClass) bool {
	return class.Annotations[defaultClassAnnotation] == "true" || class.Annotations[betaDefaultClassAnnotation] == "true"
}

// withVolumeType returns a copy of a stored class that can be applied. An empty type leaves the choice to Cinder.
func withVolumeType(stored *storagev1.StorageClass, volumeType string) *storagev1.StorageClass {
	class := stored.DeepCopy()
	class.ObjectMeta = metav1.ObjectMeta{Name: class.Name, Labels: class.Labels, Annotations: class.Annotations}
	class.Parameters = map[string]string{}
	maps.Copy(class.Parameters, stored.Parameters)
	class.Parameters[volumeTypeParameter] = volumeType
	if volumeType == "" {
		delete(class.Parameters, volumeTypeParameter)
	}
	return class
}
