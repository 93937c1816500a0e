package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cleat/internal/fault"
)

// cloudsQuery says which entry of which clouds.yaml is wanted.
type cloudsQuery struct {
	path, text string
	cloud      string
	// region overrides the entry's.
	region value
	// secureDirs are searched for secure.yaml.
	secureDirs []string
	// viaConf is true when a cloud.conf refers to the file. The entry then means what it means to
	// cloud-provider-openstack, which knows no regions list.
	viaConf bool
}

// cloudEntry is one cloud of a clouds.yaml.
type cloudEntry struct {
	// settings has those under auth too, by folded name.
	settings values
	regions  yamlField
}

// cloudsCredential reads an entry as openstacksdk does. The OS_* variables fill its gaps only if it has no secret.
func (r *reader) cloudsCredential(q cloudsQuery, variables values) (credential, error) {
	settings, place, err := r.readCloud(q)
	if err != nil {
		return credential{}, err
	}
	if !settings.hasSecret() {
		settings.fill(variables)
	}
	r.warnOverruledVariables(variables, settings)

	global, err := clientGlobal(settings)
	if err != nil {
		return credential{}, err
	}
	spell := func(key string) string { return yamlName(clientName(key)) }
	return credential{values: global, place: place, spell: spell}, nil
}

// readCloud merges an entry with its part of secure.yaml, its profile and its region's values. place names the entry
// in messages.
func (r *reader) readCloud(q cloudsQuery) (settings values, place string, err error) {
	clouds, err := yamlEntries(q.path, q.text, "clouds")
	if err != nil {
		return nil, "", err
	}
	secure, err := r.secureEntries(q.secureDirs)
	if err != nil {
		return nil, "", err
	}
	name, err := chooseCloud(q, sortedKeys(clouds))
	if err != nil {
		return nil, "", err
	}

	entry := &cloudEntry{settings: values{}}
	for _, layer := range []yamlField{clouds[name], secure[name]} {
		if err := r.overlay(entry, layer); err != nil {
			return nil, "", err
		}
	}
	if err := r.addProfile(entry, filepath.Dir(q.path)); err != nil {
		return nil, "", err
	}
	if err := r.chooseRegion(entry, q); err != nil {
		return nil, "", err
	}
	return entry.settings, fmt.Sprintf("%s:%d: cloud %q", q.path, clouds[name].at.Line, name), nil
}

// chooseCloud returns the entry that was asked for, or else the only one.
func chooseCloud(q cloudsQuery, names []string) (string, error) {
	var problem *fault.Error
	switch {
	case len(names) == 0:
		return "", fault.Errorf("%s: names no cloud", q.path).WithFix("add an entry under clouds")
	case slices.Contains(names, q.cloud):
		return q.cloud, nil
	case q.cloud != "":
		problem = fault.Errorf("%s: has no cloud %q", q.path, q.cloud)
	case len(names) > 1:
		problem = fault.Errorf("%s: has several clouds", q.path)
	default:
		return names[0], nil
	}

	how := "--os-cloud"
	if q.viaConf {
		how = fullName(sectionGlobal, "cloud")
	}
	return "", problem.WithChoices(names...).WithFix("choose one with %s", how)
}

// overlay puts the settings of layer over those of the entry.
func (r *reader) overlay(entry *cloudEntry, layer yamlField) error {
	fields, err := layer.fields()
	if err != nil {
		return err
	}
	auth, err := fields["auth"].fields()
	if err != nil {
		return err
	}
	if !fields["regions"].empty() {
		entry.regions = fields["regions"]
	}

	// Both levels are read before either error is returned, so that the warnings of both are given.
	entryErr := r.takeFields(entry.settings, fields, false)
	authErr := r.takeFields(entry.settings, auth, true)
	return cmp.Or(entryErr, authErr)
}

// takeFields copies the fields that cleat knows into settings. inAuth says whether they stand under auth.
func (r *reader) takeFields(settings values, fields map[string]yamlField, inAuth bool) error {
	known := append(clientKeys(), "profile", "cloud", "verify")
	for _, written := range sortedKeys(fields) {
		field, name := fields[written], foldName(written)
		if !slices.Contains(known, name) {
			r.warnUnknownField(field, known, inAuth)
			continue
		}

		v, err := field.scalar()
		if err != nil {
			return err
		}
		if isUnquoted(field.node) {
			v = r.reviewUnquoted(name, v, field.node)
		}
		if v.text != "" {
			settings[name] = v
		}
	}
	return nil
}

