package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/checkup"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// inTreeDriver is the provisioner of old StorageClasses, which Kubernetes hands to the CSI driver.
const inTreeDriver = "kubernetes.io/cinder"

// replaceClass ends the fix for a StorageClass.
const replaceClass = "; parameters cannot be changed, so delete the class and create it again"

func (c *cluster) classes(ctx context.Context) ([]storagev1.StorageClass, error) {
	list, err := c.kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(class storagev1.StorageClass) bool {
		return class.Provisioner != c.Driver && class.Provisioner != inTreeDriver
	}), nil
}

func (c *cluster) checkClasses(ctx context.Context, r *checkup.Result) {
	classes, err := c.classes(ctx)
	if err != nil {
		readFailed(r, err)
		return
	}

	r.Passf("%s of this driver, with known types and zones", checkup.Count(len(classes), "StorageClass"))
	for _, class := range classes {
		notes, err := volume.ReviewClass(class.Parameters)
		reportParameters(r, "StorageClass "+class.Name, notes, err)
	}
	c.reviewSnapshotClasses(ctx, r)

	zones := sync.OnceValues(func() ([]string, error) { return c.cloud.Client.ZoneNames(ctx, openstack.Cinder) })
	for _, class := range classes {
		if err := c.checkClass(ctx, r, class, zones); err != nil {
			r.ReadFailed(err)
			return
		}
	}
}

// checkClass reports a volume type or a zone that Cinder lacks. It fails only if Cinder cannot be read.
func (c *cluster) checkClass(
	ctx context.Context, r *checkup.Result, class storagev1.StorageClass, zones func() ([]string, error),
) error {
	object := "StorageClass " + class.Name
	err := c.volumes().CheckType(ctx, class.Parameters["type"])
	if errors.Is(volume.KindOf(err), volume.ErrInvalid) {
		r.Fail(refusedClass(object, err))
	} else if err != nil {
		return err
	}

	zone := class.Parameters["availability"]
	if zone == "" {
		return nil
	}
	offered, err := zones()
	if err != nil {
		return err
	}
	if len(offered) > 0 && !slices.Contains(offered, zone) {
		r.Fail(checkup.Finding{
			Object:  object,
			Problem: fmt.Sprintf("Cinder has no zone %q", zone),
			Fix:     "set the parameter availability to one of the choices, or leave it out" + replaceClass,
			Choices: offered,
		})
	}
	return nil
}

func refusedClass(object string, err error) checkup.Finding {
	f := checkup.FromError(err).About(object)
	f.Fix += replaceClass
	return f
}

// reportParameters reports what the driver would refuse in a class, and a note on each parameter that it would ignore.
func reportParameters(r *checkup.Result, object string, notes []string, refusal error) {
	if refusal != nil {
		r.Fail(refusedClass(object, refusal))
	}
	for _, note := range notes {
		r.Warn(checkup.Finding{Object: object, Problem: note, Fix: "correct it or leave it out" + replaceClass})
	}
}

// reviewSnapshotClasses passes over a cluster that lacks their CRD, or does not show them to this user.
func (c *cluster) reviewSnapshotClasses(ctx context.Context, r *checkup.Result) {
	const path = "/apis/snapshot.storage.k8s.io/v1/volumesnapshotclasses"
	body, err := c.kube.StorageV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return
	}

	var list struct {
		Items []struct {
			Metadata   metav1.ObjectMeta `json:"metadata"`
			Driver     string            `json:"driver"`
			Parameters map[string]string `json:"parameters"`
		} `json:"items"`
	}
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		readFailed(r, err)
		return
	}

	for _, class := range list.Items {
		if class.Driver == c.Driver {
			notes, err := volume.ReviewSnapshotClass(class.Parameters)
			reportParameters(r, "VolumeSnapshotClass "+class.Metadata.Name, notes, err)
		}
	}
}

// checkZones asks where the driver would put a volume for each zone that has Nodes.
func (c *cluster) checkZones(ctx context.Context, r *checkup.Result) {
	zones := c.nodeZones()
	if len(zones) == 0 {
		r.Skip("the zone of no Node is known")
		return
	}

	r.Passf("Cinder has the Nodes' zones: %s", strings.Join(zones, ", "))
	setting := checkup.SettingOf(c.cloud.Config, "[BlockStorage] ignore-volume-az")
	var differing []string
	for _, zone := range zones {
		chosen, err := c.volumes().ZoneFor(ctx, zone)
		switch {
		case errors.Is(volume.KindOf(err), volume.ErrExhausted):
			f := checkup.FromError(err)
			f.Setting = setting
			severity := c.severityForVolumes(ctx)
			r.Add(severity, f)
		case err != nil:
			r.ReadFailed(err)
			return
		case volume.ZoneLabel(chosen) != zone:
			differing = append(differing, zone)
		}
	}

	switch {
	case len(differing) == 0:
	case c.cloud.Config.BlockStorage.IgnoreVolumeAZ:
		r.Passf("Cinder lacks the zones %q, and ignore-volume-az allows for that", differing)
	default:
		offered, _ := c.cloud.Client.ZoneNames(ctx, openstack.Cinder) // read a moment ago
		r.Warn(checkup.Finding{
			Problem: fmt.Sprintf("Nodes are in the zones %q, but Cinder has %q, "+
				"so volumes work only if the cloud attaches across zones", differing, offered),
			Setting: setting,
			Fix: "nothing for cleat, if it does; with cloud-provider-openstack, set [BlockStorage] ignore-volume-az = true, " +
				"and the parameter availability in each StorageClass",
		})
	}
}

// nodeZones returns the sorted zones of the Nodes' servers, as their labels spell them.
func (c *cluster) nodeZones() []string {
	var zones []string
	for _, server := range c.servers {
		if zone := volume.ZoneLabel(server.Zone); zone != "" {
			zones = append(zones, zone)
		}
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// severityForVolumes is Failed if a StorageClass offers volumes to the Nodes of every zone.
func (c *cluster) severityForVolumes(ctx context.Context) checkup.Status {
	classes, _ := c.classes(ctx) // cluster.storage-classes reports a failure
	servesAllZones := func(class storagev1.StorageClass) bool { return len(class.AllowedTopologies) == 0 }
	if slices.ContainsFunc(classes, servesAllZones) {
		return checkup.Failed
	}
	return checkup.Warning
}
