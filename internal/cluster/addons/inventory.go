package addons

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

const (
	inventoryName = "cleat-addons"
	inventoryKey  = "objects.json"
)

// entry names an object of an add-on.
type entry struct {
	Addon      string `json:"addon"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

func (e entry) String() string {
	if e.Namespace != "" && e.Namespace != Namespace {
		return e.Kind + "/" + e.Namespace + "/" + e.Name
	}
	return e.Kind + "/" + e.Name
}

func (e entry) groupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(e.APIVersion, e.Kind)
}

// isSameObject holds even if the object has moved to another add-on, or to another version of its API.
func (e entry) isSameObject(other entry) bool {
	return e.groupVersionKind().GroupKind() == other.groupVersionKind().GroupKind() && e.String() == other.String()
}

// inventory is the ConfigMap that lists the add-ons' objects. Without it, finding those that are no longer rendered
// would take a search through every kind.
type inventory struct {
	configMaps typedcorev1.ConfigMapInterface
	// entries is nil if the ConfigMap does not exist.
	entries []entry
}

func readInventory(ctx context.Context, configMaps typedcorev1.ConfigMapInterface) (*inventory, error) {
	i := &inventory{configMaps: configMaps}
	stored, err := configMaps.Get(ctx, inventoryName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return i, nil
	} else if err != nil {
		return nil, fmt.Errorf("read ConfigMap/%s: %w", inventoryName, err)
	}

	if err := json.Unmarshal([]byte(stored.Data[inventoryKey]), &i.entries); err != nil {
		damaged := fault.Errorf("ConfigMap/%s in %s is no list of add-ons: %w", inventoryName, Namespace, err)
		return nil, kube.Permanent(damaged.WithFix("delete it, and cleat writes it again"))
	}
	return i, nil
}

func (i *inventory) holds(entries []entry) bool { return slices.Equal(i.entries, entries) }

func (i *inventory) save(ctx context.Context, entries []entry) error {
	if i.holds(entries) {
		return nil
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return err
	}

	configMap := applycorev1.ConfigMap(inventoryName, Namespace).WithData(map[string]string{inventoryKey: string(text)})
	_, err = i.configMaps.Apply(ctx, configMap, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	if err != nil {
		return fmt.Errorf("write ConfigMap/%s: %w", inventoryName, err)
	}
	i.entries = entries
	return nil
}
