package deploy_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"cleat/deploy"
	"cleat/internal/lb/frontend"
)

// shape is what a schema and a Go type can both say of a value.
type shape struct {
	Type       string
	Properties map[string]shape
	Items      *shape
}

func shapeOf(t reflect.Type) shape {
	switch t.Kind() {
	case reflect.Pointer:
		return shapeOf(t.Elem())
	case reflect.Slice:
		return shape{Type: "array", Items: new(shapeOf(t.Elem()))}
	case reflect.Struct:
		object := shape{Type: "object", Properties: map[string]shape{}}
		for field := range t.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			object.Properties[name] = shapeOf(field.Type)
		}
		return object
	case reflect.Bool:
		return shape{Type: "boolean"}
	case reflect.Int:
		return shape{Type: "integer"}
	default:
		return shape{Type: t.Kind().String()}
	}
}

func TestTheParametersCRDMatchesTheGoType(t *testing.T) {
	text, err := deploy.Files.ReadFile(deploy.Cleat + "/files/loadbalancerparameters.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var definition struct {
		Spec struct {
			Group    string
			Names    struct{ Kind, Plural string }
			Versions []struct {
				Name   string
				Schema struct{ OpenAPIV3Schema shape }
			}
		}
	}
	if err := yaml.Unmarshal(text, &definition); err != nil {
		t.Fatal(err)
	}

	spec, version := definition.Spec, definition.Spec.Versions[0]
	names := []string{frontend.Group, frontend.ParametersVersion, frontend.ParametersKind, frontend.ParametersResource}
	if diff := cmp.Diff(names, []string{spec.Group, version.Name, spec.Names.Kind, spec.Names.Plural}); diff != "" {
		t.Errorf("names (-Go +CRD):\n%s", diff)
	}
	want := shapeOf(reflect.TypeFor[frontend.ParametersSpec]())
	if diff := cmp.Diff(want, version.Schema.OpenAPIV3Schema.Properties["spec"]); diff != "" {
		t.Errorf("spec (-Go +CRD):\n%s", diff)
	}
}
