package config

import (
	"net/url"
	"regexp"
	"strings"
)

const overrideSuffix = "-endpoint-override"

// The placeholders that an endpoint override may hold, as keystoneauth spells them. Only a login gives their values.
const (
	ProjectPlaceholder = "%(project_id)s"
	UserPlaceholder    = "%(user_id)s"
)

// EndpointOverrides are the URLs that take the place of the catalog's. An empty one leaves the choice to the catalog.
type EndpointOverrides struct {
	Identity, Compute, Network, LoadBalancer, KeyManager, BlockStorage, Image, ObjectStore string
}

// OverrideKey names the key of [Global] that overrides the endpoint of a service, such as "load-balancer".
func OverrideKey(service string) string { return service + overrideSuffix }

// Of returns the override for a service, such as "load-balancer".
func (e EndpointOverrides) Of(service string) string {
	for _, s := range e.services() {
		if s.types[0] == service {
			return *s.override
		}
	}
	return ""
}

// overridable is a service whose endpoint can be set.
type overridable struct {
	// types are the names that openstacksdk takes for the service in a key, the strongest first.
	types    []string
	override *string
	help     string
}

func (e *EndpointOverrides) services() []overridable {
	return []overridable{
		{
			types: []string{"identity"}, override: &e.Identity,
			help: "Keystone's URL for application credentials. Logins still go to `auth-url`.",
		},
		{
			types: []string{"compute"}, override: &e.Compute,
			help: "Nova's URL, in place of the catalog's.",
		},
		{
			types: []string{"network"}, override: &e.Network,
			help: "Neutron's URL, in place of the catalog's.",
		},
		{
			types: []string{"load-balancer"}, override: &e.LoadBalancer,
			help: "Octavia's URL, in place of the catalog's.",
		},
		{
			types: []string{"key-manager"}, override: &e.KeyManager,
			help: "Barbican's URL, in place of the catalog's.",
		},
		{
			types: []string{"block-storage", "volumev3", "volumev2", "volume", "block-store"}, override: &e.BlockStorage,
			help: "Cinder's URL, in place of the catalog's.",
		},
		{
			types: []string{"image"}, override: &e.Image,
			help: "Glance's URL, in place of the catalog's.",
		},
		{
			types: []string{"object-store"}, override: &e.ObjectStore,
			help: "Swift's URL, with the account, in place of the catalog's.",
		},
	}
}

func (e *EndpointOverrides) keys() []key {
	var keys []key
	for _, s := range e.services() {
		keys = append(keys, key{name: OverrideKey(s.types[0]), field: (*endpointURL)(s.override), help: s.help})
	}
	return keys
}

// clientOverride is one spelling of an override in clouds.yaml or an OS_* variable, and its key in [Global].
type clientOverride struct{ name, key string }

// clientOverrides lists every spelling, in the order in which openstacksdk looks for them.
func clientOverrides() []clientOverride {
	var spellings []clientOverride
	for _, suffix := range []string{overrideSuffix, "-endpoint"} {
		for _, s := range new(EndpointOverrides).services() {
			for _, serviceType := range s.types {
				spellings = append(spellings, clientOverride{name: serviceType + suffix, key: OverrideKey(s.types[0])})
			}
		}
	}
	return spellings
}

// projectSpellings are the ways in which clouds.yaml files and catalog templates stand for the project's ID.
var projectSpellings = regexp.MustCompile(
	`[%$]\((project|tenant)_id\)s|\{(project|tenant)_id\}|\{auth\[project_id\]\}`)

func parseEndpointURL(v value) (endpointURL, error) {
	text := projectSpellings.ReplaceAllLiteralString(v.text, ProjectPlaceholder)
	filled := strings.NewReplacer(ProjectPlaceholder, "id", UserPlaceholder, "id").Replace(text)
	if strings.ContainsAny(filled, "{}") || strings.Contains(filled, ")s") {
		return "", v.invalid("holds a placeholder that cannot be filled in").
			WithFix("write its value, or %s for the project", ProjectPlaceholder)
	}
	if !isWebURLOrEmpty(filled) {
		return "", v.invalid(notWebURL)
	}

	parsed, _ := url.Parse(filled) // isWebURLOrEmpty has parsed it
	if parsed.User != nil || parsed.RawQuery != "" {
		return "", v.invalid("has a user name or a query").WithFix("write it as https://HOST[:PORT][/PATH]")
	}
	return endpointURL(text), nil
}
