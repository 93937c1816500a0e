package config

import (
	"fmt"
	"strings"
)

// unsupportedKey says why cleat ignores a setting of the openstack client, and what the user can do instead. Either
// part may be empty.
type unsupportedKey struct {
	reason, fix string
}

// warning returns the warning for such a setting at a place.
func (u unsupportedKey) warning(at Origin) error {
	problem := "is ignored"
	if u.reason != "" {
		problem += ": " + u.reason
	}
	return at.errorf("%s", problem).WithFix("%s", u.fix)
}

// unsupportedKeys has, by folded name, the settings by which the openstack client would log in otherwise, or call
// another URL, than cleat does. Other options of other tools need no warning.
func unsupportedKeys() map[string]unsupportedKey {
	keys := map[string]unsupportedKey{}
	add := func(why unsupportedKey, names ...string) {
		for _, name := range names {
			keys[name] = why
		}
	}

	add(unsupportedKey{reason: "cleat needs a login to a project"}, "system-scope")
	add(unsupportedKey{fix: "to log in with it, write it as token (OS_TOKEN)"}, "auth-token")
	add(unsupportedKey{fix: "name the domains of the user and of the project"},
		"default-domain-id", "default-domain-name")
	add(unsupportedKey{fix: "set an endpoint override for each service, " +
		"such as compute_endpoint_override (OS_COMPUTE_ENDPOINT_OVERRIDE)"},
		"endpoint", "endpoint-override", "service-endpoint", "url")
	add(unsupportedKey{reason: "cleat logs in only by password, token or application credential"},
		"auth-methods", "passcode", "identity-provider", "identity-provider-url", "service-provider", "protocol",
		"client-id", "client-secret", "access-token", "access-token-endpoint", "discovery-endpoint", "openid-scope",
		"oauth2-endpoint", "oauth2-client-id", "oauth2-client-secret")

	for _, s := range new(EndpointOverrides).services() {
		override := OverrideKey(s.types[0])
		useOverride := unsupportedKey{
			reason: "cleat chooses every service's endpoint alike",
			fix:    fmt.Sprintf("give this one's URL as %s (%s)", yamlName(override), variableName(override)),
		}
		for _, t := range s.types {
			add(useOverride, t+"-interface", t+"-endpoint-type", t+"-region-name", t+"-service-type", t+"-service-name")
			add(unsupportedKey{reason: "the catalog decides which services cleat uses"}, "has-"+t)
		}
	}
	return keys
}

// whyUnsupported takes the folded name of a setting that cleat does not read. It reports whether that setting would
// change a login or an endpoint, and so deserves a warning.
func (r *reader) whyUnsupported(name string) (why unsupportedKey, matters bool) {
	if r.unsupported == nil {
		r.unsupported = unsupportedKeys()
	}
	if why, ok := r.unsupported[name]; ok {
		return why, true
	}
	if !strings.HasSuffix(name, overrideSuffix) {
		return unsupportedKey{}, false
	}

	var services []string
	for _, s := range new(EndpointOverrides).services() {
		services = append(services, yamlName(s.types[0]))
	}
	reason := "an endpoint override must name one of the services that cleat calls: " + strings.Join(services, ", ")
	return unsupportedKey{reason: reason}, true
}

// warnUnsupportedVariables warns of each unsupported setting that the environment has.
func (r *reader) warnUnsupportedVariables() {
	keys := unsupportedKeys()
	for _, name := range sortedKeys(keys) {
		variable := variableName(name)
		if r.getenv(variable) != "" {
			r.warn(keys[name].warning(Origin{Key: variable}))
		}
	}
}
