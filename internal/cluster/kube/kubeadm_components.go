package kube

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cleat/internal/cluster/bootstrap"
	"cleat/internal/fault"
)

// setComponents writes cleat's flags and volumes into kubeadm's ClusterConfiguration.
func setComponents(root *yaml.Node, want bootstrap.Components) error {
	apiServer := ensureField(root, "apiServer", yaml.MappingNode)
	if err := checkEncryptionStays(apiServer, want.APIServer); err != nil {
		return err
	}

	etcd := ensureField(root, "etcd", yaml.MappingNode)
	for stored, component := range map[*yaml.Node]bootstrap.Component{
		apiServer: want.APIServer,
		ensureField(root, "controllerManager", yaml.MappingNode): want.ControllerManager,
		ensureField(root, "scheduler", yaml.MappingNode):         want.Scheduler,
		ensureField(etcd, "local", yaml.MappingNode):             want.Etcd,
	} {
		if err := setComponent(stored, component); err != nil {
			return err
		}
	}
	return nil
}

// setComponent replaces what cleat has given a component. What somebody has added by hand stays, unless cleat now sets
// a flag of that name.
func setComponent(stored *yaml.Node, want bootstrap.Component) error {
	replaced := ownArguments(stored)
	for _, argument := range want.Arguments {
		replaced = append(replaced, argument.Name)
	}

	isReplaced := func(name string) bool { return slices.Contains(replaced, name) }
	if err := replaceItems(stored, "extraArgs", isReplaced, want.Arguments); err != nil {
		return err
	}
	isOwnVolume := func(name string) bool { return strings.HasPrefix(name, bootstrap.VolumePrefix) }
	if err := replaceItems(stored, "extraVolumes", isOwnVolume, want.Volumes); err != nil {
		return err
	}
	isOwnVariable := func(name string) bool { return name == bootstrap.OwnArgumentsVariable }
	return replaceItems(stored, "extraEnvs", isOwnVariable, want.Variables)
}

// ownArguments names the flags that cleat has given a component.
func ownArguments(component *yaml.Node) []string {
	return strings.Split(namedValue(component, "extraEnvs", bootstrap.OwnArgumentsVariable), ",")
}

// namedValue returns the value of the item of that name in a list of names and values, or "".
func namedValue(component *yaml.Node, list, name string) string {
	items := valueOf(component, list)
	if items == nil {
		return ""
	}
	for _, item := range items.Content {
		if textOf(item, "name") == name {
			return textOf(item, "value")
		}
	}
	return ""
}

// replaceItems removes items from a list by their names, and appends others.
func replaceItems[T any](component *yaml.Node, list string, remove func(name string) bool, add []T) error {
	var added yaml.Node
	if err := added.Encode(add); err != nil {
		return err
	}

	items := ensureField(component, list, yaml.SequenceNode)
	kept := slices.DeleteFunc(items.Content, func(item *yaml.Node) bool { return remove(textOf(item, "name")) })
	items.Content = slices.Concat(kept, added.Content)
	if len(items.Content) == 0 {
		removeKeys(component, list)
	}
	return nil
}

// checkEncryptionStays refuses to drop an encryption that is not cleat's own. The new API server could read no Secret.
func checkEncryptionStays(stored *yaml.Node, want bootstrap.Component) error {
	const flag = bootstrap.EncryptionFlag
	path := namedValue(stored, "extraArgs", flag)
	if path == "" || slices.Contains(want.Arguments, bootstrap.Argument{Name: flag, Value: path}) {
		return nil
	}
	const fix = "name the same file under apiServer.extraArgs in the spec, so that new servers can read the Secrets"
	if !slices.Contains(ownArguments(stored), flag) {
		return Permanent(fault.
			Errorf("the ConfigMap kubeadm-config gives the API server --%s=%s, which cleat did not put there", flag, path).
			WithSetting("apiServer.extraArgs").WithFix(fix))
	}

	specNamesAFile := slices.ContainsFunc(want.Arguments, func(a bootstrap.Argument) bool {
		return a.Name == flag && a.Value != bootstrap.EncryptionConfigPath
	})
	if path == bootstrap.EncryptionConfigPath || specNamesAFile {
		return nil
	}
	return Permanent(fault.Errorf("the API server has had --%s=%s, which the spec no longer names", flag, path).
		WithSetting("apiServer.extraArgs").
		WithFix(fix + "; or, if no Secret needs its keys, remove the flag from the ConfigMap kubeadm-config"))
}
