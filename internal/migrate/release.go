package migrate

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"cleat/internal/installed"
)

// The names of charts.
const (
	cleatChart          = "cleat"
	peerControllerChart = "openstack-cloud-controller-manager"
	peerDriverChart     = "openstack-cinder-csi"
	// retiredChart has no templates. A release of the peer is upgraded to it, and so keeps its values for the way back.
	retiredChart = "replaced-by-cleat"
)

// The descriptions that the moves give to revisions, and by which later runs know them.
const (
	movedInPlace = "cleat.v1: moved in place"
	movedToChart = "cleat.v1: moved to the chart"
	movedBack    = "cleat.v1: moved back"
)

// Helm's annotations.
const (
	releaseNameKey      = "meta.helm.sh/release-name"
	releaseNamespaceKey = "meta.helm.sh/release-namespace"
	hookKey             = "helm.sh/hook"
	keepAnnotation      = "helm.sh/resource-policy=keep"
)

// Release is a Helm release with the revisions that Helm still has, the oldest first.
type Release struct {
	Namespace, Name string
	Revisions       []*Revision
}

// Revision is one revision of a release.
type Revision struct {
	Number              int
	Status, Description string
	Chart, ChartVersion string
	Objects             []*Object
	Programs            []installed.Program
	// ServerSide is set if Helm 4 applied it on the server's side, where a field that kubectl has changed is a conflict.
	ServerSide bool
	// SetsTag is set if the operator's values name the tag of the peer's image.
	SetsTag bool
}

// Object is an object in a revision's manifest.
type Object struct {
	APIVersion, Kind, Namespace, Name string
	// Data is a Secret's, and Modes are a CSIDriver's.
	Data  map[string][]byte
	Modes []storagev1.VolumeLifecycleMode
	// Resource is the kind as kubectl takes it. Observe sets it only for an object that must be kept, and that exists.
	Resource string
}

func (r *Release) String() string { return r.Namespace + "/" + r.Name }

func (r *Revision) succeeded() bool { return r.Status == "deployed" || r.Status == "superseded" }

// newest returns the last revision that succeeded and meets a condition, or nil.
func (r *Release) newest(meets func(*Revision) bool) *Revision {
	for _, revision := range slices.Backward(r.Revisions) {
		if revision.succeeded() && meets(revision) {
			return revision
		}
	}
	return nil
}

func (r *Release) last() *Revision { return r.Revisions[len(r.Revisions)-1] }

// current returns the revision that is deployed, or the last attempt if none has succeeded.
func (r *Release) current() *Revision {
	if deployed := r.newest(func(*Revision) bool { return true }); deployed != nil {
		return deployed
	}
	return r.last()
}

// peerRevision returns the last revision of one of the peer's charts, or nil.
func (r *Release) peerRevision() *Revision {
	return r.newest(func(revision *Revision) bool { return kindOfChart(revision.Chart) != "" })
}

// kindOfChart returns the program that a chart of the peer installs, and "" for any other chart.
func kindOfChart(chart string) installed.Kind {
	switch chart {
	case peerControllerChart:
		return installed.Controller
	case peerDriverChart:
		return installed.Driver
	}
	return ""
}

// storedRelease is what Helm 3 and 4 keep in a release's Secret.
type storedRelease struct {
	Version int `json:"version"`
	Info    struct {
		Status      string `json:"status"`
		Description string `json:"description"`
	} `json:"info"`
	Chart struct {
		Metadata struct {
			Name    string `json:"name"`
			Version string `json:"version"`
		} `json:"metadata"`
	} `json:"chart"`
	Values   map[string]any `json:"config"` // each chart has a shape of its own
	Manifest string         `json:"manifest"`
	Hooks    []struct {
		Manifest string `json:"manifest"`
	} `json:"hooks"`
	ApplyMethod string `json:"apply_method"`
}

