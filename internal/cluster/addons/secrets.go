package addons

import (
	"slices"
	"strings"

	"cleat/internal/fault"
)

// shortestSecret keeps words such as "true" from being hidden wherever a message has them.
const shortestSecret = 6

// hideSecrets rewords an error of a template or of the API server, either of which may quote the values.
func (o Options) hideSecrets(err error) error {
	var secrets []string
	for _, a := range o.addons() {
		secrets = append(secrets, secretsIn(a.givenValues(), false)...)
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // one may be the start of another

	var pairs []string
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			pairs = append(pairs, secret, "[hidden]")
		}
	}
	return fault.Reworded{Err: err, Reword: strings.NewReplacer(pairs...).Replace}
}

// secretsIn returns the texts that lie where people put secrets: in data, variables, arguments and configuration.
func secretsIn(value any, isSecret bool) (secrets []string) {
	switch value := value.(type) {
	case string:
		if isSecret {
			_, ofFlag, _ := strings.Cut(value, "=")
			return []string{value, ofFlag}
		}
	case []any:
		for _, item := range value {
			secrets = append(secrets, secretsIn(item, isSecret)...)
		}
	case map[string]any:
		secretKeys := []string{"data", "stringData", "value", "args", "extraArgs", "command", "config"}
		for key, item := range value {
			secrets = append(secrets, secretsIn(item, isSecret || slices.Contains(secretKeys, key))...)
		}
	}
	return secrets
}
