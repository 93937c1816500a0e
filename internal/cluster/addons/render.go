package addons

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/engine"

	"cleat/deploy"
	"cleat/internal/cluster/kube"
	"cleat/internal/fault"
)

// Cache holds the objects that were rendered for some options. Its zero value is ready for use.
type Cache struct{ rendered sync.Map }

// render returns the objects of all add-ons that are on, in the order in which to apply them.
func render(o Options) ([]object, error) {
	key, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	cache := cmp.Or(o.Cache, &Cache{})
	cached, found := cache.rendered.Load(string(key))
	if !found {
		cached, err = renderAll(o)
		if err != nil {
			return nil, permanent(err)
		}
		cache.rendered.Store(string(key), cached)
	}

	objects := slices.Clone(cached.([]object))
	for i := range objects {
		objects[i].Object = objects[i].DeepCopyObject()
	}
	return objects, nil
}

// permanent marks each of the errors that are joined in err, so that they can still be told apart.
func permanent(err error) error {
	var marked []error
	for _, part := range fault.Split(err) {
		marked = append(marked, kube.Permanent(part))
	}
	return errors.Join(marked...)
}

func renderAll(o Options) ([]object, error) {
	if err := o.check(); err != nil {
		return nil, err
	}

	var objects []object
	var problems []error
	for _, a := range o.addons() {
		// The values of an add-on that is off are checked too, so that a mistake does not lie in wait.
		if !a.isOn && a.given == "" {
			continue
		}
		found, err := a.render(o)
		problems = append(problems, err)
		if a.isOn {
			objects = append(objects, found...)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}

	slices.SortStableFunc(objects, func(a, b object) int { return a.rank() - b.rank() })
	return objects, checkNamesAreFree(objects)
}

func (o Options) check() error {
	if o.Image == "" || o.ClusterName == "" || o.ClusterID == "" {
		return errors.New("the add-ons need cleat's image, and the cluster's name and ID")
	}
	if pods, err := netip.ParsePrefix(o.PodCIDR); err != nil || !pods.Addr().Is4() {
		return fault.Errorf("the pod network's range is %q", o.PodCIDR).WithFix("use an IPv4 range such as 10.244.0.0/16")
	}
	if !o.Addons.Cleat.IsEnabled(true) {
		return fault.Errorf("addons.cleat.enabled is false, but no server can become a Node without the cloud controller").
			WithSetting("addons.cleat.enabled").
			WithFix(`remove it; to do without the volume driver, use "values: {csi: {enabled: false}}"`)
	}
	return nil
}

// checkNamesAreFree refuses an extra object that would take turns with another in overwriting one of the same name.
func checkNamesAreFree(objects []object) error {
	taken := []entry{
		{APIVersion: "v1", Kind: "Secret", Name: SecretName},
		{APIVersion: "v1", Kind: "Secret", Name: proxySecretName},
		{APIVersion: "v1", Kind: "ConfigMap", Name: inventoryName},
		{APIVersion: "v1", Kind: "ConfigMap", Name: BackupName},
	}
	for _, object := range objects {
		e := object.entry()
		if slices.ContainsFunc(taken, e.isSameObject) {
			return fault.Errorf("addons.cleat.values makes %s, but another object of the add-ons has that name", e).
				WithSetting("addons.cleat.values").WithFix("rename it")
		}
		taken = append(taken, e)
	}
	return nil
}

// render returns the objects of one add-on.
func (a addon) render(o Options) ([]object, error) {
	chart, err := loadChart(a.folder)
	if err != nil {
		return nil, fmt.Errorf("load the chart %s: %w", a.folder, err)
	}
	values, err := a.values(chart.Values, o.Registry)
	if err != nil {
		return nil, err
	}

	objects, err := a.runTemplates(chart, values)
	if err != nil {
		return nil, fault.Errorf("%s: %w", a.setting(), o.hideSecrets(err)).WithSetting(a.setting())
	}
	if a.name == addonCleat {
		return objects, o.fitCleat(objects, values, a.givenValues())
	}
	return objects, nil
}

func (a addon) runTemplates(chart *chartv2.Chart, values map[string]any) ([]object, error) {
	release := map[string]any{"Name": "cleat", "Namespace": Namespace}
	top := common.Values{"Values": values, "Release": release, "Capabilities": common.DefaultCapabilities}
	files, err := engine.Render(chart, top)
	if err != nil {
		return nil, fault.Reworded{Err: err, Reword: withoutTemplatePosition}
	}

	var objects []object
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path.Ext(name) != ".yaml" {
			continue
		}
		found, err := decode(files[name])
		if err != nil {
			return nil, err
		}
		for _, decoded := range found {
			rendered := object{Object: decoded, addon: a.name, isExtra: path.Base(name) == "extra-objects.yaml"}
			if err := rendered.validate(); err != nil {
				return nil, err
			}
			objects = append(objects, rendered)
		}
	}
	return objects, nil
}

// withoutTemplatePosition leaves of a chart's own refusal the words that are meant for the user.
func withoutTemplatePosition(message string) string {
	if _, words, found := strings.Cut(message, "): "); found && strings.HasPrefix(message, "execution error at (") {
		return words
	}
	return message
}

func loadChart(folder string) (*chartv2.Chart, error) {
	shared, err := deploy.Files.ReadFile(deploy.SharedTemplates)
	if err != nil {
		return nil, err
	}
	files := []*archive.BufferedFile{{Name: "templates/" + path.Base(deploy.SharedTemplates), Data: shared}}

	err = fs.WalkDir(deploy.Files, folder, func(name string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		data, err := deploy.Files.ReadFile(name)
		files = append(files, &archive.BufferedFile{Name: strings.TrimPrefix(name, folder+"/"), Data: data})
		return err
	})
	if err != nil {
		return nil, err
	}
	return loader.LoadFiles(files)
}
