package doctor

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/checkup"
	"cleat/internal/fault"
	"cleat/internal/installed"
)

// The sidecars that apply a VolumeAttributesClass: to a volume that exists, and to a new one.
const (
	resizerSidecar     = "csi-resizer"
	provisionerSidecar = "csi-provisioner"
)

const attributesGate = "VolumeAttributesClass"

// attributesReader is a run of a sidecar's releases. Each release reads VolumeAttributesClasses in only one version of
// storage.k8s.io, and has the feature gate on by default only if that is v1.
type attributesReader struct {
	api         string
	first, last string
}

// attributesReaders lists them newest first, as the sidecars' sources show at each release's tag.
func attributesReaders(sidecar string) []attributesReader {
	if sidecar == resizerSidecar {
		return []attributesReader{
			{api: "v1", first: "v2.0"},
			{api: "v1beta1", first: "v1.12", last: "v1.14"},
			{api: "v1alpha1", first: "v1.10", last: "v1.11"},
		}
	}
	return []attributesReader{
		{api: "v1", first: "v6.0"},
		{api: "v1beta1", first: "v5.1", last: "v5.3"},
		{api: "v1alpha1", first: "v4.0", last: "v5.0"},
	}
}

func (a attributesReader) needsGate() bool { return a.api != "v1" }

// String names the releases, and what they need.
func (a attributesReader) String() string {
	if !a.needsGate() {
		return a.first + " or later"
	}
	return fmt.Sprintf("%s to %s with --feature-gates=%s=true", a.first, a.last, attributesGate)
}

// sidecar is a container beside the volume driver.
type sidecar struct {
	name      string
	container corev1.Container
	driver    installed.Program
}

// findSidecar looks beside each driver that is not stopped. A failure to look is left to cluster.rbac.
func (c *cluster) findSidecar(name string) (sidecar, bool) {
	programs, _ := c.programs()
	for _, p := range programs {
		if p.Kind != installed.Driver || p.IsStopped() {
			continue
		}
		for _, container := range p.Pod.Containers {
			if installed.IsSidecar(container, name) {
				return sidecar{name: name, container: container, driver: p}, true
			}
		}
	}
	return sidecar{}, false
}

// release returns the version in the image's tag, or nil. Under another image name, a tag may count something else.
func (s sidecar) release() *version.Version {
	reference, _, _ := strings.Cut(path.Base(s.container.Image), "@")
	name, tag, _ := strings.Cut(reference, ":")
	release, err := version.ParseGeneric(tag)
	if err != nil || !strings.Contains(name, s.name) {
		return nil
	}
	return release
}

func (s sidecar) String() string {
	if release := s.release(); release != nil {
		return s.name + " v" + release.String()
	}
	return s.name + " of unknown version"
}

// gateIs reports whether the command line gives the feature gate this value. A flag whose text is not known here
// is taken to turn it on.
func (s sidecar) gateIs(wanted bool) bool {
	matches := false
	for _, flag := range installed.FlagsOf(s.container) {
		if flag.Name != "feature-gates" {
			continue
		}
		if flag.Unknown {
			matches = wanted
		}
		for pair := range strings.SplitSeq(flag.Value, ",") {
			gate, text, _ := strings.Cut(pair, "=")
			value, err := strconv.ParseBool(strings.TrimSpace(text))
			if strings.TrimSpace(gate) == attributesGate && err == nil {
				matches = value == wanted
			}
		}
	}
	return matches
}

