package addons

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// object is what a chart has rendered. It has its Go type if client-go knows the kind, and is unstructured otherwise.
type object struct {
	runtime.Object
	// addon is the key in the spec.
	addon string
	// isExtra is set for the user's own objects, from the value extraObjects.
	isExtra bool
	// Of a StorageClass: mayBeDefault lets it be the default while no other is, and followsValues is set if the user's
	// values describe the classes.
	mayBeDefault, followsValues bool
}

func (o object) meta() metav1.Object { return o.Object.(metav1.Object) }

func (o object) entry() entry {
	apiVersion, kind := o.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return entry{
		Addon: o.addon, APIVersion: apiVersion, Kind: kind, Namespace: o.meta().GetNamespace(), Name: o.meta().GetName(),
	}
}

// isBuiltIn reports whether every cluster has the object's kind.
func (o object) isBuiltIn() bool {
	group := o.GetObjectKind().GroupVersionKind().Group
	return hasGoTypes(group) || group == definitionsGroup || group == "apiregistration.k8s.io"
}

// hasGoTypes reports whether client-go has the types and schemas of an API group. Helm adds the types of CRDs to
// client-go's scheme, but not their schema.
func hasGoTypes(group string) bool {
	return scheme.Scheme.IsGroupRegistered(group) && group != definitionsGroup
}

// isWorkload reports whether the cluster is valid only while the object's pods are available.
func (o object) isWorkload() bool {
	kind := o.entry().Kind
	return !o.isExtra && (kind == "Deployment" || kind == "DaemonSet")
}

// setScope gives an object the namespace in which Helm would put it.
func (o object) setScope(isNamespaced bool) {
	namespace := ""
	if isNamespaced {
		namespace = cmp.Or(o.meta().GetNamespace(), Namespace)
	}
	o.meta().SetNamespace(namespace)
}

// rank orders objects so that each is applied after what it uses. The user's own come last, so that a mistake in one
// holds up nothing that the cluster needs.
func (o object) rank() int {
	kind := o.entry().Kind
	switch {
	case kind == "Namespace" || kind == kindDefinition:
		return 0
	case o.isExtra:
		return 4
	case !o.isBuiltIn() || kind == "APIService":
		return 3
	case o.isWorkload():
		return 2
	}
	return 1
}

// decode reads the documents of a rendered template.
func decode(text string) ([]runtime.Object, error) {
	var objects []runtime.Object
	documents := yaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		data, err := yaml.ToJSON(document)
		if err != nil {
			return nil, err
		}
		if bytes.Equal(data, []byte("null")) {
			continue // only comments
		}

		object, err := decodeObject(data)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// decodeObject is strict, since a schema of values does not look into a toleration or an affinity.
func decodeObject(data []byte) (runtime.Object, error) {
	loose := &unstructured.Unstructured{}
	if err := loose.UnmarshalJSON(data); err != nil || loose.GetAPIVersion() == "" || loose.GetName() == "" {
		return nil, errors.New("an object lacks its apiVersion, kind or name") // the decoder's error would quote it whole
	}
	kind := loose.GroupVersionKind()
	name := kind.Kind + "/" + loose.GetName()
	if !hasGoTypes(kind.Group) {
		return loose, nil
	}

	typed, _ := scheme.Scheme.New(kind)
	if _, isObject := typed.(metav1.Object); !isObject {
		return nil, fmt.Errorf("%s: Kubernetes has no such kind in %s", name, loose.GetAPIVersion())
	}
	options := json.SerializerOptions{Strict: true}
	strict := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme.Scheme, scheme.Scheme, options)
	if _, _, err := strict.Decode(data, nil, typed); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if secret, ok := typed.(*corev1.Secret); ok {
		storeAsData(secret)
	}
	return typed, nil
}

// storeAsData does what the API server does with stringData, so that the Secret can be compared with the stored one.
func storeAsData(secret *corev1.Secret) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, text := range secret.StringData {
		secret.Data[key] = []byte(text)
	}
	secret.StringData = nil
}
