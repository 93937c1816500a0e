package config

// This file translates the settings of the openstack client, which clouds.yaml, openrc files and the OS_* variables
// share, into the keys of [Global].

import (
	"cmp"
	"slices"
	"strings"
)

// clientKeys lists the settings that clouds.yaml and the OS_* variables share, by folded name. Of two names for one
// setting, the one that wins comes first.
func clientKeys() []string {
	loginKeys := slices.DeleteFunc(new(Global).section().names(), func(name string) bool { return !isLoginKey(name) })
	others := []string{"auth-url", "trust-id", "auth-type", "auth-plugin", "default-domain"}
	names := slices.Concat(sortedKeys(clientNames()), loginKeys, others)
	for _, override := range clientOverrides() {
		names = append(names, override.name)
	}
	return names
}

// clientName gives the usual name of a [Global] key outside cloud.conf.
func clientName(key string) string {
	names := clientNames()
	for _, name := range sortedKeys(names) {
		if names[name] == key {
			return name
		}
	}
	return key
}

// nearestClientName is Nearest for the names in clouds.yaml and OS_* variables.
func nearestClientName(name string, known []string) string {
	if name == "region" {
		return "region-name"
	}
	return Nearest(name, known)
}

// yamlName spells a folded name as clouds.yaml does.
func yamlName(name string) string { return strings.ReplaceAll(name, "-", "_") }

// variableName spells a folded name as an OS_* variable.
func variableName(name string) string { return "OS_" + strings.ToUpper(yamlName(name)) }

// renameClientKeys gives the settings under the keys of [Global]. The project_* names win over
// tenant_*, and endpoint_type over interface.
func renameClientKeys(settings values) values {
	keyOf := clientNames()
	keyOf["auth-plugin"] = "auth-type"
	for _, override := range clientOverrides() {
		keyOf[override.name] = override.key
	}

	global := values{}
	for _, name := range clientKeys() {
		global.fill(values{cmp.Or(keyOf[name], name): settings[name]})
	}
	if !global.has("domain-id", "domain-name") {
		global.inheritDomain(values{"domain-id": settings["default-domain"]})
	}
	return global
}

// clientGlobal gives the settings the meaning that they have to the openstack client.
func clientGlobal(settings values) (values, error) {
	global := renameClientKeys(settings)
	if err := applyTLSChoice(global, settings); err != nil {
		return nil, err
	}
	if err := applyAuthType(global); err != nil {
		return nil, err
	}
	return global, nil
}

// applyTLSChoice sets tls-insecure and ca-file from the client's insecure, or else from its verify.
func applyTLSChoice(global, settings values) error {
	delete(global, "tls-insecure")

	if insecure := settings["insecure"]; insecure.text != "" {
		skipsCheck, err := parseBool(insecure)
		if skipsCheck {
			global["tls-insecure"] = value{text: "true", at: insecure.at}
		}
		return err
	}

	verify := settings["verify"]
	switch {
	case isBundlePath(verify):
		global.fill(values{"ca-file": verify})
	case verify.text != "" && !verify.isTrue():
		global["tls-insecure"] = value{text: "true", at: verify.at}
	}
	return nil
}

// isBundlePath reports whether the client's verify is the path of a CA bundle, and not true or false.
func isBundlePath(verify value) bool {
	_, err := parseBool(verify)
	return verify.text != "" && err != nil
}

// applyAuthType removes what belongs to other methods than the one in auth-type, such as a password that is left over
// from an earlier login.
func applyAuthType(global values) error {
	authType := global["auth-type"]
	method := strings.ToLower(authType.text)
	method = strings.TrimPrefix(method, "v3")
	method = strings.TrimPrefix(method, "v2")

	application := []string{"application-credential-id", "application-credential-name", "application-credential-secret"}
	var ofOtherMethods []string
	switch method {
	case "":
	case "password":
		if global.has("password") {
			ofOtherMethods = slices.Concat(application, []string{"token"})
		}
	case "token":
		ofOtherMethods = slices.Concat(application, []string{"password"})
	case "applicationcredential":
		if !global.has("application-credential-secret") {
			return authType.at.errorf("calls for an application credential, but application_credential_secret " +
				"(OS_APPLICATION_CREDENTIAL_SECRET) is missing or empty").WithFix("set it")
		}
		ofOtherMethods = []string{"password", "token", "trust-id"}
	default:
		return authType.invalid("is not supported").WithFix("use v3applicationcredential, password or token")
	}

	for _, name := range ofOtherMethods {
		delete(global, name)
	}
	return nil
}

// reviewClientValue is reviewPasted for an unquoted value of a clouds.yaml or an openrc file.
func (r *reader) reviewClientValue(name string, v value) value {
	s := new(Global).section()
	k, _ := s.find(name)
	return r.reviewPasted(s, k, v)
}