// checkAttributes says why the sidecar cannot apply a VolumeAttributesClass, given the versions of the API that serve
// them, newest first. Of a sidecar of unknown version it knows only the feature gate.
func (s sidecar) checkAttributes(served []string) error {
	readers := attributesReaders(s.name)
	best := readers[slices.IndexFunc(readers, func(a attributesReader) bool { return a.api == served[0] })]
	turnOn := "give it --feature-gates=" + attributesGate + "=true"

	if release := s.release(); release != nil {
		i := slices.IndexFunc(readers, func(a attributesReader) bool {
			return release.AtLeast(version.MustParseGeneric(a.first))
		})
		switch {
		case i < 0:
			return fault.Errorf("%s is too old for VolumeAttributesClasses", s).WithFix("run %s %s", s.name, best)
		case !slices.Contains(served, readers[i].api):
			age := "old"
			if i < slices.Index(readers, best) {
				age = "new"
			}
			return fault.Errorf("%s is too %s for this cluster's VolumeAttributesClasses: it reads storage.k8s.io/%s, "+
				"and they are served as %s", s, age, readers[i].api, strings.Join(served, " and ")).
				WithFix("run %s %s", s.name, best)
		case readers[i].needsGate() && !s.gateIs(true):
			return fault.Errorf("%s ignores VolumeAttributesClasses without its feature gate", s).WithFix("%s", turnOn)
		}
	}
	if s.gateIs(false) {
		return fault.Errorf("%s has the feature gate %s turned off", s, attributesGate).WithFix("%s", turnOn)
	}
	return nil
}

// checkSidecars finds the sidecars that leave a claim's volumeAttributesClassName without effect. That is a fault only
// once the driver has such a class.
func (c *cluster) checkSidecars(_ context.Context, r *checkup.Result) {
	if _, err := c.programs(); err != nil {
		readFailed(r, err)
		return
	}
	provisioner, found := c.findSidecar(provisionerSidecar)
	if !found {
		r.Skip("the volume driver's controller does not run here")
		return
	}
	api, err := c.attributesClasses()
	if err != nil {
		readFailed(r, err)
		return
	}
	if len(api.versions) == 0 {
		r.Skip("this cluster does not serve VolumeAttributesClasses")
		return
	}

	faults := c.attributesFaults(provisioner, api.versions)
	resizer, _ := c.findSidecar(resizerSidecar)
	switch {
	case len(faults) == 0:
		r.Passf("nothing keeps %s and %s from applying a VolumeAttributesClass", resizer, provisioner)
	case slices.ContainsFunc(api.classes, c.serves):
		for _, err := range faults {
			r.Fail(checkup.FromError(err).About(provisioner.driver.Object()))
		}
	default:
		r.Passf("the driver has no VolumeAttributesClass; one would not work, since %s", fault.Problem(faults[0]))
		for _, err := range faults {
			r.Detailf("%v", err)
		}
	}
}

// attributesFaults returns all that keeps the two sidecars from applying a VolumeAttributesClass.
func (c *cluster) attributesFaults(provisioner sidecar, served []string) []error {
	var resizerFault error
	if resizer, found := c.findSidecar(resizerSidecar); found {
		resizerFault = resizer.checkAttributes(served)
	} else {
		resizerFault = fault.Errorf("no %s runs beside the driver, so no volume changes its type or grows", resizerSidecar).
			WithFix("add that sidecar to the driver's pod")
	}

	faults := []error{resizerFault, provisioner.checkAttributes(served), c.checkAttributesRights(provisioner.driver)}
	return slices.DeleteFunc(faults, func(err error) bool { return err == nil })
}

// checkAttributesRights fails if the driver's pod may not read the classes, as with a role that is older than they are.
func (c *cluster) checkAttributesRights(driver installed.Program) error {
	rights, err := c.policy()
	isKnown := err == nil && driver.Flag("kubeconfig") == "" // cluster.rbac reports a failure to read
	if !isKnown {
		return nil
	}

	n := program{driver}.ownNeed("", rule("storage.k8s.io", "volumeattributesclasses", "get", "list", "watch"))
	lacking := rights.missing(n)
	if len(lacking) == 0 {
		return nil
	}
	account := n.accountNamespace + "/" + n.account
	return fault.Errorf("the service account %s may not %s", account, strings.Join(lacking, ", ")).
		WithFix("add these rights to a ClusterRole that is bound to the account")
}
