package config

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"cleat/internal/fault"
)

// Source says where the settings are.
type Source struct {
	// Path is a cloud.conf, a clouds.yaml, an openrc file or the file of octavia-ingress-controller; the content tells
	// which. When it is empty, OS_CLOUD and the other OS_* variables are used.
	Path string
	// Cloud picks an entry of a clouds.yaml, or a [Global "name"] of a cloud.conf.
	Cloud string
	// Getenv reads the environment. Nil means an empty one.
	Getenv func(string) string
}

func (s Source) paths() []string {
	if s.Path == "" {
		return nil
	}
	return []string{s.Path}
}

// Load reads the settings and checks that the credential is complete. It opens no CA or
// certificate file, and is cheap enough to call every few seconds.
func Load(source Source) (*Config, error) {
	r := newReader(source.Getenv, sectionBlockStorage)
	return r.load(source.paths(), source.Cloud)
}

// LoadFiles is Load for the volume driver. It merges the files key by key, the later value
// winning, and takes Global from [Global "cloud"], or from [Global] when cloud is empty.
func LoadFiles(paths []string, cloud string, getenv func(string) string) (*Config, error) {
	r := newReader(getenv, sectionLoadBalancer, sectionNetworking, sectionRoute)
	return r.load(paths, cloud)
}

// LoadWithoutCredential is LoadFiles for a process that never logs in. Global keeps its
// defaults, and a file that is missing or empty gets only a warning.
func LoadWithoutCredential(paths []string) (*Config, error) {
	r := newReader(nil, sectionLoadBalancer, sectionNetworking, sectionRoute)
	for _, path := range paths {
		err := r.readFile(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errEmpty) {
			r.warn(err)
		} else if err != nil {
			return nil, err
		}
	}
	return r.finish(), nil
}

// reader holds the state of one load.
type reader struct {
	config *Config
	getenv func(string) string
	// unusedSections are those that the caller has no use for. A bad value there is only a warning,
	// since one file commonly serves several programs.
	unusedSections []string
	// globals holds the keys of each [Global "name"] by that name, and those of [Global] under "".
	globals map[string]values
	// clientFiles are the clouds.yaml and openrc files, which hold nothing but a credential.
	clientFiles []clientFile
	// internalRequest is the first line that seems to ask for internal load balancers.
	internalRequest *Origin
	// unsupported caches the result of unsupportedKeys.
	unsupported map[string]unsupportedKey
	// onlyIngress is set by LoadIngress.
	onlyIngress bool
	// exam is set by Examine. It collects the faults at which a load would stop.
	exam *Examination
}

// clientFile is a file of the openstack client: a clouds.yaml or an openrc file.
type clientFile struct {
	kind       fileKind
	path, text string
}

func newReader(getenv func(string) string, unusedSections ...string) *reader {
	if getenv == nil {
		getenv = func(string) string { return "" }
	}
	config := Defaults()
	config.Origins = map[string]Origin{}
	return &reader{config: config, getenv: getenv, unusedSections: unusedSections, globals: map[string]values{}}
}

func (r *reader) load(paths []string, cloud string) (*Config, error) {
	for _, path := range paths {
		if err := r.readFile(path); err != nil {
			return nil, err
		}
	}
	if err := r.checkInternalRequest(); err != nil {
		return nil, err
	}

	c, err := r.credential(paths, cloud)
	if err != nil {
		return nil, r.withWarnings(err)
	}
	if err := r.setGlobal(c); err != nil {
		return nil, r.withWarnings(err)
	}
	return r.finish(), nil
}

// readFile applies a file at once, but keeps a clouds.yaml or an openrc file for the credential method to parse.
func (r *reader) readFile(path string) error {
	path = r.expandHome(path)
	text, err := r.readText(path)
	if err != nil {
		return err
	}
	kind, err := detectKind(path, text)
	if r.onlyIngress {
		kind, err = confirmIngress(path, kind, err)
	}
	if err != nil {
		return err
	}

	switch kind {
	case kindConf:
		return r.readConf(path, text)
	case kindIngress:
		return r.readIngress(path, text)
	}
	r.clientFiles = append(r.clientFiles, clientFile{kind: kind, path: path, text: text})
	return nil
}

// credential gathers the settings of [Global] from whichever sources were given.
func (r *reader) credential(paths []string, cloud string) (credential, error) {
	if len(paths) == 0 {
		return r.environmentCredential(cloud)
	}
	if r.config.Ingress != nil && len(r.clientFiles) == 0 {
		return r.ingressCredential(paths)
	}
	if len(r.clientFiles) == 0 {
		return r.confCredential(paths, cloud)
	}

	file := r.clientFiles[0]
	if len(r.clientFiles) > 1 || len(r.globals[""]) > 0 {
		return credential{}, fault.Errorf("%s: cannot be merged with another file that holds a credential", file.path).
			WithFix("give only one of them")
	}
	if file.kind == kindOpenrc {
		return r.openrcCredential(file.path, file.text, cloud)
	}
	query := cloudsQuery{
		path:       file.path,
		text:       file.text,
		cloud:      cmp.Or(cloud, r.getenv("OS_CLOUD")),
		secureDirs: []string{filepath.Dir(file.path)},
	}
	return r.cloudsCredential(query, nil)
}

// finish restores the defaults of the settings that were given as empty or as zero, and returns the result of the load.
func (r *reader) finish() *Config {
	defaults := Defaults()

	lb := &r.config.LoadBalancer
	lb.Method = cmp.Or(lb.Method, defaults.LoadBalancer.Method)
	lb.IngressHostnameSuffix = cmp.Or(lb.IngressHostnameSuffix, defaults.LoadBalancer.IngressHostnameSuffix)

	m := &r.config.Metadata
	m.SearchOrder = cmp.Or(m.SearchOrder, defaults.Metadata.SearchOrder)
	m.ServiceURL = cmp.Or(m.ServiceURL, defaults.Metadata.ServiceURL)
	m.RequestTimeout = cmp.Or(max(m.RequestTimeout, 0), defaults.Metadata.RequestTimeout)
	m.ServiceTimeout = cmp.Or(max(m.ServiceTimeout, 0), defaults.Metadata.ServiceTimeout)

	r.warnUnknownMetadataSources()
	return r.config
}

func (r *reader) warnUnknownMetadataSources() {
	at := r.config.Origins[fullName(sectionMetadata, "search-order")]
	for name := range strings.SplitSeq(r.config.Metadata.SearchOrder, ",") {
		name = strings.TrimSpace(name)
		if name != "configDrive" && name != "metadataService" {
			r.warn(at.errorf("%s is neither configDrive nor metadataService", describe(name)))
		}
	}
}