func (r *reader) reviewUnquoted(name string, v value, node *yaml.Node) value {
	// People write a blank after the # of a real comment.
	commentMayBeValue := node.LineComment != "" && !strings.HasPrefix(node.LineComment, "# ")
	if isSecretKey(name) && commentMayBeValue {
		r.warn(v.at.errorf("ends at a # that starts a comment").
			WithFix("if that is part of the value, put the value in single quotes"))
	}
	return r.reviewClientValue(name, v)
}

// warnUnknownField warns of a field that is unsupported, misspelt or under auth. It passes over the many options of
// other tools that an entry may hold.
func (r *reader) warnUnknownField(field yamlField, known []string, inAuth bool) {
	name := foldName(field.at.Key)
	if name == "auth" || name == "regions" {
		return
	}
	why, matters := r.whyUnsupported(name)
	if matters {
		if !field.empty() {
			r.warn(why.warning(field.at))
		}
		return
	}

	near := nearestClientName(name, slices.Concat(known, []string{"auth", "regions"}))
	switch {
	case near != "":
		r.warn(field.at.errorf("unknown key is ignored").WithFix("did you mean %s?", yamlName(near)))
	case inAuth && !field.empty():
		r.warn(field.at.errorf("unknown key under auth is ignored"))
	case inAuth:
		// In {...} a comma ends a value, so this key may be the tail of a secret, and must not be quoted.
		r.warn(Origin{File: field.at.File, Line: field.at.Line}.errorf("an unknown key without a value is ignored"))
	}
}

// addProfile fills the entry's gaps from the profile that it names. dir is the folder of the clouds.yaml.
func (r *reader) addProfile(entry *cloudEntry, dir string) error {
	name := cmp.Or(entry.settings["profile"], entry.settings["cloud"])
	if name.text == "" {
		return nil
	}
	profiles, err := r.profileEntries(dir)
	if err != nil {
		return err
	}
	layer, found := profiles[name.text]
	if !found {
		r.warn(name.at.errorf("no clouds-public.yaml has the profile %s", describe(name.text)).
			WithFix("put one beside this file, or copy its settings here"))
		return nil
	}

	profile := &cloudEntry{settings: values{}}
	if err := r.overlay(profile, layer); err != nil {
		return err
	}
	entry.settings.fill(profile.settings)
	return nil
}

// chooseRegion takes the query's region, or region_name, or else the first of regions, and applies that one's values.
func (r *reader) chooseRegion(entry *cloudEntry, q cloudsQuery) error {
	region := q.region
	if region.text == "" {
		region = entry.settings["region-name"]
	}

	switch {
	case entry.regions.empty():
	case q.viaConf:
		_, overrides, _ := findRegion(entry.regions, region) // a list that is not used need not be well formed
		if region.text == "" || !overrides.empty() {
			r.warn(entry.regions.at.errorf("has no effect through a cloud.conf").
				WithFix("set [Global] region there, with any values of that region"))
		}
	default:
		name, overrides, err := findRegion(entry.regions, region)
		if err != nil {
			return err
		}
		if err := r.overlay(entry, overrides); err != nil {
			return err
		}
		region = name
	}

	entry.settings["region-name"] = region
	return entry.settings.fillInRegion(region.text)
}

// fillInRegion replaces the placeholder for the region in auth_url and in the endpoint overrides.
func (v values) fillInRegion(region string) error {
	const placeholder = "{region_name}"
	names := []string{"auth-url"}
	for _, override := range clientOverrides() {
		names = append(names, override.name)
	}

	for _, name := range names {
		url := v[name]
		if !strings.Contains(url.text, placeholder) {
			continue
		}
		if region == "" {
			return url.at.errorf("holds %s, but no region is chosen", placeholder).WithFix("set region_name")
		}
		url.text = strings.ReplaceAll(url.text, placeholder, region)
		v[name] = url
	}
	return nil
}

// findRegion returns the wanted region of the list, or the first if none is wanted, with the values that it overrides.
// An item of the list is a name, or a mapping with name and values.
func findRegion(regions yamlField, wanted value) (name value, overrides yamlField, err error) {
	if regions.node.Kind != yaml.SequenceNode {
		return value{}, yamlField{}, regions.at.errorf(`must be a list, with "- " before each region`)
	}
	for _, node := range regions.node.Content {
		at := regions.at
		at.Line = node.Line
		item := yamlField{node: followAlias(node), at: at}
		fields := map[string]yamlField{"name": item}
		if item.node.Kind == yaml.MappingNode {
			fields, _ = item.fields() // fails only for other kinds
		}

		name, err = fields["name"].scalar()
		if err != nil || wanted.text == "" || wanted.text == name.text {
			return cmp.Or(wanted, name), fields["values"], err
		}
	}
	return wanted, yamlField{}, nil
}
