package spec

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"mvdan.cc/sh/v3/syntax"

	"cleat/internal/fault"
)

// GroupField names a field of a group in errors and diffs, as in "groups[nodes].count".
func GroupField(group, field string) string { return "groups[" + group + "]." + field }

// faultIn starts the error about one of the group's fields. The problem is formatted as by fmt.Sprintf.
func (g Group) faultIn(field, format string, args ...any) *fault.Error {
	return fault.Errorf("group %q: %s", g.Name, fmt.Sprintf(format, args...)).WithSetting(GroupField(g.Name, field))
}

func (g Group) check(p *Problems, c *Cluster) {
	serverPrefix := c.ShortName() + "-" + g.Name
	if len(validation.IsDNS1123Label(g.Name)) > 0 {
		p.Add(g.faultIn("name", "its name is not valid").WithFix("use lower-case letters, digits and '-'"))
	} else if len(serverPrefix) > maxServerPrefix {
		p.Add(g.faultIn("name", "its servers' names would start with %q, which is over %d characters",
			serverPrefix, maxServerPrefix).
			WithFix("shorten the group's name or the cluster's"))
	}

	switch {
	case g.Role != ControlPlane && g.Role != Worker:
		p.Add(g.faultIn("role", "role is %q", g.Role).WithFix("use %s or %s", ControlPlane, Worker))
	case g.Role == ControlPlane && !slices.Contains([]int{1, 3, 5}, g.Count):
		p.Add(g.faultIn("count", "count is %d", g.Count).WithFix("use 1, 3 or 5, since etcd needs a majority"))
	case g.Count < 0 || g.Count > maxCount:
		p.Add(g.faultIn("count", "count is %d", g.Count).WithFix("use 0 to %d", maxCount))
	}

	g.checkServers(p)
	g.checkLabels(p)
	g.checkTaints(p)
	g.checkSurge(p)
	g.checkSoftware(p)
	g.checkKubelet(p)
}

func (g Group) checkSurge(p *Problems) {
	switch {
	case g.Surge() < 1:
		p.Add(g.faultIn("maxSurge", "maxSurge is %d", g.Surge()).
			WithFix("use 1 or more, since a server leaves only once its successor is Ready"))
	case g.Surge() > 1 && g.Role == ControlPlane:
		p.Add(g.faultIn("maxSurge", "etcd takes one new member at a time").WithFix("remove maxSurge"))
	}
}

// packageName is Debian's syntax for NAME[:ARCHITECTURE][=VERSION].
var packageName = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[\w.+~:*-]+)?$`)

// checkSoftware checks what is put on the group's servers before they join.
func (g Group) checkSoftware(p *Problems) {
	checkFiles(p, GroupField(g.Name, "files"), g.Files)
	for _, name := range g.Packages {
		if !packageName.MatchString(name) {
			p.Add(g.faultIn("packages", "packages has %q", name).WithFix("write one NAME or NAME=VERSION for each item"))
		}
	}
	for i, command := range g.Commands {
		// The parser's message is left out, since it may quote a secret.
		_, err := syntax.NewParser().Parse(strings.NewReader(command), "")
		if err != nil || strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0) {
			p.Add(g.faultIn("commands", "command %d is empty, or is not valid for bash", i+1).
				WithFix(`check it with "bash -n"`))
		}
	}
}

func (g Group) checkKubelet(p *Problems) {
	if g.Kubelet == "" {
		return
	}

	// The kubelet only logs a field that it does not know, and starts without it.
	if err := decodeStrictly(g.Kubelet.JSON(), new(kubeletconfig.KubeletConfiguration)); err != nil {
		p.Add(g.faultIn("kubelet", "kubelet: %v", err).WithFix("use the fields of Kubernetes' KubeletConfiguration"))
	}

	for _, name := range []string{
		"apiVersion", "kind", "cgroupDriver", "containerRuntimeEndpoint", "port", "providerID",
		"registerNode", "registerWithTaints", "serverTLSBootstrap", "staticPodPath",
	} {
		if g.Kubelet.Has(name) {
			p.Add(g.faultIn("kubelet", "kubelet sets %s, on whose value cleat relies", name).WithFix("remove it"))
		}
	}
}

// checkServers checks what Nova makes the group's servers from.
func (g Group) checkServers(p *Problems) {
	if g.Flavor == "" {
		p.Add(g.faultIn("flavor", "it has no flavor (--%s-size)", g.Role).WithFix("name one"))
	}
	if g.Image == "" {
		p.Add(fault.Errorf("image (--image) is not set").WithSetting("image").
			WithFix("name an Ubuntu or Debian cloud image"))
	}

	hasTypeWithoutSize := g.RootVolume.Type != "" && g.RootVolume.SizeGB == 0
	if g.RootVolume.SizeGB < 0 || hasTypeWithoutSize {
		p.Add(g.faultIn("rootVolume.sizeGB", "rootVolume.sizeGB is %d", g.RootVolume.SizeGB).
			WithFix("give the volume's size"))
	}

	policies := []string{"soft-anti-affinity", "anti-affinity", "soft-affinity", "affinity", NoServerGroup}
	if g.Placement != "" && !slices.Contains(policies, g.Placement) {
		p.Add(g.faultIn("placement", "placement is %q", g.Placement).
			WithFix("use one of %s", strings.Join(policies, ", ")))
	}
}

func (g Group) checkLabels(p *Problems) {
	for _, key := range slices.Sorted(maps.Keys(g.Labels)) {
		if problems := pairProblems(key, g.Labels[key]); len(problems) > 0 {
			p.Add(g.faultIn("labels", "the label %q is not valid: %s", key+"="+g.Labels[key], problems[0]))
		}
	}
	if _, taken := g.Labels[GroupLabel]; taken {
		p.Add(g.faultIn("labels", "cleat itself sets the label %s", GroupLabel).WithFix("remove it"))
	}
}

func (g Group) checkTaints(p *Problems) {
	if g.Role == ControlPlane && len(g.Taints) > 0 {
		p.Add(g.faultIn("taints", "the control plane has its own taint, and another would keep cleat's controller off it").
			WithFix("remove taints"))
	}

	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	for _, taint := range g.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		if len(pairProblems(key, value)) > 0 || !slices.Contains(effects, effect) {
			p.Add(g.faultIn("taints", "the taint %q is not valid", taint).
				WithFix("write KEY[=VALUE]:EFFECT, with the effect NoSchedule, PreferNoSchedule or NoExecute"))
		}
	}
}

// pairProblems returns what Kubernetes objects to in the key and the value of a label or a taint.
func pairProblems(key, value string) []string {
	return slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value))
}
