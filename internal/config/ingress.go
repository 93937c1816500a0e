package config

import (
	"regexp"
	"slices"
	"strings"
)

// The blocks of octavia-ingress-controller's file.
const (
	blockOpenStack  = "openstack"
	blockOctavia    = "octavia"
	blockKubernetes = "kubernetes"
)

// Ingress holds those settings of octavia-ingress-controller's file that a cloud.conf has no key for.
type Ingress struct {
	ClusterName string
	// APIHost and Kubeconfig are both empty in a pod that uses its service account.
	APIHost, Kubeconfig string
}

// LoadIngress is Load for a file that must be octavia-ingress-controller's. Config.Ingress is then set.
func LoadIngress(path string, getenv func(string) string) (*Config, error) {
	r := newReader(getenv)
	r.onlyIngress = true
	return r.load([]string{path}, "")
}

// ingressKey is a key of the file outside the block openstack, and the setting that it stands for.
type ingressKey struct {
	key
	section section
	// written is the key's name in the file, with its block, such as "octavia.provider".
	written string
	// needed says what to set the key to. It is empty for a key that may be left out.
	needed string
}

// ingressKeys declares those keys, bound to c, whose Ingress must be set.
func (c *Config) ingressKeys() []ingressKey {
	own := func(written string, field any, needed string) ingressKey {
		return ingressKey{
			key: key{name: written, field: field}, section: section{name: "Ingress"}, written: written, needed: needed,
		}
	}
	loadBalancer := c.LoadBalancer.section()
	octavia := func(written, name, needed string) ingressKey {
		k, _ := loadBalancer.find(name)
		return ingressKey{key: k, section: loadBalancer, written: blockOctavia + "." + written, needed: needed}
	}

	return []ingressKey{
		own("cluster-name", &c.Ingress.ClusterName, "the name that this cluster has in the names of its load balancers"),
		own(blockKubernetes+".api-host", &c.Ingress.APIHost, ""),
		own(blockKubernetes+".kubeconfig", (*filePath)(&c.Ingress.Kubeconfig), ""),
		octavia("subnet-id", "subnet-id", "the ID of the subnet for the load balancers"),
		octavia("floating-network-id", "floating-network-id", ""),
		octavia("provider", "lb-provider", ""),
		octavia("flavor-id", "flavor-id", ""),
		octavia("manage-security-groups", "manage-security-groups", ""),
		octavia("provider-requires-serial-api-calls", "provider-requires-serial-api-calls", ""),
	}
}

// readIngress applies octavia-ingress-controller's file. As with a cloud.conf, the keys of [Global] are only collected.
func (r *reader) readIngress(path, text string) error {
	fields, err := ingressFields(path, text)
	if err != nil {
		return err
	}

	r.config.Ingress = &Ingress{}
	r.config.LoadBalancer.Provider = "" // that program leaves the choice to Octavia
	r.globals[""] = values{}
	var faults []error
	for _, field := range fields {
		if err := r.takeIngressField(field); err != nil {
			faults = append(faults, err)
		}
	}
	if len(faults) > 0 {
		return r.firstFault(faults)
	}

	for _, k := range r.config.ingressKeys() {
		if k.needed != "" && k.text() == "" {
			return Origin{File: path}.errorf("%s is missing or empty", k.written).WithFix("set it to %s", k.needed)
		}
	}
	// That program never looks for an external network, so without the key no Ingress may become public.
	r.config.LoadBalancer.Internal = r.config.LoadBalancer.FloatingNetworkID == ""
	return nil
}

// ingressFields returns the keys in the order of their lines. A key in a block is named as in "octavia.provider".
func ingressFields(path, text string) ([]yamlField, error) {
	root, err := parseYAML(path, text)
	if err != nil {
		return nil, err
	}
	if err := checkTypingMistakes(path, root.node); err != nil {
		return nil, err
	}
	top, err := root.fields()
	if err != nil {
		return nil, err
	}

	var fields []yamlField
	for _, name := range sortedKeys(top) {
		if !slices.Contains(ingressBlocks(), strings.ToLower(name)) {
			fields = append(fields, top[name])
			continue
		}
		block, err := top[name].fields()
		if err != nil {
			return nil, err
		}
		for _, inner := range sortedKeys(block) {
			field := block[inner]
			field.at.Key = name + "." + inner
			fields = append(fields, field)
		}
	}
	slices.SortStableFunc(fields, func(a, b yamlField) int { return a.at.Line - b.at.Line })
	return fields, nil
}

