package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The kinds of classes.
const (
	kindStorageClass    = "StorageClass"
	kindSnapshotClass   = "VolumeSnapshotClass"
	kindAttributesClass = "VolumeAttributesClass"
)

// inTreeDriver is the provisioner of old StorageClasses, which Kubernetes hands to the CSI driver.
const inTreeDriver = "kubernetes.io/cinder"

// volumeClass is a class of any of the three kinds. They are read as JSON, since client-go has no type for a
// VolumeSnapshotClass, and one for each version of a VolumeAttributesClass.
type volumeClass struct {
	Kind              string `json:"-"`
	metav1.ObjectMeta `json:"metadata"`
	// Each kind names its driver in another field.
	Provisioner string `json:"provisioner"`
	Driver      string `json:"driver"`
	DriverName  string `json:"driverName"`

	Parameters        map[string]string             `json:"parameters"`
	AllowedTopologies []corev1.TopologySelectorTerm `json:"allowedTopologies"`
}

func (v volumeClass) object() string { return v.Kind + " " + v.Name }

func (v volumeClass) driver() string { return cmp.Or(v.Provisioner, v.Driver, v.DriverName) }

// serves reports whether a class is for the Cinder driver.
func (c *cluster) serves(class volumeClass) bool {
	return class.driver() == c.Driver || class.Provisioner == inTreeDriver
}

func (c *cluster) readClasses(ctx context.Context, kind, path string) ([]volumeClass, error) {
	result := c.kube.StorageV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil { // unlike the error of Raw, this has the API server's message
		return nil, err
	}
	body, err := result.Raw()
	if err != nil {
		return nil, err
	}

	var list struct {
		Items []volumeClass `json:"items"`
	}
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("read the answer to %s: %w", path, err)
	}
	for i := range list.Items {
		list.Items[i].Kind = kind
	}
	return list.Items, nil
}

func (c *cluster) readStorageClasses(ctx context.Context) ([]volumeClass, error) {
	return c.readClasses(ctx, kindStorageClass, "/apis/storage.k8s.io/v1/storageclasses")
}

// readSnapshotClasses passes over a cluster that lacks their CRD, or does not show them to this user. RBAC answers
// first, so a refusal does not even say that the kind exists.
func (c *cluster) readSnapshotClasses(ctx context.Context) ([]volumeClass, error) {
	classes, err := c.readClasses(ctx, kindSnapshotClass, "/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses")
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	}
	return classes, err
}

// attributesAPI is what an API server has of VolumeAttributesClasses.
type attributesAPI struct {
	// versions are those of storage.k8s.io that serve the kind, newest first.
	versions []string
	classes  []volumeClass
}

func (c *cluster) readAttributesClasses(ctx context.Context) (attributesAPI, error) {
	var api attributesAPI
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		classes, err := c.readClasses(ctx, kindAttributesClass, "/apis/storage.k8s.io/"+version+"/volumeattributesclasses")
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return attributesAPI{}, err
		}
		api.versions = append(api.versions, version)
		api.classes = classes // every version shows the same objects
	}
	return api, nil
}
