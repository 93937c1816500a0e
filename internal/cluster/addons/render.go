package addons

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"cleat/deploy"
	"cleat/internal/fault"
)

func (o Options) check() error {
	if o.Image == "" || o.ClusterName == "" || o.ClusterID == "" {
		return errors.New("the add-ons need cleat's image, and the cluster's name and ID")
	}
	if pods, err := netip.ParsePrefix(o.PodCIDR); err != nil || !pods.Addr().Is4() {
		return fault.Errorf("the pod network's range is %q", o.PodCIDR).WithFix("use an IPv4 range such as 10.244.0.0/16")
	}
	return nil
}

// render returns the manifests' objects, fitted to the cluster, with each workload after what it uses.
func render(o Options) ([]runtime.Object, error) {
	if err := o.check(); err != nil {
		return nil, err
	}

	files := []string{deploy.Flannel, deploy.Controller}
	if o.Volumes {
		files = append(files, deploy.CSI, deploy.StorageClass)
	}
	var objects []runtime.Object
	for _, file := range files {
		found, err := decode(file)
		if err != nil {
			return nil, fmt.Errorf("read the manifest %s: %w", file, err)
		}
		objects = append(objects, found...)
	}

	for _, object := range objects {
		o.fit(object)
	}
	return objects, nil
}

func decode(file string) ([]runtime.Object, error) {
	text, err := deploy.Files.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var objects []runtime.Object
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if data, err := yaml.ToJSON(document); err == nil && string(data) == "null" {
			continue // only comments
		}
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(document, nil, nil)
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// fit changes an object of the manifests to suit the cluster.
func (o Options) fit(object runtime.Object) {
	switch object := object.(type) {
	case *appsv1.Deployment:
		// The controller's replicas cannot share a Node, and the driver's would gain nothing by it.
		if o.ControlPlaneCount < 2 {
			object.Spec.Replicas = new(int32(1))
		}
		if object.Name == csiControllerName {
			value := strconv.FormatBool(o.IgnoreVolumeZone)
			metav1.SetMetaDataAnnotation(&object.Spec.Template.ObjectMeta, ignoreZoneAnnotation, value)
		}
		o.fitPod(&object.Spec.Template.Spec)
	case *appsv1.DaemonSet:
		o.fitPod(&object.Spec.Template.Spec)
	case *corev1.ConfigMap:
		for key, text := range object.Data {
			object.Data[key] = strings.ReplaceAll(text, deploy.PodCIDRPlaceholder, o.PodCIDR)
		}
	case *storagev1.StorageClass:
		if o.VolumeType != "" {
			object.Parameters = map[string]string{"type": o.VolumeType}
		}
	}
}

func (o Options) fitPod(pod *corev1.PodSpec) {
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			containers[i].Image = o.image(containers[i].Image)
			containers[i].Args = o.args(containers[i].Args)
		}
	}
}

func (o Options) image(name string) string {
	if name == deploy.ImagePlaceholder {
		return o.Image
	}
	if o.Registry == "" {
		return name
	}
	_, path, _ := strings.Cut(name, "/")
	return strings.TrimSuffix(o.Registry, "/") + "/" + path
}

func (o Options) args(given []string) []string {
	var args []string
	for _, arg := range given {
		switch flag, _, _ := strings.Cut(arg, "="); flag {
		case "--cluster-name":
			args = append(args,
				flag+"="+literal(o.ClusterName),
				"--cluster-id="+literal(o.ClusterID),
				"--configure-cloud-routes=false", // Flannel carries the pods' traffic, so the router needs no routes
				"--cluster-cidr="+o.PodCIDR,      // tells the security group rules for pods from those for clients
			)
		case "--cluster":
			args = append(args, flag+"="+literal(o.ClusterID))
		default:
			args = append(args, arg)
		}
	}
	return args
}

// literal keeps the kubelet from expanding $(NAME) in an argument or a variable.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }
