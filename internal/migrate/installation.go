package migrate

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/installed"
)

// Method is how a program is installed.
type Method string

// The methods.
const (
	// ByHelm is a chart of the peer, on its own, inside another chart, or rendered by a tool.
	ByHelm      Method = "helm"
	ByCleat     Method = "cleat-chart"
	ByKops      Method = "kops"
	ByManifests Method = "manifests"
)

// Product is whose program an image holds, as far as names and the marks of a move show.
type Product string

// The products.
const (
	Cleat   Product = "cleat"
	Peer    Product = "cloud-provider-openstack"
	Unknown Product = "unknown"
)

// previousImageKey is the annotation in which a move notes, on a workload without a release, the image to go back to.
const previousImageKey = "cleat.v1/previous-image"

// Installation says how one workload came to be.
type Installation struct {
	// Program is "controller" or "driver".
	Program string  `json:"program"`
	Object  string  `json:"object"`
	Image   string  `json:"image"`
	Runs    Product `json:"runs"`
	Method  Method  `json:"method"`
	// Release is the Helm release, as "namespace/name".
	Release string `json:"release,omitempty"`
	// ManagedBy is what would undo a change that is made in the cluster.
	ManagedBy string `json:"managedBy,omitempty"`

	program installed.Program
	// release is nil if there is none, or it could not be read.
	release *Release
	// source says where ManagedBy has the definition.
	source string
}

// Installations describes each workload of the controller and the driver.
func (c *Cluster) Installations() []Installation {
	all := []Installation{}
	for _, program := range c.Programs {
		i := Installation{
			Program: nounOf(program.Kind), Object: program.Object(), Image: program.Container.Image, program: program,
		}
		if namespace, name := releaseOf(program.Meta); name != "" {
			i.Release, i.release = namespace+"/"+name, c.release(namespace, name)
		}
		i.Runs = productOf(program, i.release)
		i.Method = i.method()
		i.ManagedBy, i.source = i.manager(c.isOfClusterAPI())
		if i.Method == ByHelm && i.Release == "" && i.ManagedBy == "" { // "helm template | kubectl apply"
			i.Method = ByManifests
		}
		all = append(all, i)
	}
	return all
}

// String says in a few words what runs, and how it is installed.
func (i Installation) String() string {
	return "the " + i.Program + " is " + i.what() + ", from " + i.how(i.Release)
}

// Summary says on one short line what a cluster runs, and how that is installed.
func Summary(all []Installation) string {
	var products, lines []string
	ways := map[string][]string{}
	for _, i := range all {
		products = appendOnce(products, i.what())
		_, release, _ := strings.Cut(i.Release, "/")
		ways[i.what()] = appendOnce(ways[i.what()], i.how(release))
	}
	for _, product := range products {
		lines = append(lines, product+", from "+strings.Join(ways[product], " and "))
	}
	return strings.Join(lines, "; ")
}

func (i Installation) what() string {
	if i.Runs == Unknown {
		return i.Image
	}
	return string(i.Runs)
}

func (i Installation) how(release string) string {
	how := map[Method]string{ByHelm: "a Helm chart", ByKops: "kops", ByManifests: "manifests"}[i.Method]
	if release != "" {
		how = "the Helm release " + release
	}
	if i.ManagedBy != "" && i.Method != ByKops {
		how += " (managed by " + i.ManagedBy + ")"
	}
	return how
}

func nounOf(kind installed.Kind) string {
	if kind == installed.Controller {
		return "controller"
	}
	return "driver"
}

// releaseOf returns the Helm release of a workload, or an empty name.
func releaseOf(meta metav1.ObjectMeta) (namespace, name string) {
	name = meta.Annotations[releaseNameKey]
	if name == "" && meta.Annotations[hookKey] != "" { // Helm does not mark hooks as its own
		name = cmp.Or(meta.Labels["app.kubernetes.io/instance"], meta.Labels["release"])
	}
	return cmp.Or(meta.Annotations[releaseNamespaceKey], meta.Namespace), name
}

// programsOf returns the programs that a release runs now.
func (c *Cluster) programsOf(release *Release) []installed.Program {
	return slices.DeleteFunc(slices.Clone(c.Programs), func(program installed.Program) bool {
		namespace, name := releaseOf(program.Meta)
		return namespace != release.Namespace || name != release.Name
	})
}

// startsAsCleat reports whether the command is "cleat", which no image of the peer has.
func startsAsCleat(program installed.Program) bool {
	words := slices.Concat(program.Container.Command, program.Container.Args)
	return len(words) > 0 && path.Base(words[0]) == "cleat"
}

