package addons

import (
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/deploy"
	"cleat/internal/fault"
)

// Names in cleat's own chart.
const (
	controllerName    = "cleat-controller"
	csiControllerName = "cleat-csi-controller"
	csiNodeName       = "cleat-csi-node"
	driverName        = "cinder.csi.openstack.org"
	className         = "cinder"
)

func (o Options) cleatAddon() addon {
	// The controller's replicas cannot share a Node, and the driver's would gain nothing by it.
	replicas := int64(min(2, max(1, o.ControlPlaneCount)))
	defaults := map[string]any{
		"image":                         o.Image,
		"clusterName":                   o.ClusterName,
		"controller.replicas":           replicas,
		"controller.clusterCIDR":        o.PodCIDR, // tells the security group rules for pods from those for clients
		"controller.manageCertificates": true,
		"csi.enabled":                   o.Volumes,
		"csi.controller.replicas":       replicas,
	}
	if o.Registry != "" {
		defaults["csi.sidecars.registry"] = strings.TrimSuffix(o.Registry, "/")
	}
	if o.hasSnapshots() {
		defaults["csi.snapshots.enabled"] = true
		defaults["csi.snapshots.classes.cinder.default"] = true
	}

	return addon{
		name: addonCleat, folder: deploy.Cleat, given: o.Addons.Cleat.Values, isOn: true,
		defaults: defaults,
		fixed:    o.fixedCleatValues(),
		fixedFlags: map[string][]string{
			"controller.extraArgs": {
				"cloud-config", "cluster-name", "cluster-id", "cluster-cidr", "configure-cloud-routes", "manage-certificates",
			},
			"csi.controller.extraArgs": {"cloud-config", "cluster"},
		},
	}
}

func (o Options) fixedCleatValues() []fixedValue {
	const ownSecret = "remove it; cleat writes the Secret " + SecretName + " itself"
	fixed := []fixedValue{
		{"image", "remove it, and set cleatImage"},
		{"clusterName", "remove it; cleat finds the cluster's load balancers and volumes by its name"},
		{"cloud.secretName", ownSecret},
		{"cloud.key", ownSecret},
		{"cloud.mountPath", ownSecret},
		{"cloud.config", ownSecret},
		{"cloud.ca", ownSecret},
		{"controller.enabled", "remove it; no server can become a Node without the cloud controller"},
		{"controller.manageCertificates", "remove it; the kubelets get their certificates through the cloud controller"},
		{"controller.clusterCIDR", "remove it; it follows network.podCIDR"},
		{"csi.storageClasses.cinder.parameters.type", "remove it, and set storage.volumeType"},
	}
	if !o.Volumes {
		fixed = append(fixed, fixedValue{"csi.enabled", "remove it; this cloud has no Cinder"})
	}
	return fixed
}

// fitCleat gives the objects of cleat's chart what no value can. values are those that it was rendered with, and given
// are the operator's alone.
func (o Options) fitCleat(objects []object, values, given map[string]any) error {
	for i := range objects {
		if objects[i].isExtra {
			continue
		}
		switch typed := objects[i].Object.(type) {
		case *appsv1.Deployment:
			o.fitDeployment(typed)
		case *storagev1.StorageClass:
			objects[i].mayBeDefault = mayBeDefault(values, typed.Name)
			objects[i].followsValues = valueAt(given, "csi.storageClasses") != nil
			if typed.Name == className && o.VolumeType != "" {
				typed.Parameters = withVolumeType(typed, o.VolumeType).Parameters
			}
		}
	}

	if err := o.checkReplicas(objects, values); err != nil {
		return err
	}
	return o.checkBackupHasDriver(values)
}

func (o Options) fitDeployment(deployment *appsv1.Deployment) {
	container := &deployment.Spec.Template.Spec.Containers[0]
	switch deployment.Name {
	case controllerName:
		// The pod network carries the pods' traffic, so the router needs no routes.
		container.Args = append(container.Args, "--cluster-id="+literal(o.ClusterID), "--configure-cloud-routes=false")
	case csiControllerName:
		// The chart gives the driver the cluster's name, which another cluster may have had before.
		at := slices.Index(container.Args, "--cluster="+literal(o.ClusterName))
		container.Args[at] = "--cluster=" + literal(o.ClusterID)

		value := strconv.FormatBool(o.IgnoreVolumeZone)
		metav1.SetMetaDataAnnotation(&deployment.Spec.Template.ObjectMeta, ignoreZoneAnnotation, value)
	}
}

// mayBeDefault reports whether a class has "default: auto", and the values choose no other. The chart would decide that
// by a look at the cluster, which it does not get here.
func mayBeDefault(values map[string]any, name string) bool {
	classes, _ := valueAt(values, "csi.storageClasses").(map[string]any)
	isAuto := false
	for other, class := range classes {
		fields, _ := class.(map[string]any)
		if fields["default"] == true {
			return false
		}
		isAuto = isAuto || (other == name && fields["default"] == "auto")
	}
	return isAuto
}

// checkReplicas refuses a number of controllers with which the cluster would never be valid.
func (o Options) checkReplicas(objects []object, values map[string]any) error {
	const setting = "addons.cleat.values.controller.replicas"
	at := slices.IndexFunc(objects, func(o object) bool { return o.entry().String() == "Deployment/"+controllerName })
	replicas := int(*objects[at].Object.(*appsv1.Deployment).Spec.Replicas)

	servers := max(1, o.ControlPlaneCount)
	isTooMany := replicas > servers && valueAt(values, "controller.controlPlaneOnly") == true
	if replicas == 0 || isTooMany {
		return fault.Errorf("%s is %d", setting, replicas).WithSetting(setting).
			WithFix("use at least 1, and no more than the control plane has servers (%d)", servers)
	}
	return nil
}

func (o Options) checkBackupHasDriver(values map[string]any) error {
	if o.Backup == nil || o.Backup.VolumeID == "" {
		return nil
	}
	needed := []string{"csi.enabled", "csi.controller.enabled", "csi.node.enabled"}
	if o.Backup.VolumeZone != "" {
		needed = append(needed, "csi.topology") // without it no Node has the label of the volume's zone
	}
	for _, path := range needed {
		if valueAt(values, path) != true {
			setting := "addons.cleat.values." + path
			return fault.Errorf("%s is off, but the backups are on a volume, which the driver must mount", setting).
				WithSetting(setting).WithFix("turn it on, or choose another backup.store")
		}
	}
	return nil
}

// literal keeps the kubelet from expanding $(NAME) in an argument or a variable.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }
