package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/installed"
)

// checkWorkloads finds a controller or a volume driver that is installed, but does not run or lacks its settings.
func (c *cluster) checkWorkloads(_ context.Context, r *checkup.Result) {
	programs, err := c.programs()
	if err != nil {
		readFailed(r, err)
		return
	}
	programs = slices.DeleteFunc(slices.Clone(programs), func(p installed.Program) bool { return !p.Pods.Known })
	if len(programs) == 0 {
		r.Skip("no workload of a controller or volume driver has a status")
		return
	}

	for _, p := range programs {
		checkPods(r, p, programs)
		c.checkNodeSettings(r, p)
	}
	r.Passf("every pod is available, in %s", checkup.Count(len(programs), "workload"))
}

func checkPods(r *checkup.Result, p installed.Program, all []installed.Program) {
	unavailable := checkup.Finding{
		Object:  p.Object(),
		Problem: fmt.Sprintf("its available pods are %d of %d", p.Pods.Available, p.Pods.Wanted),
		Fix: "if it has just been changed, check again in a minute; otherwise find its pods with kubectl -n " +
			p.Meta.Namespace + " get pods, and read kubectl describe of a Pending one, or kubectl logs --previous",
	}
	if p.ManagesCertificates() && p.Pods.Available == 0 {
		unavailable.Problem += ", so no kubelet gets a serving certificate"
	}
	// A migration may leave a stopped workload beside the one that has taken its place.
	takesItsPlace := func(other installed.Program) bool {
		return other.Kind == p.Kind && other.IsNodePlugin() == p.IsNodePlugin() && other.Pods.Wanted > 0
	}

	switch {
	case p.Pods.Wanted == 0 && !slices.ContainsFunc(all, takesItsPlace):
		r.Warn(checkup.Finding{
			Object:  p.Object(),
			Problem: "it has no pods, since it is scaled to zero or fits no Node",
			Fix:     "raise its replicas, or check its nodeSelector and tolerations",
		})
	case p.Pods.Wanted > 0 && p.Pods.Available == 0:
		r.Fail(unavailable)
	case p.Pods.Available < p.Pods.Wanted:
		r.Warn(unavailable)
	}
}

// checkNodeSettings warns if cloud.conf has settings for the Nodes, and the driver's pods there read no file.
func (c *cluster) checkNodeSettings(r *checkup.Result, p installed.Program) {
	readsFile := p.Flag("cloud-config") != "" || p.HasUnknownValue("cloud-config")
	if !p.IsNodePlugin() || readsFile || c.cloud.Config == nil {
		return
	}

	defaults := map[string]string{}
	for _, setting := range config.Defaults().Settings() {
		defaults[setting.Name()] = setting.Value
	}
	var ignored []string
	for _, setting := range c.cloud.Config.Settings() {
		if isForNodes(setting) && setting.Value != defaults[setting.Name()] {
			ignored = append(ignored, setting.Name())
		}
	}
	if len(ignored) > 0 {
		r.Warn(checkup.Finding{
			Object:  p.Object(),
			Problem: "its pods read no cloud.conf, so they ignore " + strings.Join(ignored, ", "),
			Fix: "give those pods a --cloud-config that has it, as the chart's value csi.node.config does; " +
				"or remove it, if the Nodes do not need it",
		})
	}
}

// isForNodes reports whether the driver's node service uses a setting.
func isForNodes(setting config.Setting) bool {
	if setting.Section == "Metadata" {
		return setting.Key != "request-timeout" // that one is for OpenStack's APIs
	}
	return setting.Section == "BlockStorage" && setting.Key == "node-volume-attach-limit"
}
