package migrate

import (
	"bytes"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/installed"
)

// sharedValues are those that the controller and the driver have in common within one release of cleat's chart.
type sharedValues struct {
	ClusterName string      `json:"clusterName"`
	Cloud       cloudValues `json:"cloud"`
}

type cloudValues struct {
	// SecretName is empty if the file comes from one of the volumes.
	SecretName   string               `json:"secretName"`
	Key          string               `json:"key"`
	MountPath    string               `json:"mountPath"`
	Env          []corev1.EnvVar      `json:"env,omitempty"`
	Volumes      []corev1.Volume      `json:"volumes,omitempty"`
	VolumeMounts []corev1.VolumeMount `json:"volumeMounts,omitempty"`
}

// sharedValuesOf reads how a program that calls the cloud gets its settings.
func (p *planner) sharedValuesOf(program installed.Program) sharedValues {
	p.knownFlag(program, clusterNameFlag(program.Kind))
	p.knownFlag(program, "cloud-config")
	values := sharedValues{ClusterName: clusterNameOf(program)}
	files := configPaths(program)
	if len(files) == 0 {
		p.blockf("%s has no --cloud-config, which cleat's chart needs. Use --migrate in-place.", program.Object())
		return values
	}
	file := files[0]
	configMount, volume := mountOf(program, file)
	if volume == nil || volume.EmptyDir != nil {
		p.blockf("%s gets %s from its image or from another container, which cleat's chart cannot do. "+
			"Put the file into a Secret first, or use --migrate in-place.", program.Object(), file)
		return values
	}

	cloud := cloudValues{MountPath: path.Dir(file), Key: path.Base(file), Env: p.environmentOf(program)}
	isWholeSecret := volume.Secret != nil && len(volume.Secret.Items) == 0 && configMount.SubPath == ""
	if isWholeSecret {
		cloud.SecretName = volume.Secret.SecretName
	}
	for _, mount := range program.Container.VolumeMounts {
		chartMountsIt := isWholeSecret && mount.MountPath == configMount.MountPath
		if !chartMountsIt && p.isNeeded(program, mount) {
			p.carryMount(&cloud, program, mount)
		}
	}
	values.Cloud = cloud
	return values
}

// configPaths returns the files of --cloud-config. The driver takes several.
func configPaths(program installed.Program) (paths []string) {
	for _, flag := range program.Flags() {
		switch {
		case flag.Name != "cloud-config" || flag.Value == "":
		case program.Kind == installed.Controller:
			paths = []string{path.Clean(flag.Value)}
		default:
			for file := range strings.SplitSeq(flag.Value, ",") {
				paths = append(paths, path.Clean(file))
			}
		}
	}
	return paths
}

func volumeNamed(pod corev1.PodSpec, name string) *corev1.Volume {
	if i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return &pod.Volumes[i]
	}
	return nil
}

// mountOf returns the mount that holds a file, and its volume. The volume is nil if the file is in the image.
func mountOf(program installed.Program, file string) (found corev1.VolumeMount, volume *corev1.Volume) {
	for _, mount := range program.Container.VolumeMounts {
		holdsFile := strings.HasPrefix(file+"/", path.Clean(mount.MountPath)+"/")
		if holdsFile && len(mount.MountPath) > len(found.MountPath) {
			found = mount
		}
	}
	return found, volumeNamed(program.Pod, found.Name)
}

// secretFile returns the content of a file that a program mounts from a Secret.
func (p *planner) secretFile(program installed.Program, file string) (content []byte, found bool) {
	mount, volume := mountOf(program, file)
	if volume == nil || volume.Secret == nil {
		return nil, false
	}
	key := strings.TrimPrefix(path.Join(mount.SubPath, strings.TrimPrefix(file, path.Clean(mount.MountPath))), "/")
	if i := slices.IndexFunc(volume.Secret.Items, func(item corev1.KeyToPath) bool { return item.Path == key }); i >= 0 {
		key = volume.Secret.Items[i].Key
	}
	content, found = p.cluster.Secrets[program.Meta.Namespace+"/"+volume.Secret.SecretName][key]
	return content, found
}

