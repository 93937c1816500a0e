package addons

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cleat/internal/fault"
)

// valueAt returns what lies at a dotted path, or nil.
func valueAt(values map[string]any, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(values, strings.Split(path, ".")...)
	return value
}

func (a addon) givenValues() (values map[string]any) {
	_ = json.Unmarshal(a.given.JSON(), &values) // a Document is always an object
	return values
}

// values lays the cluster's defaults over the chart's, and the operator's values over both, and checks the result.
func (a addon) values(ofChart map[string]any, registry string) (map[string]any, error) {
	defaults := runtime.DeepCopyJSON(ofChart)
	for _, key := range []string{"image", "pluginImage"} {
		if image, ok := defaults[key].(string); ok && registry != "" {
			_, repository, _ := strings.Cut(image, "/")
			defaults[key] = strings.TrimSuffix(registry, "/") + "/" + repository
		}
	}
	for path, value := range a.defaults {
		if err := unstructured.SetNestedField(defaults, value, strings.Split(path, ".")...); err != nil {
			return nil, fmt.Errorf("set %s in the chart %s: %w", path, a.folder, err)
		}
	}

	values := merge(defaults, a.givenValues())
	if err := a.checkSchema(values); err != nil {
		return nil, err
	}
	return values, errors.Join(a.checkFixedValues(defaults, values), a.checkFixedFlags(values))
}

// merge follows Helm: blocks are merged, anything else is replaced, and null removes a default. Helm's own function
// would log the values that do not fit, which may be secret.
func merge(defaults, given map[string]any) map[string]any {
	merged := map[string]any{}
	maps.Copy(merged, defaults)
	for key, value := range given {
		block, isBlock := value.(map[string]any)
		defaultBlock, _ := defaults[key].(map[string]any)
		_, hasDefault := defaults[key]
		switch {
		case value == nil && hasDefault:
			delete(merged, key)
		case isBlock:
			merged[key] = merge(defaultBlock, block)
		default:
			merged[key] = value
		}
	}
	return merged
}

func (a addon) checkFixedValues(defaults, values map[string]any) error {
	var problems []error
	for _, fixed := range append(a.fixed, fixedValue{"cluster", "remove it; it follows the rest of the spec"}) {
		if !reflect.DeepEqual(valueAt(defaults, fixed.path), valueAt(values, fixed.path)) {
			setting := a.setting() + "." + fixed.path
			problems = append(problems, fault.Errorf("%s cannot be changed", setting).WithSetting(setting).
				WithFix("%s", fixed.fix))
		}
	}
	return errors.Join(problems...)
}

func (a addon) checkFixedFlags(values map[string]any) error {
	var problems []error
	for _, path := range slices.Sorted(maps.Keys(a.fixedFlags)) {
		args, _ := valueAt(values, path).([]any)
		for _, arg := range args {
			flag, _, _ := strings.Cut(fmt.Sprint(arg), "=")
			name := strings.ReplaceAll(strings.TrimLeft(flag, "-"), "_", "-") // Kubernetes' programs take both spellings
			if strings.HasPrefix(flag, "-") && slices.Contains(a.fixedFlags[path], name) {
				setting := a.setting() + "." + path
				problems = append(problems, fault.Errorf("%s has --%s, which cleat sets", setting, name).
					WithSetting(setting).WithFix("remove it"))
			}
		}
	}
	return errors.Join(problems...)
}
