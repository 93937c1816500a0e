package migrate

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"cleat/internal/config"
	"cleat/internal/installed"
)

type driverValues struct {
	Enabled    bool                   `json:"enabled"`
	Topology   *bool                  `json:"topology,omitempty"`
	Driver     csiDriverValues        `json:"driver,omitzero"`
	Controller driverControllerValues `json:"controller,omitzero"`
	Node       driverNodeValues       `json:"node,omitzero"`
	// StorageClasses and Snapshots.Classes turn the chart's own classes off, with null.
	StorageClasses map[string]*struct{} `json:"storageClasses,omitempty"`
	Snapshots      struct {
		Enabled bool                 `json:"enabled"`
		Classes map[string]*struct{} `json:"classes"`
	} `json:"snapshots,omitzero"`
	Sidecars sidecarsValues `json:"sidecars,omitzero"`
}

type csiDriverValues struct {
	VolumeLifecycleModes []storagev1.VolumeLifecycleMode `json:"volumeLifecycleModes,omitempty"`
	PodInfoOnMount       *bool                           `json:"podInfoOnMount,omitempty"`
}

type driverControllerValues struct {
	podValues
	Replicas         *int32   `json:"replicas,omitempty"`
	ControlPlaneOnly bool     `json:"controlPlaneOnly"`
	HostNetwork      bool     `json:"hostNetwork,omitempty"`
	PVCAnnotations   bool     `json:"pvcAnnotations,omitempty"`
	CloudNames       []string `json:"cloudNames,omitempty"`
	CloudSecrets     []string `json:"cloudSecrets,omitempty"`
}

type driverNodeValues struct {
	podValues
	KubeletDir string `json:"kubeletDir,omitempty"`
	Config     string `json:"config,omitempty"`
}

type sidecarsValues struct {
	Registry    string        `json:"registry,omitempty"`
	Provisioner sidecarValues `json:"provisioner,omitzero"`
	Attacher    sidecarValues `json:"attacher,omitzero"`
	Resizer     sidecarValues `json:"resizer,omitzero"`
	Snapshotter sidecarValues `json:"snapshotter,omitzero"`
	Registrar   sidecarValues `json:"registrar,omitzero"`
	Liveness    sidecarValues `json:"liveness,omitzero"`
}