// isNeeded reports whether cleat may read from a mount. The peer's charts mount three folders of the Node by default,
// one of them with the cluster's keys. Such a folder is left out only if nothing is seen to name it.
func (p *planner) isNeeded(program installed.Program, mount corev1.VolumeMount) bool {
	folder := path.Clean(mount.MountPath)
	byDefault := []string{"/etc/kubernetes/pki", "/usr/libexec/kubernetes/kubelet-plugins/volume/exec", "/etc/cacert"}
	if volume := volumeNamed(program.Pod, mount.Name); volume == nil || volume.EmptyDir != nil {
		return false // the driver's socket, or what another container would have filled
	}
	if !slices.Contains(byDefault, folder) {
		return true
	}

	for _, file := range configPaths(program) {
		if _, isKnown := p.secretFile(program, file); !isKnown {
			return true
		}
	}
	var texts [][]byte
	for _, key := range secretsMounted([]installed.Program{program}) {
		for _, content := range p.cluster.Secrets[key] {
			texts = append(texts, content)
		}
	}
	for _, flag := range program.Flags() {
		texts = append(texts, []byte(flag.Value))
	}
	for _, variable := range program.Container.Env {
		texts = append(texts, []byte(variable.Value))
	}
	return slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Contains(text, []byte(folder)) })
}

func (p *planner) carryMount(cloud *cloudValues, program installed.Program, mount corev1.VolumeMount) {
	volume := *volumeNamed(program.Pod, mount.Name)
	if volume.Name == "cloud-config" || volume.Name == "socket" { // the chart has volumes of these names
		volume.Name += "-files"
		mount.Name = volume.Name
	}
	cloud.VolumeMounts = append(cloud.VolumeMounts, mount)
	if !slices.ContainsFunc(cloud.Volumes, func(other corev1.Volume) bool { return other.Name == volume.Name }) {
		cloud.Volumes = append(cloud.Volumes, volume)
	}

	context := program.Pod.SecurityContext
	ranAsCleatDoes := context != nil && context.RunAsUser != nil && *context.RunAsUser == 1001
	if volume.HostPath != nil && !ranAsCleatDoes {
		p.warnf("cleat's %s runs as user 1001, who must be able to read what it needs in %s on the Nodes.",
			nounOf(program.Kind), volume.HostPath.Path)
	}
}

// environmentOf carries over the variables that refer to a Secret or ConfigMap, and those that are known to hold no
// secret. The value of any other is never printed.
func (p *planner) environmentOf(program installed.Program) (carried []corev1.EnvVar) {
	harmless := []string{
		"OS_CCM_REGIONAL", "OS_CLOUD", "OS_CLIENT_CONFIG_FILE", "OS_REGION_NAME", "OS_CACERT", "SSL_CERT_FILE",
		"SSL_CERT_DIR", "NO_PROXY", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "TZ", "GOMEMLIMIT", "GOMAXPROCS",
	}
	words := strings.Join(slices.Concat(program.Container.Command, program.Container.Args), " ")
	for _, variable := range program.Container.Env {
		name := strings.ToUpper(variable.Name)
		isProxy := name == "HTTP_PROXY" || name == "HTTPS_PROXY"
		isOpenProxy := isProxy && !strings.Contains(variable.Value, "@")
		switch {
		case variable.ValueFrom != nil, slices.Contains(harmless, name), isOpenProxy:
			carried = append(carried, variable)
		case !strings.Contains(words, "$("+variable.Name+")"): // a flag's value is carried with the flag
			p.warnf("The variable %s of %s is not carried over, since its value may be a secret. If it is needed, "+
				"add it to cloud.env in the values below.", variable.Name, program.Object())
		}
	}
	return carried
}