// productOf tells cleat from the peer. The release may be nil.
func productOf(program installed.Program, release *Release) Product {
	image := program.Container.Image
	var movedTo []string
	if release != nil {
		for _, revision := range release.Revisions {
			if revision.Description == movedInPlace && len(revision.Programs) > 0 {
				movedTo = append(movedTo, revision.Programs[0].Container.Image)
			}
		}
	}
	hasSameName := func(other string) bool { return installed.ImageName(other) == installed.ImageName(image) }
	previous := program.Meta.Annotations[previousImageKey]
	wasMoved := previous != "" && previous != image

	switch {
	case startsAsCleat(program), strings.Contains(image, "cleat"), slices.Contains(movedTo, image):
		return Cleat
	case strings.HasPrefix(installed.ImageName(image), string(program.Kind)):
		return Peer
	case wasMoved, slices.ContainsFunc(movedTo, hasSameName):
		return Cleat
	}
	return Unknown
}

func (i Installation) method() Method {
	labels := i.program.Meta.Labels
	chart := cmp.Or(labels["helm.sh/chart"], labels["chart"])
	hasPeersLabel := strings.HasPrefix(chart, peerControllerChart+"-") || strings.HasPrefix(chart, peerDriverChart+"-")
	inPeersRelease := i.release != nil && kindOfChart(i.release.current().Chart) != ""
	// Without the release at hand, the label is all that could tell the peer's chart from another.
	inUnreadRelease := i.Release != "" && i.release == nil

	switch {
	case labels["addon.kops.k8s.io/name"] != "", strings.HasSuffix(labels["k8s-addon"], "openstack.addons.k8s.io"):
		return ByKops
	case i.Release != "" && startsAsCleat(i.program):
		return ByCleat
	case hasPeersLabel, inPeersRelease, inUnreadRelease:
		return ByHelm
	}
	return ByManifests
}

// manager returns the tool that keeps a workload as its own definition says, and where that definition is.
func (i Installation) manager(clusterAPI bool) (name, source string) {
	meta := i.program.Meta
	wroteIt := func(prefix string) bool {
		return slices.ContainsFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return strings.HasPrefix(entry.Manager, prefix)
		})
	}
	fluxObject := func(group string) string { return meta.Labels[group+"/namespace"] + "/" + meta.Labels[group+"/name"] }

	switch {
	case i.Method == ByKops:
		return "kops", "the cluster's spec"
	case meta.Labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux", "Git, in spec.values of the HelmRelease " + fluxObject("helm.toolkit.fluxcd.io")
	case meta.Labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return "Flux", "Git, in the source of the Kustomization " + fluxObject("kustomize.toolkit.fluxcd.io")
	case meta.Annotations["argocd.argoproj.io/tracking-id"] != "", wroteIt("argocd"):
		return "Argo CD", "Git, in the source of Argo CD's Application"
	case meta.Annotations["objectset.rio.cattle.io/id"] != "":
		return "Rancher", "the Fleet bundle or the server's manifest that defines it"
	case meta.Labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		return "the add-on manager", "the manifest in the add-on manager's directory"
	// Cluster API's add-on controllers leave no label. Their programs are called "manager", and so are their writes.
	case clusterAPI && (wroteIt("manager") || wroteIt("capi")):
		return "Cluster API", i.clusterAPISource()
	case clusterAPI && slices.Contains([]string{"ccm-openstack", "csi-cinder"}, meta.Annotations[releaseNameKey]):
		return "Cluster API", "the management cluster, in spec.valuesSources of the HelmRelease of addons.stackhpc.com " +
			"(with capi-helm-charts, under addons.openstack.ccm.values or addons.openstack.csiCinder.values)"
	}
	return i.parentChart()
}

func (i Installation) clusterAPISource() string {
	if i.Release != "" {
		return "the management cluster, in spec.valuesTemplate of the HelmChartProxy"
	}
	return "the management cluster, in the ConfigMap or Secret that the ClusterResourceSet names " +
		"(with the strategy ApplyOnce, that reaches only new clusters: apply it to this one with kubectl too)"
}

// parentChart is manager for a workload in the release of a chart that is neither the peer's nor cleat's.
func (i Installation) parentChart() (name, source string) {
	if i.release == nil {
		return "", ""
	}
	chart := i.release.current().Chart
	switch {
	case kindOfChart(chart) != "", chart == cleatChart, chart == retiredChart:
		return "", ""
	case i.Method == ByHelm:
		return "the chart " + chart, "the values of the release " + i.Release + ", under the name of that dependency"
	}
	return "the chart " + chart, "that chart, or the values of the release " + i.Release
}

func (c *Cluster) isOfClusterAPI() bool {
	return slices.ContainsFunc(c.Nodes, func(node *corev1.Node) bool {
		return node.Annotations["cluster.x-k8s.io/cluster-name"] != ""
	})
}

// warnOfClusterAPI is for commands that change the cluster itself, where an add-on controller has left no trace.
func (p *planner) warnOfClusterAPI() {
	if p.cluster.isOfClusterAPI() {
		p.warnf("Cluster API made this cluster. If a HelmChartProxy, HelmRelease or ClusterResourceSet in the " +
			"management cluster installs these programs, make the change there, or it will be undone.")
	}
}