type sidecarValues struct {
	Image     string                      `json:"image,omitempty"`
	ExtraArgs []string                    `json:"extraArgs,omitempty"`
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

func (p *planner) driverValuesOf(programs []installed.Program) driverValues {
	controller, _ := withRole(programs, roleDriverController)
	node, _ := withRole(programs, roleDriverNode)
	// The chart sets these flags itself, and the last three have no effect.
	ownFlags := []string{
		"endpoint", "cloud-config", "cloud-name", "cluster", "v", "with-topology", "pvc-annotations", "http-endpoint",
		"provide-controller-service", "provide-node-service", "nodeid", "node-service-no-os-client", "min-resync-period",
	}
	noClass := map[string]*struct{}{"cinder": nil}
	values := driverValues{
		Enabled: true, Topology: new(usesTopology(controller)), StorageClasses: noClass,
		Controller: p.driverControllerValuesOf(controller, ownFlags),
		Node:       p.driverNodeValuesOf(node, ownFlags),
		Sidecars:   p.sidecarsValuesOf(controller, node),
	}
	if stored := p.cluster.CSIDriver; stored != nil {
		values.Driver = csiDriverValues{
			VolumeLifecycleModes: stored.Spec.VolumeLifecycleModes, PodInfoOnMount: stored.Spec.PodInfoOnMount,
		}
	}
	_, hasSnapshotter := sidecarsOf(controller)["snapshotter"]
	values.Snapshots.Enabled, values.Snapshots.Classes = hasSnapshotter && p.cluster.HasSnapshotAPI, noClass
	return values
}

// usesTopology is false if the driver has it off, or the provisioner, which is where the peer's chart sets it.
func usesTopology(controller installed.Program) bool {
	provisioner := installed.Program{Container: sidecarsOf(controller)["provisioner"]}
	gates := strings.Split(provisioner.Flag("feature-gates"), ",")
	return controller.Flag("with-topology") != "false" && !slices.Contains(gates, "Topology=false")
}

func (p *planner) driverControllerValuesOf(controller installed.Program, ownFlags []string) driverControllerValues {
	values := driverControllerValues{
		podValues: p.podValuesOf(controller, ownFlags), Replicas: controller.Replicas,
		HostNetwork: controller.Pod.HostNetwork, PVCAnnotations: controller.Flag("pvc-annotations") == "true",
		CloudSecrets: p.classSecrets(controller.Meta.Namespace),
	}
	for i, file := range configPaths(controller) {
		if i > 0 { // the first is the chart's
			flag := installed.Flag{Name: "cloud-config", Value: file}
			values.ExtraArgs = append(values.ExtraArgs, p.argument(controller.Object(), flag))
		}
	}
	p.knownFlag(controller, "cloud-name")
	for _, flag := range controller.Flags() {
		if flag.Name == "cloud-name" {
			values.CloudNames = append(values.CloudNames, strings.Split(flag.Value, ",")...)
		}
	}
	return values
}

// classSecrets returns the Secrets that the sidecars read for the driver's StorageClasses. The chart can allow that
// only by name, and in its own namespace.
func (p *planner) classSecrets(namespace string) (names []string) {
	for _, class := range p.cluster.StorageClasses {
		for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
			prefix, isSecret := strings.CutSuffix(key, "-secret-name")
			readByKubelet := strings.HasPrefix(prefix, "csi.storage.k8s.io/node-")
			if class.Provisioner != driverName || !isSecret || readByKubelet {
				continue
			}
			name := class.Parameters[key]
			if class.Parameters[prefix+"-secret-namespace"] != namespace || strings.Contains(name, "$") {
				p.blockf("The StorageClass %s names a Secret outside %s, or by a template, which cleat's chart cannot "+
					"let the sidecars read. Use --migrate in-place.", class.Name, namespace)
			}
			names = appendOnce(names, name)
		}
	}
	return names
}

func (p *planner) driverNodeValuesOf(node installed.Program, ownFlags []string) driverNodeValues {
	values := driverNodeValues{podValues: p.podValuesOf(node, ownFlags), Config: p.nodeConfig(node)}
	if values.Tolerations == nil {
		values.Tolerations = []corev1.Toleration{} // the chart's default tolerates everything
	}
	if values.DNSPolicy == corev1.DNSClusterFirstWithHostNet {
		values.DNSPolicy = "" // the default of the peer's chart; node pods no longer look up the cloud's names
	}
	for _, mount := range node.Container.VolumeMounts {
		volume := volumeNamed(node.Pod, mount.Name)
		isShared := mount.MountPropagation != nil && *mount.MountPropagation == corev1.MountPropagationBidirectional
		if isShared && volume != nil && volume.HostPath != nil && values.KubeletDir == "" {
			values.KubeletDir = path.Clean(volume.HostPath.Path)
		}
	}
	return values
}

// nodeConfig returns the settings of [Metadata] and [BlockStorage] in the node pods' files. In cleat's chart those pods
// get nothing else.
func (p *planner) nodeConfig(node installed.Program) string {
	var carried config.ConfFile
	for _, name := range configPaths(node) {
		content, found := p.secretFile(node, name)
		if !found {
			content = p.CloudConfig
		}
		if content == nil {
			p.blockf("%s reads %s, which is in no Secret, and its [Metadata] and [BlockStorage] must be carried over. "+
				"Give the doctor a copy of that file with --cloud-config.", node.Object(), name)
			continue
		}

		file, err := config.ParseConfFile(name, content)
		if errors.Is(err, config.ErrNotConf) {
			continue // a clouds.yaml or an openrc file has no such sections
		}
		if err != nil {
			p.blockf("The file %s of %s is no valid cloud.conf. Check it with cleat doctor --cloud-config.",
				name, node.Object())
			continue
		}
		copyNodeSettings(&carried, file)
	}
	return carried.String()
}

