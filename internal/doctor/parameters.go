package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/openstack"
	"cleat/internal/volume"
)

// replaceClass ends the fix for a class.
const replaceClass = "; parameters cannot be changed, so delete the class and create it again"

// checkClasses reads the parameters of each class with the driver's own code, and looks up their types and zones.
func (c *cluster) checkClasses(ctx context.Context, r *checkup.Result) {
	storage, err := c.storageClasses()
	if err != nil {
		readFailed(r, err)
		return
	}
	snapshot, err := c.snapshotClasses()
	readFailed(r, err)
	attributes, err := c.attributesClasses()
	readFailed(r, err)

	var ours []volumeClass
	for _, class := range slices.Concat(storage, snapshot, attributes.classes) {
		if c.serves(class) {
			ours = append(ours, class)
			reviewParameters(r, class)
		} else if config.Nearest(class.driver(), []string{c.Driver}) != "" {
			r.Warn(checkup.Finding{
				Object:  class.object(),
				Problem: fmt.Sprintf("it names the driver %q, so the Cinder driver does not serve it", class.driver()),
				Fix:     "if " + c.Driver + " was meant, delete the class and create it again with that name",
			})
		}
	}
	r.Passf("%s of this driver, with known parameters, types and zones", checkup.Count(len(ours), "class"))

	zones := sync.OnceValues(func() ([]string, error) { return c.cloud.Client.ZoneNames(ctx, openstack.Cinder) })
	for _, class := range ours {
		if err := c.checkTypeAndZone(ctx, r, class, zones); err != nil {
			r.ReadFailed(err)
			return
		}
	}
}

// reviewParameters reports what the driver or a sidecar would refuse in a class, and each parameter without effect.
func reviewParameters(r *checkup.Result, class volumeClass) {
	var notes []string
	var refusal error
	switch class.Kind {
	case kindStorageClass:
		notes, refusal = volume.ReviewClass(class.Parameters)
		reviewSidecarParameters(r, class, "csi-provisioner", volume.ProvisionerParameters())
	case kindSnapshotClass:
		_, notes, refusal = volume.ReadSnapshotClass(class.Parameters)
		reviewSidecarParameters(r, class, "csi-snapshotter", volume.SnapshotterParameters())
	case kindAttributesClass:
		_, refusal = volume.ReadAttributesClass(class.Parameters)
	}

	if refusal != nil {
		r.Fail(refusedClass(class, refusal))
	}
	for _, note := range notes {
		r.Warn(checkup.Finding{Object: class.object(), Problem: note, Fix: "correct it or leave it out" + replaceClass})
	}
}

// reviewSidecarParameters finds the keys that make a sidecar refuse the class before the driver sees it. One that
// resembles no known key is only a warning, since a later version of the sidecar may know it.
func reviewSidecarParameters(r *checkup.Result, class volumeClass, sidecar string, known []string) {
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		if !volume.IsSidecarParameter(key) || slices.Contains(known, key) {
			continue
		}

		f := checkup.Finding{
			Object:  class.object(),
			Problem: fmt.Sprintf("the parameter %q is unknown, and %s refuses unknown keys of that prefix", key, sidecar),
		}
		if nearest := config.Nearest(key, known); nearest != "" {
			f.Fix = "write " + nearest + " in its place" + replaceClass
			r.Fail(f)
			continue
		}
		f.Fix = "leave it out, unless your version of " + sidecar + " knows it" + replaceClass
		r.Warn(f)
	}
}

// checkTypeAndZone reports a volume type or a zone that Cinder lacks. It fails only if Cinder cannot be read.
func (c *cluster) checkTypeAndZone(
	ctx context.Context, r *checkup.Result, class volumeClass, zones func() ([]string, error),
) error {
	if class.Kind == kindSnapshotClass { // its type is no volume type, and its zone is one of the backup service
		return nil
	}

	err := c.volumes().CheckType(ctx, class.Parameters["type"])
	if errors.Is(volume.KindOf(err), volume.ErrInvalid) {
		r.Fail(refusedClass(class, err))
	} else if err != nil {
		return err
	}

	zone := class.Parameters["availability"]
	if zone == "" || class.Kind != kindStorageClass {
		return nil
	}
	offered, err := zones()
	if err != nil {
		return err
	}
	if len(offered) > 0 && !slices.Contains(offered, zone) {
		r.Fail(checkup.Finding{
			Object:  class.object(),
			Problem: fmt.Sprintf("Cinder has no zone %q", zone),
			Fix:     "set the parameter availability to one of the choices, or leave it out" + replaceClass,
			Choices: offered,
		})
	}
	return nil
}

func refusedClass(class volumeClass, err error) checkup.Finding {
	f := checkup.FromError(err).About(class.object())
	f.Fix += replaceClass
	return f
}
