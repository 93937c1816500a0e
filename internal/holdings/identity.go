package holdings

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/installed"
)

// Flags are the controller's flags that bear on what is the cluster's. An empty one is not given.
type Flags struct {
	ClusterName, ClusterID string
	// ClusterCIDR holds one range, or several with commas.
	ClusterCIDR string
}

// identity is how the cluster marks its resources.
type identity struct {
	name string
	ids  []string
	// volumeName is the volume driver's --cluster.
	volumeName  string
	clusterCIDR string
	// routesOff names the flag that keeps the controller from making routes, if any does.
	routesOff string
	// routesErr says why the flags do not show which routes are the controller's.
	routesErr error
	warnings  []string
}

// provisionedName is the name that the provisioner gives a cluster's controller, and the cluster's own resources.
var provisionedName = regexp.MustCompile(`-([0-9a-f]{12})$`)

// provisionedID returns the ID of a cluster that cleat has built, and "" for any other.
func (id identity) provisionedID() string {
	if match := provisionedName.FindStringSubmatch(id.name); match != nil && slices.Contains(id.ids, match[1]) {
		return match[1]
	}
	return ""
}

// identify takes what was not given from the installed controller and driver.
func (h *Holdings) identify(ctx context.Context) error {
	given, id := h.options.Given, &h.identity
	programs, err := installed.Find(ctx, h.options.Kube)
	if err != nil && given.ClusterName == "" {
		return fault.Errorf("find the cluster's name in its controller: %w", err).
			WithFix("check the kubeconfig, or give --cluster-name")
	}
	if err != nil {
		id.warnf("the flags of the controller and the volume driver are unknown: %v", err)
		id.routesErr = fault.Errorf("the controller's flags, which say whether it makes routes, are unknown: %w", err).
			WithFix("let this user list Deployments, StatefulSets and DaemonSets")
	}

	controller, err := installed.ChooseController(programs, given.ClusterName)
	if err != nil {
		return err
	}
	flags, err := completeFlags(given, controller)
	if err != nil {
		return err
	}
	id.name, id.clusterCIDR = cmp.Or(flags.ClusterName, installed.DefaultClusterName), flags.ClusterCIDR
	id.routesOff = whyNoRoutes(controller)
	id.routesErr = cmp.Or(id.routesErr, checkRouteFlags(controller, id.clusterCIDR))
	if controller.Kind == "" && given.ClusterName == "" {
		id.warnf("no controller is installed, so the cluster's name is taken to be %q; give --cluster-name if it is not",
			installed.DefaultClusterName)
	}

	if err := h.findIDs(ctx, flags.ClusterID); err != nil {
		return err
	}
	id.findVolumeName(programs)
	return nil
}

func (id *identity) warnf(format string, args ...any) {
	id.warnings = append(id.warnings, fmt.Sprintf(format, args...))
}

// completeFlags fills in those that were not given. It fails for one whose value only the controller's pod knows.
func completeFlags(flags Flags, controller installed.Program) (Flags, error) {
	for _, flag := range []struct {
		name  string
		value *string
	}{
		{name: "cluster-name", value: &flags.ClusterName},
		{name: "cluster-id", value: &flags.ClusterID},
		{name: "cluster-cidr", value: &flags.ClusterCIDR},
	} {
		if *flag.value != "" {
			continue
		}
		if controller.HasUnknownValue(flag.name) {
			return Flags{}, fault.Errorf("%s takes --%s from a variable that only its pod knows",
				controller.Object(), flag.name).WithFix("give --%s", flag.name)
		}
		*flag.value = controller.Flag(flag.name)
	}
	return flags, nil
}

// checkRouteFlags fails if routes that a person has made could be taken for the controller's. A route has no mark, so
// only those flags tell the two apart.
func checkRouteFlags(controller installed.Program, clusterCIDR string) error {
	for _, name := range []string{"configure-cloud-routes", "controllers"} {
		if controller.HasUnknownValue(name) {
			return fault.Errorf("%s takes --%s from a variable that only its pod knows", controller.Object(), name).
				WithFix("write the value into the workload")
		}
	}
	if running := controller.Flag("cluster-cidr"); running != "" && running != clusterCIDR {
		return fault.Errorf("--cluster-cidr is %q, but %s runs with %q", clusterCIDR, controller.Object(), running).
			WithFix("leave the flag out")
	}
	return nil
}

func whyNoRoutes(controller installed.Program) string {
	if controller.Flag("configure-cloud-routes") == "false" {
		return "--configure-cloud-routes=false"
	}

	list := controller.Flag("controllers")
	items := strings.Split(cmp.Or(list, "*"), ",")
	has := func(prefix string) bool {
		return slices.Contains(items, prefix+"route") || slices.Contains(items, prefix+"node-route-controller")
	}
	selected := has("") || slices.Contains(items, "*")
	if has("-") || !selected {
		return "--controllers=" + list
	}
	return ""
}

func (h *Holdings) findIDs(ctx context.Context, given string) error {
	services, err := h.listServices(ctx)
	if err != nil {
		return err
	}
	ids, err := h.options.ClusterIDs(ctx, h.options.Kube, services, given)
	if err != nil {
		return err
	}

	h.identity.ids = ids
	if onlyFromService := len(ids) == 1; onlyFromService {
		h.identity.warnf("the namespace kube-system cannot be read, so the orphans that are marked with its UID are " +
			"not found; allow that, or give the UID as --cluster-id")
	}
	return nil
}

// findVolumeName prefers the driver that serves the controller's side, since only that one marks volumes.
func (id *identity) findVolumeName(programs []installed.Program) {
	id.volumeName = cmp.Or(id.provisionedID(), id.name)
	driver := installed.First(slices.DeleteFunc(slices.Clone(programs), installed.Program.IsNodePlugin), installed.Driver)

	switch {
	case driver.Kind == "":
	case driver.HasUnknownValue("cluster"):
		id.warnf("%s takes --cluster from a variable that only its pod knows, so it is taken to be %q",
			driver.Object(), id.volumeName)
	default:
		id.volumeName = driver.Flag("cluster")
	}
}

// ParseRanges reads the value of --cluster-cidr.
func ParseRanges(text string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for item := range strings.SplitSeq(text, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(item))
		if err != nil {
			return nil, fault.Errorf("--cluster-cidr is %q", text).
				WithFix("give the range of all pods, such as 10.244.0.0/16")
		}
		ranges = append(ranges, prefix.Masked())
	}
	return ranges, nil
}
