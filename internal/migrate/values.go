package migrate

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"cleat/internal/installed"
)

// chartValues are the values of cleat's chart that carry a running installation over.
type chartValues struct {
	sharedValues
	Image            string            `json:"image"`
	ImagePullPolicy  corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSecrets []string          `json:"imagePullSecrets,omitempty"`
	LogLevel         int               `json:"logLevel,omitempty"`
	Controller       controllerValues  `json:"controller"`
	CSI              driverValues      `json:"csi"`
	Monitoring       struct {
		Metrics bool `json:"metrics"`
	} `json:"monitoring,omitzero"`
}

// podValues are those that each of the three workloads has.
type podValues struct {
	ExtraArgs         []string                    `json:"extraArgs,omitempty"`
	NodeSelector      map[string]string           `json:"nodeSelector,omitempty"`
	Tolerations       []corev1.Toleration         `json:"tolerations,omitzero"`
	Affinity          *corev1.Affinity            `json:"affinity,omitempty"`
	PriorityClassName string                      `json:"priorityClassName,omitempty"`
	DNSPolicy         corev1.DNSPolicy            `json:"dnsPolicy,omitempty"`
	DNSConfig         *corev1.PodDNSConfig        `json:"dnsConfig,omitempty"`
	HostAliases       []corev1.HostAlias          `json:"hostAliases,omitempty"`
	PodLabels         map[string]string           `json:"podLabels,omitempty"`
	Resources         corev1.ResourceRequirements `json:"resources,omitzero"`
}

type controllerValues struct {
	podValues
	Enabled          bool   `json:"enabled"`
	Replicas         *int32 `json:"replicas,omitempty"`
	Port             int    `json:"port,omitempty"`
	ClusterCIDR      string `json:"clusterCIDR,omitempty"`
	ControlPlaneOnly *bool  `json:"controlPlaneOnly,omitempty"`
}

func (p *planner) chartValuesOf(next successor) chartValues {
	values := chartValues{sharedValues: next.parts[0].shared, Image: p.Image.String()}
	for _, part := range next.parts {
		if part.kind == installed.Controller {
			controller, _ := withRole(part.programs, roleController)
			values.Controller = p.controllerValuesOf(controller)
		} else {
			values.CSI = p.driverValuesOf(part.programs)
		}
		for _, object := range part.release.current().Objects {
			if strings.HasSuffix(object.Kind, "Monitor") {
				p.warnf("The %s %s is not carried over. Set monitoring.serviceMonitor and monitoring.labels to have "+
					"Prometheus find cleat.", object.Kind, object.Name)
			}
		}
	}

	const maxLogLevel = 10
	for _, program := range next.predecessors() {
		level, _ := strconv.Atoi(program.Flag("v")) // without the flag it is 0
		values.LogLevel = min(max(values.LogLevel, level), maxLogLevel)
		values.Monitoring.Metrics = values.Monitoring.Metrics || servesMetrics(program)
		for _, secret := range program.Pod.ImagePullSecrets {
			values.ImagePullSecrets = appendOnce(values.ImagePullSecrets, secret.Name)
		}
		if program.Container.ImagePullPolicy == corev1.PullNever {
			values.ImagePullPolicy = corev1.PullNever
		}
	}
	return values
}

func servesMetrics(program installed.Program) bool {
	if program.Kind == installed.Controller {
		return !slices.Contains([]string{"127.0.0.1", "::1"}, program.Flag("bind-address"))
	}
	return program.Flag("http-endpoint") != ""
}

func (p *planner) controllerValuesOf(controller installed.Program) controllerValues {
	// The chart sets these flags itself. Its role allows only the usual Lease, and no tokens for other accounts.
	ownFlags := []string{
		"cloud-config", "cloud-provider", "cluster-name", "cluster-cidr", "v", "bind-address", "secure-port",
		"use-service-account-credentials", "leader-elect", "leader-elect-resource-name", "leader-elect-resource-namespace",
	}
	values := controllerValues{
		podValues: p.podValuesOf(controller, ownFlags), Enabled: true, Replicas: controller.Replicas,
		ClusterCIDR: strings.ReplaceAll(p.knownFlag(controller, "cluster-cidr"), " ", ""), ControlPlaneOnly: new(false),
	}
	if values.Replicas == nil {
		values.Replicas = new(p.replicasFor(controller.Pod))
	}

	const usualPort, sparePort = "10258", 10268
	if securePort(controller) == usualPort {
		values.Port = sparePort
		p.warnf("cleat's controller serves health and metrics on port %d of its Node, since the old one holds %s "+
			"while both run.", sparePort, usualPort)
	}
	return values
}

