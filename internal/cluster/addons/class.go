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

// compareClass is compare for a StorageClass. Unless the values say so, it never changes which class new claims get.
func (p *planner) compareClass(ctx context.Context, wanted object, want *storagev1.StorageClass) (change, error) {
	classes, err := p.client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return change{}, fmt.Errorf("list the StorageClasses: %w", err)
	}

	have, otherDefault := findClasses(classes.Items, want.Name)
	if have != nil && !isManaged(have) {
		return change{}, nil
	}

	isFirstDefault := have == nil && otherDefault == nil
	staysDefault := have != nil && isDefault(have) && !isSuperseded(have, otherDefault)
	if wanted.mayBeDefault && (isFirstDefault || staysDefault) {
		metav1.SetMetaDataAnnotation(&want.ObjectMeta, defaultClassAnnotation, "true")
	}
	if have == nil || wanted.followsValues {
		return p.compareObject(ctx, wanted)
	}
	return compareVolumeType(wanted, want, have, otherDefault)
}

// isSuperseded reports whether a class has the mark of the default, but new claims get another.
func isSuperseded(class, otherDefault *storagev1.StorageClass) bool {
	hasNewerDefault := otherDefault != nil && !otherDefault.CreationTimestamp.Before(&class.CreationTimestamp)
	return isDefault(class) && hasNewerDefault
}

// compareVolumeType is for a class of which the values say nothing. It is the operator's to edit, and only its volume
// type follows the spec.
func compareVolumeType(wanted object, want, have, otherDefault *storagev1.StorageClass) (change, error) {
	volumeType := want.Parameters[volumeTypeParameter]
	typeChanges := have.Parameters[volumeTypeParameter] != volumeType
	superseded := isSuperseded(have, otherDefault)
	if !typeChanges && !superseded {
		return change{}, nil
	}

	edited := withVolumeType(have, volumeType)
	edited.TypeMeta = want.TypeMeta
	if superseded {
		// If the class kept its mark, it would be the newest default as soon as it is created again.
		unmarkDefault(edited)
	}

	wanted.Object = edited
	c, err := changeToApply(wanted)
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