// decodeRevision reads a release's Secret. Its errors quote nothing of it, since values and manifests hold credentials.
func decodeRevision(secret *corev1.Secret) (*Revision, error) {
	stored, err := unpack(secret.Data["release"])
	if err != nil {
		return nil, fmt.Errorf("the Secret %s/%s does not hold a Helm release", secret.Namespace, secret.Name)
	}

	revision := &Revision{
		Number: stored.Version, Status: stored.Info.Status, Description: stored.Info.Description,
		Chart: stored.Chart.Metadata.Name, ChartVersion: stored.Chart.Metadata.Version,
		ServerSide: stored.ApplyMethod == "ssa",
	}
	tagPath := []string{"image", "tag"}
	if revision.Chart == peerDriverChart {
		tagPath = []string{"csi", "plugin", "image", "tag"}
	}
	tag, _, _ := unstructured.NestedFieldNoCopy(stored.Values, tagPath...) // a table that is missing sets no tag
	revision.SetsTag = tag != nil && tag != ""

	if kindOfChart(revision.Chart) == "" && revision.Chart != cleatChart {
		return revision, nil
	}
	manifests := []string{stored.Manifest}
	for _, hook := range stored.Hooks {
		manifests = append(manifests, hook.Manifest)
	}
	if err := revision.addObjects(strings.Join(manifests, "\n---\n"), secret.Namespace); err != nil {
		return nil, fmt.Errorf("the manifest in the Secret %s/%s is not valid", secret.Namespace, secret.Name)
	}
	return revision, nil
}

func unpack(encoded []byte) (*storedRelease, error) {
	const maxSize = 256 << 20
	text, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(encoded)))
	if err != nil {
		return nil, err
	}
	var stored storedRelease
	if err := json.NewDecoder(io.LimitReader(text, maxSize)).Decode(&stored); err != nil {
		return nil, err
	}
	return &stored, nil
}

// addObjects reads the documents of a manifest. An object without a namespace gets the release's.
func (r *Revision) addObjects(manifest, namespace string) error {
	documents := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		var document json.RawMessage
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := r.addObject(document, namespace); err != nil {
			return err
		}
	}
}

func (r *Revision) addObject(document []byte, namespace string) error {
	var head metav1.PartialObjectMetadata
	if len(document) == 0 {
		return nil
	}
	if err := json.Unmarshal(document, &head); err != nil || head.Kind == "" {
		return err
	}
	if head.Namespace != "" {
		namespace = head.Namespace
	}
	object := &Object{APIVersion: head.APIVersion, Kind: head.Kind, Namespace: namespace, Name: head.Name}
	r.Objects = append(r.Objects, object)
	if !scheme.Scheme.Recognizes(head.GroupVersionKind()) {
		return nil
	}

	typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
	if err != nil {
		return err
	}
	switch typed := typed.(type) {
	case *corev1.Secret:
		object.Data = secretData(typed)
	case *storagev1.CSIDriver:
		object.Modes = typed.Spec.VolumeLifecycleModes
	default:
		for _, program := range installed.In(typed) {
			program.Meta.Namespace = namespace
			r.Programs = append(r.Programs, program)
		}
	}
	return nil
}

// secretData merges a manifest's stringData into its data, as the API server does.
func secretData(secret *corev1.Secret) map[string][]byte {
	data := secret.Data
	if data == nil {
		data = map[string][]byte{}
	}
	for key, text := range secret.StringData {
		data[key] = []byte(text)
	}
	return data
}

// mustBeKept reports whether an object is to outlive its release. Only what runs, authorises or watches the pods goes,
// so a kind that is unknown here stays.
func (o *Object) mustBeKept(release string) bool {
	machinery := []string{
		installed.Deployment, installed.StatefulSet, installed.DaemonSet, "PodDisruptionBudget", "Service",
		"ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding",
		"ServiceMonitor", "PodMonitor", "PrometheusRule",
	}
	cleatsConfigMaps := []string{release + "-csi-node", release + "-dashboard"}
	isCleatsConfigMap := o.Kind == "ConfigMap" && slices.Contains(cleatsConfigMaps, o.Name)
	return !slices.Contains(machinery, o.Kind) && !isCleatsConfigMap
}
