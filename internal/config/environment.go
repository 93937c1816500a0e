package config

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"cleat/internal/fault"
)

// ErrNoCloud tells that neither a file nor the environment names a cloud.
var ErrNoCloud = errors.New("no cloud is configured")

// variableKeys lists the OS_* variables that are read, by folded name without the prefix.
func variableKeys() []string { return append(clientKeys(), "cloud", "client-config-file") }

// environmentCredential reads the OS_* variables, or the entry of a clouds.yaml that they or cloud name.
func (r *reader) environmentCredential(cloud string) (credential, error) {
	variables := values{}
	for _, name := range variableKeys() {
		if text := r.getenv(variableName(name)); text != "" {
			variables[name] = value{text: text, at: Origin{Key: variableName(name)}}
		}
	}
	if cloud == "" && !variables.has("cloud", "auth-url", "username") && !variables.hasSecret() {
		return credential{}, fault.Wrap(ErrNoCloud).
			WithFix("give --cloud-config FILE or --os-cloud NAME, or set OS_CLOUD, or OS_AUTH_URL and a credential")
	}
	r.warnUnsupportedVariables()

	cloud = cmp.Or(cloud, variables["cloud"].text)
	if cloud != "" {
		return r.namedCloudCredential(cloud, variables)
	}
	return r.variablesCredential("environment", variables)
}

// namedCloudCredential finds clouds.yaml in the places where the openstack client looks.
func (r *reader) namedCloudCredential(cloud string, variables values) (credential, error) {
	dirs := r.standardDirs()
	named := cmp.Or(variables["client-config-file"].text, r.getenv("OS_CLIENT_CONFIG_FILE"))
	path := firstExisting(append([]string{r.expandHome(named)}, candidatePaths("clouds", dirs)...))
	if path == "" {
		return credential{}, fault.Errorf("found no clouds.yaml for the cloud %q in %s", cloud, strings.Join(dirs, ", ")).
			WithFix("give its path with --cloud-config")
	}

	text, err := r.readText(path)
	if err != nil {
		return credential{}, err
	}
	query := cloudsQuery{
		path:       path,
		text:       text,
		cloud:      cloud,
		region:     variables["region-name"],
		secureDirs: append([]string{filepath.Dir(path)}, dirs...),
	}
	return r.cloudsCredential(query, variables)
}

// variablesCredential reads OS_* variables, from the environment or from an openrc file.
func (r *reader) variablesCredential(place string, variables values) (credential, error) {
	if variables.has("interface") {
		delete(variables, "endpoint-type") // only older clients read OS_ENDPOINT_TYPE
	}
	global, err := clientGlobal(variables)
	if err != nil {
		return credential{}, err
	}
	global.inheritDomain(global)
	spell := func(key string) string { return variableName(clientName(key)) }
	c := credential{values: global, place: place, spell: spell}

	userNeedsDomain := c.userLacksDomain() && !global.has("application-credential-id")
	needsDomain := userNeedsDomain || c.projectLacksDomain()
	if global.has("password") && needsDomain {
		r.warn(c.origin().errorf(`the domain "default" is assumed, as the openstack client does`).
			WithFix("set OS_USER_DOMAIN_NAME and OS_PROJECT_DOMAIN_NAME"))
		global.inheritDomain(values{"domain-id": {text: "default"}})
	}
	return c, nil
}

// warnOverruledVariables names the OS_* variables that say something else than the entry of clouds.yaml in use.
func (r *reader) warnOverruledVariables(variables, entry values) {
	used := renameClientKeys(entry)
	var overruled []value
	for key, given := range renameClientKeys(variables) {
		if given.text != used[key].text {
			overruled = append(overruled, given)
		}
	}

	slices.SortFunc(overruled, func(a, b value) int { return strings.Compare(a.at.Key, b.at.Key) })
	for _, variable := range overruled {
		r.warn(variable.at.errorf("is ignored, because the entry of clouds.yaml decides").
			WithFix("unset it, or write its value there"))
	}
}
