package machineset

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// maxKubeletSkew is how many minor versions a kubelet may be behind the API servers.
const maxKubeletSkew = 3

func compareVersions(a, b string) int {
	order, _ := version.MustParseGeneric(a).Compare(b) // Both have passed the validation of the spec.
	return order
}

// running returns the machines of one role that are, or may be, in the cluster, and whose version is known.
func (p *planner) running(role spec.Role) []state.Machine {
	var machines []state.Machine
	for _, m := range p.out.Machines {
		mayHaveRunInit := m.First && p.in.Resources[m.Name].HasServer
		hasStarted := m.Stage.Reached(state.Joined) || mayHaveRunInit
		if m.Role == role && hasStarted && !m.Stage.Reached(state.Leaving) && m.Inputs.KubernetesVersion != "" {
			machines = append(machines, m)
		}
	}
	return machines
}

// runningVersions returns the oldest and the newest version of Kubernetes on the running machines of one role.
func (p *planner) runningVersions(role spec.Role) (oldest, newest string, found bool) {
	var versions []string
	for _, m := range p.running(role) {
		versions = append(versions, m.Inputs.KubernetesVersion)
	}
	if len(versions) == 0 {
		return "", "", false
	}

	slices.SortFunc(versions, compareVersions)
	return versions[0], versions[len(versions)-1], true
}

// versionForNew returns the version of Kubernetes for a new server. Only a rolling update of the control plane
// upgrades the cluster, and no kubelet may be of a later minor version than any API server.
func (p *planner) versionForNew(role spec.Role, isReplacement bool) string {
	wanted := p.in.Spec.KubernetesVersion
	oldest, newest, found := p.runningVersions(spec.ControlPlane)
	upgradesControlPlane := role == spec.ControlPlane && isReplacement

	switch {
	case !found, upgradesControlPlane:
		return wanted
	case role == spec.ControlPlane:
		return newest
	case spec.Minor(oldest) != spec.Minor(wanted):
		return oldest
	default:
		return wanted
	}
}

// etcdVersionFor returns the etcdVersion of a new control plane server. A server that gets the running version of
// Kubernetes, and not the spec's, gets the etcd of the servers that run it too.
func (p *planner) etcdVersionFor(kubernetesVersion string) string {
	if kubernetesVersion == p.in.Spec.KubernetesVersion {
		return p.in.Spec.EtcdVersion
	}
	sameVersion, _ := find(p.running(spec.ControlPlane), func(m state.Machine) bool {
		return m.Inputs.KubernetesVersion == kubernetesVersion
	})
	return sameVersion.Inputs.EtcdVersion
}

// checkVersions holds the spec's version of Kubernetes to the version skew policy.
func (p *planner) checkVersions() {
	p.warnOfUnknownVersions()

	oldest, newest, found := p.runningVersions(spec.ControlPlane)
	if !found {
		return
	}
	oldestWorker, _, hasWorkers := p.runningVersions(spec.Worker)
	wanted := p.in.Spec.KubernetesVersion

	switch minor := spec.Minor(wanted); {
	case minor > spec.Minor(oldest)+1:
		p.addProblem(fault.
			Errorf("kubernetesVersion is %s, but the control plane runs %s, and no minor version may be skipped",
				wanted, oldest).
			WithSetting("kubernetesVersion").
			WithFix("go to 1.%d first", spec.Minor(oldest)+1))
	case minor < spec.Minor(newest):
		p.addProblem(fault.
			Errorf("kubernetesVersion is %s, but the control plane runs %s, and Kubernetes cannot go back a minor version",
				wanted, newest).
			WithSetting("kubernetesVersion").
			WithFix("put it back"))
	case hasWorkers && minor > spec.Minor(oldestWorker)+maxKubeletSkew:
		p.addProblem(fault.
			Errorf("kubernetesVersion is %s, but some nodes run %s, more than %d minor versions behind",
				wanted, oldestWorker, maxKubeletSkew).
			WithSetting("kubernetesVersion").
			WithFix("put it back to %s and update them first", newest))
	default:
		p.checkEtcdUpgrade()
	}
}

// warnOfUnknownVersions names the control plane servers that were recovered from the cloud, which shows no version.
func (p *planner) warnOfUnknownVersions() {
	for _, m := range p.out.Machines {
		inCluster := m.Stage.Reached(state.Joined) && !m.Stage.Reached(state.Leaving)
		if m.Role == spec.ControlPlane && inCluster && m.Inputs.KubernetesVersion == "" {
			p.out.Warnings = append(p.out.Warnings, fmt.Sprintf(
				"only the Kubernetes API can tell which version %s runs, so kubernetesVersion is not checked against it",
				m.Name))
		}
	}
}

// oldestEtcdOn returns the oldest release of etcd that a control plane machine may be running.
func oldestEtcdOn(m state.Machine) string {
	return cmp.Or(m.Inputs.EtcdVersion, spec.KubeadmEtcd(m.Inputs.KubernetesVersion))
}

// etcdUpgradeStart returns the release that every member must run before one of etcd 3.minor may join, as etcd's
// upgrade guides say. It returns "" if there is no such limit.
func etcdUpgradeStart(minor int) string {
	switch minor {
	case 6:
		return "3.5.20"
	case 7:
		return "3.6.11"
	default:
		return ""
	}
}

// checkEtcdUpgrade refuses a new minor version of etcd while a member is too old to share a cluster with it.
func (p *planner) checkEtcdUpgrade() {
	members := p.running(spec.ControlPlane)
	wantedMinor := spec.Minor(spec.KubeadmEtcd(p.in.Spec.KubernetesVersion))
	required := etcdUpgradeStart(wantedMinor)

	// Once one member is upgraded, the only way is forward.
	hasBegun := slices.ContainsFunc(members, func(m state.Machine) bool {
		return spec.Minor(oldestEtcdOn(m)) >= wantedMinor
	})
	if required == "" || hasBegun {
		return
	}

	tooOld, found := find(members, func(m state.Machine) bool { return compareVersions(oldestEtcdOn(m), required) < 0 })
	if found {
		p.addProblem(fault.
			Errorf("kubernetesVersion is %s, whose etcd 3.%d can join only members of %s or later, "+
				"and %s was made with an earlier one", p.in.Spec.KubernetesVersion, wantedMinor, required, tooOld.Name).
			WithSetting("kubernetesVersion").
			WithFix(`with kubernetesVersion at %s, set etcdVersion to %s and run "cleat rolling-update cluster --yes"; `+
				"then remove etcdVersion and go on", tooOld.Inputs.KubernetesVersion, required))
	}
}

// CheckVersions returns what keeps a cluster's machines from going to the spec's version of Kubernetes.
func CheckVersions(wanted *spec.Cluster, machines []state.Machine) []error {
	p := &planner{in: Input{Spec: wanted}, out: Result{Machines: machines}}
	p.checkVersions()
	return p.out.Problems
}
