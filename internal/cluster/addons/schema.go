package addons

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"cleat/deploy"
	"cleat/internal/fault"
)

const schemaScheme = "embedded:///"

// embeddedSchemas loads a chart's schema, and those that it refers to, from the program itself.
type embeddedSchemas struct{}

func (embeddedSchemas) Load(url string) (any, error) {
	text, err := deploy.Files.ReadFile(strings.TrimPrefix(url, schemaScheme))
	if err != nil {
		return nil, err
	}
	return jsonschema.UnmarshalJSON(bytes.NewReader(text))
}

// checkSchema returns an error for each value that the chart's schema refuses.
func (a addon) checkSchema(values map[string]any) error {
	if a.given == "" {
		return nil
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(embeddedSchemas{})
	schema, err := compiler.Compile(schemaScheme + a.folder + "/values.schema.json")
	if err != nil {
		return fmt.Errorf("load the schema of the chart %s: %w", a.folder, err)
	}

	err = schema.Validate(values)
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	problems := a.schemaProblems(invalid)
	slices.SortFunc(problems, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(problems...)
}

func (a addon) schemaProblems(invalid *jsonschema.ValidationError) (problems []error) {
	for _, cause := range invalid.Causes {
		problems = append(problems, a.schemaProblems(cause)...)
	}
	if len(problems) > 0 {
		return problems
	}

	setting := strings.Join(append([]string{a.setting()}, invalid.InstanceLocation...), ".")
	return []error{fault.Errorf("%s %s", setting, complaint(invalid.ErrorKind)).WithSetting(setting).
		WithFix("docs/reference/addons.md lists the values")}
}

// complaint says what is wrong with a value without quoting it, since it may be secret.
func complaint(problem jsonschema.ErrorKind) string {
	switch problem := problem.(type) {
	case *kind.AdditionalProperties:
		return "has no field " + strings.Join(slices.Sorted(slices.Values(problem.Properties)), " or ")
	case *kind.Required:
		return "needs " + strings.Join(problem.Missing, " and ")
	case *kind.Type:
		return fmt.Sprintf("must be of the type %s, not %s", strings.Join(problem.Want, " or "), problem.Got)
	case *kind.Pattern:
		return "must match " + problem.Want
	case *kind.Enum, *kind.Const, *kind.Minimum, *kind.Maximum, *kind.MinLength, *kind.MaxLength:
		return "is wrong: " + problem.LocalizedString(message.NewPrinter(language.English))
	}
	return fmt.Sprintf("breaks the schema's rule %q", strings.Join(problem.KeywordPath(), "."))
}
