package controller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/featuregate"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	managerapp "k8s.io/controller-manager/app"

	"cleat/internal/config"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/routing"
	"cleat/internal/fault"
)

const (
	providerName = "openstack"

	// Workers wait for shared reads, so more of them make fewer and larger requests.
	defaultNodeWorkers = 128
	defaultQPS         = 100
	defaultBurst       = 200

	defaultResyncPeriod = 5 * time.Minute
	defaultDrainTime    = time.Minute
)

// Flags is the controller's command line: that of k8s.io/cloud-provider, and a few flags more.
type Flags struct {
	// Stock holds the flags of k8s.io/cloud-provider, which this package calls the library.
	Stock *options.CloudControllerManagerOptions
	// Sets holds every flag, in the sections of the help text.
	Sets cliflag.NamedFlagSets

	Cloud        string
	UserAgents   []string
	ClusterID    string
	ResyncPeriod time.Duration
	DrainTime    time.Duration

	ManageCertificates bool

	ResponderService string
	SecretNamespaces []string

	logs  *logs.Options
	gates *lenientGates
}

// NewFlags defines the flags, with their defaults.
func NewFlags() (*Flags, error) {
	stock, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, fmt.Errorf("define the controller's flags: %w", err)
	}
	stock.KubeCloudShared.CloudProvider.Name = providerName
	stock.NodeController.ConcurrentNodeSyncs = defaultNodeWorkers // status updates follow this
	stock.NodeLifecycleController.ConcurrentNodeLifecycleSyncs = defaultNodeWorkers
	stock.Generic.ClientConnection.QPS, stock.Generic.ClientConnection.Burst = defaultQPS, defaultBurst

	f := &Flags{Stock: stock, logs: logs.NewOptions()}
	f.Sets = stock.Flags(controllerNames(), offByDefault(), names.CCMControllerAliases(), nil, nil)
	logsapi.AddFlags(f.logs, f.Sets.FlagSet("logging"))
	f.addOwn(f.Sets.FlagSet("OpenStack"))
	// The section that was added last comes first in the help text.
	f.Sets.Order = slices.Insert(f.Sets.Order[:len(f.Sets.Order)-1], 0, "OpenStack")

	generic := f.Sets.FlagSet("generic")
	generic.Lookup("cloud-config").Usage = "A cloud.conf, clouds.yaml or openrc file. " +
		"Without it, OS_CLOUD and OS_* are used."
	generic.Lookup("cloud-provider").Usage = "Must be openstack."
	generic.Lookup("cluster-cidr").Usage = "The range of pod addresses, or one for each IP family. Needed for routes."
	f.Sets.FlagSet(names.ServiceLBController).Lookup("concurrent-service-syncs").Usage = "Accepted and ignored."

	gates := generic.Lookup("feature-gates")
	f.gates = &lenientGates{Value: gates.Value}
	gates.Value = f.gates
	return f, nil
}

func (f *Flags) addOwn(set *pflag.FlagSet) {
	set.StringVar(&f.Cloud, "os-cloud", "", "The entry of clouds.yaml to use.")
	set.StringArrayVar(&f.UserAgents, "user-agent", nil,
		"Text to put before the User-Agent of OpenStack requests. Can be repeated.")
	set.StringVar(&f.ClusterID, "cluster-id", "",
		"The identity that marks this cluster's load balancers. "+
			"Set it only for a restored cluster, to that of the original.")
	set.DurationVar(&f.ResyncPeriod, "resync-period", defaultResyncPeriod,
		"How often load balancers are checked for changes made by others.")
	set.DurationVar(&f.DrainTime, "drain-time", defaultDrainTime,
		"How long a leaving Node stays in load balancers without getting new connections.")
	set.BoolVar(&f.ManageCertificates, "manage-certificates", false,
		"Approve the kubelets' serving certificates where Nova confirms them, "+
			"and report when those of the API servers expire.")
	set.StringVar(&f.ResponderService, "responder-service", "",
		`NAMESPACE/NAME of the Service of "cleat responder", which gives Gateways and Ingresses their 404 and 500. `+
			"Without it, Octavia answers 503.")
	set.StringSliceVar(&f.SecretNamespaces, "secret-namespaces", nil,
		"The namespaces whose Secrets Gateways and Ingresses may use as certificates. Without it, all.")
}

func controllerNames() []string {
	return append(app.ControllerNames(app.DefaultInitFuncConstructors), offByDefault()...)
}

// offByDefault returns the controllers that '*' does not select.
func offByDefault() []string { return []string{routing.GatewayController, routing.IngressController} }

