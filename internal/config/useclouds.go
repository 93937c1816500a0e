package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// addCloud completes a [Global] section from the clouds.yaml that it refers to.
func (r *reader) addCloud(global values) error {
	path, err := r.findCloudsFile(global)
	if err != nil {
		return err
	}
	text, err := r.readText(path)
	if err != nil {
		return err
	}
	entry, _, err := r.readCloud(cloudsQuery{
		path:       path,
		text:       text,
		viaConf:    true,
		cloud:      cmp.Or(global["cloud"].text, r.getenv("OS_CLOUD")),
		region:     global["region"],
		secureDirs: append(r.standardDirs(), filepath.Dir(path)),
	})
	if err != nil {
		return err
	}

	r.warnIneffective(global, entry)
	delete(entry, "trust-id")
	delete(entry, "insecure")
	r.mergeCloud(global, renameClientKeys(entry))
	return nil
}

// warnIneffective names the settings of an entry that cloud-provider-openstack does not take from a clouds.yaml, and
// that cleat therefore does not take either. There is no warning if the cloud.conf has its own key for the setting.
func (r *reader) warnIneffective(global, entry values) {
	warn := func(name, key string) {
		if !global.has(key) {
			r.warn(entry[name].at.errorf("has no effect through a cloud.conf").WithFix("set [Global] %s there", key))
		}
	}

	switch verify := entry["verify"]; {
	case isBundlePath(verify):
		if !entry.has("cacert") {
			warn("verify", "ca-file")
		}
	case verify.text != "" && !verify.isTrue():
		warn("verify", "tls-insecure")
	}
	if entry["insecure"].isTrue() {
		warn("insecure", "tls-insecure")
	}
	if entry.has("trust-id") {
		warn("trust-id", "trust-id")
	}

	// auth_type has no effect either. It is tried on a copy, to see whether the openstack client would refuse it.
	login := renameClientKeys(entry)
	login.fill(global)
	if err := applyAuthType(login); err != nil {
		r.warn(err)
	}
}

// mergeCloud lets cloud.conf win, except that an entry chosen by name supplies the whole login.
func (r *reader) mergeCloud(global, entry values) {
	if !global.usesClouds() {
		r.keepOnlyLogin(global, entry)
	}
	entrySuppliesLogin := global.has("cloud") && entry.hasSecret()
	if entrySuppliesLogin {
		r.dropLogin(global, entry)
	}
	global.fill(entry)
}

// dropLogin removes the login keys from global, and warns of those that differ from the entry's.
func (r *reader) dropLogin(global, entry values) {
	for _, name := range sortedKeys(global) {
		if !isLoginKey(name) {
			continue
		}
		if global.has(name) && global[name].text != entry[name].text {
			r.warn(global[name].at.errorf("is ignored, because with cloud set the login comes from clouds.yaml"))
		}
		delete(global, name)
	}
}

// keepOnlyLogin removes from an entry what counts only with use-clouds, such as its region and its endpoints.
func (r *reader) keepOnlyLogin(global, entry values) {
	for _, name := range new(Global).section().names() {
		if name == "auth-url" || isLoginKey(name) {
			continue
		}
		if entry.has(name) && !global.has(name) {
			r.warn(entry[name].at.errorf("is ignored unless use-clouds is true"))
		}
		delete(entry, name)
	}
}

// findCloudsFile looks where cloud-provider-openstack does, and then beside the cloud.conf.
func (r *reader) findCloudsFile(global values) (string, error) {
	reference := cmp.Or(global["use-clouds"], global["cloud"]).at
	confDir := filepath.Dir(reference.File)

	named, namedAt := r.expandHome(global["clouds-file"].text), global["clouds-file"].at
	namedPaths := []string{named}
	if named != "" && !filepath.IsAbs(named) {
		namedPaths = append(namedPaths, filepath.Join(confDir, named))
	}
	preferred := []string{r.expandHome(r.getenv("OS_CLIENT_CONFIG_FILE"))}
	if named != "" && global.usesClouds() {
		preferred = namedPaths
	}
	standard := candidatePaths("clouds", r.standardDirs())
	besideConf := candidatePaths("clouds", []string{confDir})

	path := firstExisting(slices.Concat(preferred, standard, namedPaths, besideConf))
	switch {
	case path == "" && named != "":
		return "", namedAt.errorf("%s does not exist", named).WithFix("correct the path")
	case path == "":
		return "", reference.errorf("found no clouds.yaml in %s", strings.Join(r.standardDirs(), ", ")).
			WithFix("set clouds-file")
	case named != "" && !slices.Contains(namedPaths, path):
		r.warn(namedAt.errorf("%s is read in its place", path).WithFix("check the path, and that use-clouds is true"))
	}
	return path, nil
}