func ingressBlocks() []string { return []string{blockKubernetes, blockOctavia, blockOpenStack} }

func (r *reader) takeIngressField(field yamlField) error {
	written := strings.ToLower(field.at.Key)
	if known := r.config.ingressNames(); !slices.Contains(known, written) {
		return unknownIngressKey(field, known)
	}
	v, err := field.scalar()
	if err != nil || v.text == "" {
		return err
	}

	name, isGlobal := strings.CutPrefix(written, blockOpenStack+".")
	if isUnquoted(field.node) {
		v = r.reviewUnquoted(name, v, field.node)
	}
	if isGlobal {
		r.globals[""][name] = v
		return nil
	}
	keys := r.config.ingressKeys()
	k := keys[slices.IndexFunc(keys, func(k ingressKey) bool { return k.written == written })]
	return r.apply(k.section, k.key, v)
}

// ingressNames lists every key that the file may have.
func (c *Config) ingressNames() []string {
	var names []string
	for _, k := range c.ingressKeys() {
		names = append(names, k.written)
	}
	for _, name := range slices.Concat(sortedKeys(globalAliases()), c.Global.section().names()) {
		names = append(names, blockOpenStack+"."+name)
	}
	return names
}

// keyLike matches what is surely a key, and not a part of a secret that has slipped out of its place.
var keyLike = regexp.MustCompile(`^(\w+\.)?[a-z][a-z_-]{0,39}$`)

// unknownIngressKey refuses a key, since a setting that is passed over could leave a load balancer in the wrong place.
func unknownIngressKey(field yamlField, known []string) error {
	at := field.at
	block, name := cutBlock(strings.ToLower(at.Key))
	var siblings []string
	if block == "" {
		siblings = ingressBlocks()
	}
	for _, candidate := range known {
		candidateBlock, candidateName := cutBlock(candidate)
		switch {
		case candidateBlock == block:
			siblings = append(siblings, candidateName)
		case candidateName == name && candidateBlock == "":
			return at.errorf("is in the wrong block").WithFix("move it to the top level, without indentation")
		case candidateName == name:
			return at.errorf("is in the wrong block").WithFix("indent it under %s:", candidateBlock)
		}
	}

	near := Nearest(name, siblings)
	if near == "" && block == blockOpenStack {
		near = projectSpelling(nearestGlobalKey(foldName(name)))
	}
	if near != "" {
		return at.errorf("is an unknown key").WithFix("did you mean %s?", near)
	}
	if field.empty() || !keyLike.MatchString(at.Key) {
		at.Key = ""
	}
	if block == blockOpenStack {
		return at.errorf("is an unknown key").WithFix("remove it, or put a value that holds punctuation in single quotes")
	}
	return at.errorf("is an unknown key").WithChoices(siblings...).WithFix("correct or remove it")
}

// cutBlock splits "octavia.provider". The block is empty for a key at the top level.
func cutBlock(written string) (block, name string) {
	block, name, found := strings.Cut(written, ".")
	if !found || !slices.Contains(ingressBlocks(), block) {
		return "", written
	}
	return block, name
}

func projectSpelling(key string) string { return strings.Replace(key, "tenant-", "project-", 1) }

// ingressSpelling gives the name that a key of [Global] has in the file.
func ingressSpelling(key string) string { return blockOpenStack + "." + projectSpelling(key) }

// ingressCredential returns the keys of the block openstack, with those of a clouds.yaml that it refers to.
func (r *reader) ingressCredential(paths []string) (credential, error) {
	c, err := r.confCredential(paths, "")
	c.place, c.spell = strings.Join(paths, ", "), ingressSpelling
	return c, err
}