// Validate reports what is wrong with the command line itself.
func (f *Flags) Validate() error {
	problems := []error{f.Stock.Validate(controllerNames(), offByDefault(), names.CCMControllerAliases(), nil, nil)}
	refuse := func(flag string, value any, rule string) {
		problems = append(problems, fmt.Errorf("--%s is %v, but %s", flag, value, rule))
	}

	shared, nodes := f.Stock.KubeCloudShared, f.Stock.NodeController
	if name := shared.CloudProvider.Name; name != providerName && name != "" { // the library refuses an empty one
		refuse("cloud-provider", strconv.Quote(name), "can only be "+providerName)
	}
	if f.DrainTime < 0 {
		refuse("drain-time", f.DrainTime, "cannot be negative")
	}
	if nodes.ConcurrentNodeSyncs < 1 {
		refuse("concurrent-node-syncs", nodes.ConcurrentNodeSyncs, "must be at least 1")
	}
	if nodes.ConcurrentNodeStatusUpdates < 0 {
		refuse("concurrent-node-status-updates", nodes.ConcurrentNodeStatusUpdates, "cannot be negative")
	}

	periods := map[string]time.Duration{
		"resync-period":                f.ResyncPeriod,
		"route-reconciliation-period":  shared.RouteReconciliationPeriod.Duration,
		"node-monitor-period":          f.Stock.NodeLifecycleController.NodeMonitorPeriod.Duration,
		"node-status-update-frequency": f.Stock.NodeStatusUpdateFrequency.Duration,
	}
	for _, flag := range slices.Sorted(maps.Keys(periods)) {
		if periods[flag] <= 0 {
			refuse(flag, periods[flag], "must be above zero")
		}
	}

	problems = append(problems, f.validateElection(), f.validateRouting(), lbmanager.CheckClusterID(f.ClusterID))
	return errors.Join(problems...)
}

// validateElection catches the timings on which the library would panic.
func (f *Flags) validateElection() error {
	e := f.Stock.Generic.LeaderElection
	lease, renew, retry := e.LeaseDuration.Duration, e.RenewDeadline.Duration, e.RetryPeriod.Duration
	inOrder := retry > 0 && float64(renew) > leaderelection.JitterFactor*float64(retry) && lease > renew
	if !e.LeaderElect || inOrder {
		return nil
	}
	return fmt.Errorf("--leader-elect-lease-duration (%s) must exceed --leader-elect-renew-deadline (%s), "+
		"and that 1.2 times a positive --leader-elect-retry-period (%s)", lease, renew, retry)
}

// Source says where the cloud's settings are.
func (f *Flags) Source(getenv func(string) string) config.Source {
	return config.Source{Path: f.Stock.KubeCloudShared.CloudProvider.CloudConfigFile, Cloud: f.Cloud, Getenv: getenv}
}

// UserAgent puts the values of --user-agent, the last one first, before the program's own.
func (f *Flags) UserAgent(own string) string {
	parts := append([]string{own}, f.UserAgents...)
	slices.Reverse(parts)
	return strings.Join(parts, " ")
}

// Enabled reports whether --controllers selects a controller, named as in k8s.io/cloud-provider/names.
func (f *Flags) Enabled(name string) bool {
	aliases := names.CCMControllerAliases()
	selected := slices.Clone(f.Stock.Generic.Controllers)
	for i, item := range selected {
		// A leading "-" turns the controller off, and stays in front of its full name.
		bare := strings.TrimPrefix(item, "-")
		selected[i] = strings.TrimSuffix(item, bare) + cmp.Or(aliases[bare], bare)
	}
	return managerapp.IsControllerEnabled(name, sets.NewString(offByDefault()...), selected)
}

// PodRanges returns the ranges in --cluster-cidr, and skips a malformed one. Only routes need the flag, so only
// RouteCIDRs refuses that.
func (f *Flags) PodRanges() []netip.Prefix {
	var prefixes []netip.Prefix
	for text := range strings.SplitSeq(f.Stock.KubeCloudShared.ClusterCIDR, ",") {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			prefixes = append(prefixes, prefix.Masked())
		}
	}
	return prefixes
}

// RouteCIDRs returns the cluster's pod ranges, or none if the route controller is not to run.
func (f *Flags) RouteCIDRs(settings *config.Config) ([]netip.Prefix, error) {
	shared := f.Stock.KubeCloudShared
	if settings.Route.RouterID == "" || !shared.ConfigureCloudRoutes || !f.Enabled(names.NodeRouteController) {
		return nil, nil
	}
	if strings.TrimSpace(shared.ClusterCIDR) == "" {
		return nil, fault.Errorf("[Route] router-id is set, but --cluster-cidr is not").
			WithSetting("--cluster-cidr").
			WithFix("set it to the range of pod addresses, or turn routes off with --configure-cloud-routes=false")
	}

	var prefixes []netip.Prefix
	for text := range strings.SplitSeq(shared.ClusterCIDR, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("--cluster-cidr: %q is not a range such as 10.244.0.0/16", text)
		}
		sameFamily := func(other netip.Prefix) bool { return other.Addr().Is4() == prefix.Addr().Is4() }
		if slices.ContainsFunc(prefixes, sameFamily) {
			return nil, fmt.Errorf("--cluster-cidr is %q, but takes only one range for each IP family",
				shared.ClusterCIDR)
		}
		prefixes = append(prefixes, prefix.Masked())
	}
	return prefixes, nil
}

// lenientGates passes over the feature gates of other Kubernetes components. Installers give every
// component the same list.
type lenientGates struct {
	pflag.Value
	ignored []string
}

func (g *lenientGates) Set(value string) error {
	known := utilfeature.DefaultMutableFeatureGate.GetAll()
	var kept []string
	for pair := range strings.SplitSeq(value, ",") {
		name, state, _ := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		_, isKnown := known[featuregate.Feature(name)]
		_, err := strconv.ParseBool(strings.TrimSpace(state))
		isMalformed := err != nil // kept, so that the library refuses it
		if isKnown || isMalformed {
			kept = append(kept, pair)
		} else {
			g.ignored = append(g.ignored, name)
		}
	}
	return g.Value.Set(strings.Join(kept, ","))
}