// replicasFor returns 2 in the place of a DaemonSet, or 1 if two would not find a Node each.
func (p *planner) replicasFor(pod corev1.PodSpec) int32 {
	const usual = 2
	wanted := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod})
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	var fitting int32
	for _, node := range p.cluster.Nodes {
		matches, _ := wanted.Match(node) // the API server has validated the terms
		if matches && !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, isReady) {
			fitting++
		}
	}
	return max(1, min(fitting, usual))
}

// podValuesOf carries over where a pod runs and how, and every flag that is not among the chart's own.
func (p *planner) podValuesOf(program installed.Program, ownFlags []string) podValues {
	pod := program.Pod
	values := podValues{
		NodeSelector: pod.NodeSelector, Tolerations: pod.Tolerations, PriorityClassName: pod.PriorityClassName,
		DNSConfig: pod.DNSConfig, HostAliases: pod.HostAliases, Resources: withRequests(program.Container.Resources),
		PodLabels: maps.Clone(program.Template.Labels),
	}
	maps.DeleteFunc(values.PodLabels, func(key, _ string) bool {
		ofThePeersChart := slices.Contains([]string{"app", "component", "release", "chart", "heritage"}, key)
		return ofThePeersChart || strings.HasPrefix(key, "app.kubernetes.io/") || key == "helm.sh/chart"
	})
	for _, flag := range program.Flags() {
		if !slices.Contains(ownFlags, flag.Name) {
			values.ExtraArgs = append(values.ExtraArgs, p.argument(program.Object(), flag))
		}
	}

	// On the host's network, ClusterFirst means the Node's resolver, which is the chart's default.
	usesNodesResolver := pod.HostNetwork && (pod.DNSPolicy == corev1.DNSClusterFirst || pod.DNSPolicy == "")
	if !usesNodesResolver {
		values.DNSPolicy = pod.DNSPolicy
	}
	if pod.Affinity != nil && pod.Affinity.NodeAffinity != nil {
		values.Affinity = &corev1.Affinity{NodeAffinity: pod.Affinity.NodeAffinity}
	}
	if lost := leftBehind(program); len(lost) > 0 {
		p.warnf("This is not carried over from %s: %s.", program.Object(), strings.Join(lost, "; "))
	}
	return values
}

// withRequests gives each limit a request, as the API server does. Otherwise the chart's default request would apply,
// and might be above the limit.
func withRequests(resources corev1.ResourceRequirements) corev1.ResourceRequirements {
	if len(resources.Limits) == 0 {
		return corev1.ResourceRequirements{Requests: resources.Requests}
	}
	requests := maps.Clone(resources.Limits)
	maps.Copy(requests, resources.Requests)
	return corev1.ResourceRequirements{Requests: requests, Limits: resources.Limits}
}

// leftBehind lists what a pod has that the values do not get.
func leftBehind(program installed.Program) (lost []string) {
	pod := program.Pod
	for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
		if container.Name != program.Container.Name && sidecarOf(container) == "" {
			lost = append(lost, "the container "+container.Name)
		}
	}
	hasPodAffinity := pod.Affinity != nil && (pod.Affinity.PodAffinity != nil || pod.Affinity.PodAntiAffinity != nil)
	if hasPodAffinity || len(pod.TopologySpreadConstraints) > 0 {
		lost = append(lost, "pod affinity and spread constraints, which select the old pods")
	}
	if len(program.Container.EnvFrom) > 0 {
		lost = append(lost, "envFrom (name each variable in cloud.env)")
	}
	for _, key := range slices.Sorted(maps.Keys(program.Template.Annotations)) {
		if !strings.HasPrefix(key, "checksum/") && !strings.HasPrefix(key, "kubectl.kubernetes.io/") {
			lost = append(lost, "the pod annotation "+key)
		}
	}
	return lost
}

// argument writes a flag so that the kubelet expands nothing in it.
func (p *planner) argument(object string, flag installed.Flag) string {
	if flag.Unknown {
		p.blockUnknown(object, flag)
	}
	return "--" + flag.Name + "=" + strings.ReplaceAll(flag.Value, "$", "$$")
}

// knownFlag returns a flag's value, and blocks the move if that cannot be read from the workload.
func (p *planner) knownFlag(program installed.Program, name string) string {
	for _, flag := range program.Flags() {
		if flag.Name == name && flag.Unknown {
			p.blockUnknown(program.Object(), flag)
		}
	}
	return program.Flag(name)
}

func (p *planner) blockUnknown(object string, flag installed.Flag) {
	p.blockf("%s takes --%s from a variable whose value is not in the workload. Write the value into the release "+
		"first, or use --migrate in-place.", object, flag.Name)
}