// copyNodeSettings copies what a file sets in [Metadata] and [BlockStorage]. Defaults are left out.
func copyNodeSettings(to, from *config.ConfFile) {
	for _, setting := range from.Settings().Settings() {
		isForNodes := setting.Section == "Metadata" || setting.Section == "BlockStorage"
		if isForNodes && setting.Origin != (config.Origin{}) {
			to.Set(setting.Section, setting.Key, setting.Value)
		}
	}
}

// sidecarsOf returns the sidecars of some programs, by their keys in the chart's values.
func sidecarsOf(programs ...installed.Program) map[string]corev1.Container {
	sidecars := map[string]corev1.Container{}
	for _, program := range programs {
		for _, container := range program.Pod.Containers {
			if key := sidecarOf(container); key != "" {
				sidecars[key] = container
			}
		}
	}
	return sidecars
}

func (p *planner) sidecarsValuesOf(controller, node installed.Program) sidecarsValues {
	sidecars := sidecarsOf(controller, node)
	values := sidecarsValues{Registry: p.mirrorOf(sidecars)}
	fields := map[string]*sidecarValues{
		"provisioner": &values.Provisioner, "attacher": &values.Attacher, "resizer": &values.Resizer,
		"snapshotter": &values.Snapshotter, "registrar": &values.Registrar, "liveness": &values.Liveness,
	}
	for _, key := range slices.Sorted(maps.Keys(sidecars)) {
		container, field := sidecars[key], fields[key]
		field.Resources = withRequests(container.Resources)
		if values.Registry != "" {
			field.Image = strings.TrimPrefix(container.Image, values.Registry+"/")
		}
		for _, flag := range installed.FlagsOf(container) {
			if extra, isExtra := extraSidecarFlag(flag); isExtra {
				field.ExtraArgs = append(field.ExtraArgs, p.argument("The sidecar "+container.Name, extra))
			}
		}
	}
	return values
}

// mirrorOf returns the registry of the sidecars, or "" for the public one. A mirror may lack the versions that the
// chart names, and a registrar that cannot be pulled leaves every Node without its driver. So the running images stay.
func (p *planner) mirrorOf(sidecars map[string]corev1.Container) string {
	var registries []string
	for _, key := range slices.Sorted(maps.Keys(sidecars)) {
		image := sidecars[key].Image
		if strings.Contains(image, "cleat") && !strings.Contains(image, key) {
			p.blockf("The sidecar %s has cleat's image. Repair that with --migrate in-place first.", sidecars[key].Name)
		}
		registry, _, _ := strings.Cut(image, "/")
		registries = appendOnce(registries, registry)
	}

	switch {
	case len(registries) > 1:
		p.blockf("The driver's sidecars come from %s, and cleat's chart takes them from one registry. "+
			"Give them one first, or use --migrate in-place.", strings.Join(registries, " and "))
	case len(registries) == 1 && registries[0] != "registry.k8s.io" && registries[0] != "k8s.gcr.io":
		p.warnf("The sidecars keep their images from %s. When that has the chart's versions, remove the images "+
			"from csi.sidecars.", registries[0])
		return registries[0]
	}
	return ""
}

// extraSidecarFlag returns what is left of a sidecar's flag without that which the chart sets itself.
func extraSidecarFlag(flag installed.Flag) (extra installed.Flag, isExtra bool) {
	own := []string{
		"v", "csi-address", "kubelet-registration-path", "leader-election", "leader-election-namespace", "health-port",
		"http-endpoint", "extra-create-metadata",
	}
	usual := []string{"timeout=3m", "default-fstype=ext4", "handle-volume-inuse-error=false"}
	if flag.Name == "feature-gates" {
		isTopology := func(gate string) bool { return strings.HasPrefix(gate, "Topology=") }
		flag.Value = strings.Join(slices.DeleteFunc(strings.Split(flag.Value, ","), isTopology), ",")
		return flag, flag.Value != ""
	}
	return flag, !slices.Contains(own, flag.Name) && !slices.Contains(usual, flag.Name+"="+flag.Value)
}
