package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"cleat/internal/checkup"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/installed"
	"cleat/internal/migrate"
)

// migrateFlags are those of "cleat doctor --migrate".
type migrateFlags struct {
	route, image, chart                  string
	peerControllerChart, peerDriverChart string
}

// migrateRoutes are the values of --migrate.
func migrateRoutes() []string {
	return []string{string(migrate.InPlace), string(migrate.Chart), string(migrate.Back)}
}

func addMigrateFlags(cmd *cobra.Command) *migrateFlags {
	f, set := &migrateFlags{}, cmd.Flags()
	set.StringVar(&f.route, "migrate", "", "Make no checks, and print the commands that move this cluster from "+
		"cloud-provider-openstack to cleat by a `route`: in-place, chart, or back to undo either.")
	set.StringVar(&f.image, "image", "", "For --migrate: cleat's `image`, with a tag or a digest.")
	set.StringVar(&f.chart, "chart", "", "For --migrate chart: the `path` of cleat's chart, or any reference of Helm's.")
	set.StringVar(&f.peerControllerChart, "peer-controller-chart", "", "For --migrate: the `path` of the chart "+
		"openstack-cloud-controller-manager, at the installed version (default: its public repository).")
	set.StringVar(&f.peerDriverChart, "peer-driver-chart", "", "The same for the `path` of openstack-cinder-csi.")
	_ = cmd.RegisterFlagCompletionFunc("migrate", completeWith(migrateRoutes()...)) // fails only for an unknown flag
	return f
}

// isAsked reports whether any of these flags is given.
func (f *migrateFlags) isAsked(cmd *cobra.Command) bool {
	return slices.ContainsFunc([]string{"migrate", "image", "chart", "peer-controller-chart", "peer-driver-chart"},
		cmd.Flags().Changed)
}

// checkUsage refuses flags that the route lacks or would ignore.
func (f *migrateFlags) checkUsage(cmd *cobra.Command) error {
	route := migrate.Route(f.route)
	switch {
	case !cmd.Flags().Changed("migrate"):
		return usagef("--image, --chart and the charts of the peer are for --migrate").withFix("add it, with a route")
	case !slices.Contains(migrateRoutes(), f.route):
		return usagef("--migrate is %q", f.route).withFix("use in-place, chart or back")
	case route != migrate.Back && f.image == "":
		return usagef("--migrate %s needs --image", route).withFix("give cleat's image, such as example.com/cleat-node:1")
	case route == migrate.Back && f.image != "":
		return usagef("--migrate back takes no --image").withFix("leave it out; the earlier images are found in the cluster")
	case route == migrate.Chart && f.chart == "":
		return usagef("--migrate chart needs --chart").withFix("give the path of cleat's chart, such as deploy/chart")
	case route != migrate.Chart && f.chart != "":
		return usagef("--chart is for --migrate chart").withFix("leave it out")
	}

	for _, name := range []string{"cluster-name", "cluster-id", "cluster-cidr", "probe", "node", "os-cloud"} {
		if cmd.Flags().Changed(name) {
			return usagef("--%s has no effect with --migrate", name).withFix("leave it out")
		}
	}
	return refuseEmpty(cmd, "cloud-config", "kubeconfig", "context", "peer-controller-chart", "peer-driver-chart")
}

func (f *migrateFlags) request(cmd *cobra.Command, doctor doctorFlags, cloudConfig string) (migrate.Request, error) {
	request := migrate.Request{
		Route: migrate.Route(f.route), Chart: f.chart, HasFlag: programFlags(cmd.Root()),
		Kubeconfig: doctor.kubeconfig, Context: cmp.Or(doctor.context, currentContext(doctor.kubeconfig)),
		PeerCharts: map[installed.Kind]string{
			installed.Controller: f.peerControllerChart, installed.Driver: f.peerDriverChart,
		},
	}
	var err error
	if f.image != "" {
		request.Image, err = migrate.ParseImage(f.image)
		if err != nil {
			return request, usageError{fmt.Errorf("--image: %w", err)}
		}
	}
	if cloudConfig != "" {
		request.CloudConfig, err = config.ReadFile(cloudConfig)
	}
	return request, err
}

func (f *migrateFlags) run(cmd *cobra.Command, doctor doctorFlags, cloudConfig string, format outputFormat) error {
	if err := f.checkUsage(cmd); err != nil {
		return err
	}
	request, err := f.request(cmd, doctor, cloudConfig)
	if err != nil {
		return err
	}
	settings, err := findCluster(doctor.kubeconfig, doctor.context, "")
	if err != nil {
		return err
	}
	settings.QPS = -1 // no limit
	kube, err := kubernetes.NewForConfig(settings)
	if err != nil {
		return fault.Errorf("set up the Kubernetes client: %w", err).WithFix("check --kubeconfig")
	}
	cluster, err := migrate.Observe(cmd.Context(), kube)
	if err != nil {
		return fault.Errorf("cluster at %s: %w", settings.Host, err).
			WithFix("check --kubeconfig and --context; the user must be allowed to read workloads, pods and Secrets")
	}
	return printMigration(cmd, migrate.Make(cluster, request), format)
}

func printMigration(cmd *cobra.Command, plan *migrate.Plan, format outputFormat) (err error) {
	switch {
	case format == outputJSON:
		err = printJSON(cmd.OutOrStdout(), plan)
	case len(plan.Blockers) == 0:
		err = plan.WriteScript(cmd.OutOrStdout())
	default:
		for _, blocker := range plan.Blockers {
			fmt.Fprintln(cmd.ErrOrStderr(), blocker)
		}
	}
	if err == nil && len(plan.Blockers) > 0 {
		return fmt.Errorf("the move is blocked, for %s", checkup.Count(len(plan.Blockers), "reason"))
	}
	return err
}

// currentContext names the context that a kubeconfig has chosen now, which may be another when the commands run.
// It returns "" if there is none, and leaves it to findCluster to report a file that cannot be read.
func currentContext(path string) string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = path, nil
	loaded, err := rules.Load()
	if err != nil {
		return ""
	}
	return loaded.CurrentContext
}

// programFlags returns the test of whether "cleat controller" or "cleat csi" has a flag.
func programFlags(root *cobra.Command) func(installed.Kind, string) bool {
	sets := map[string]*pflag.FlagSet{}
	for _, command := range root.Commands() {
		sets[command.Name()] = command.Flags()
	}
	return func(kind installed.Kind, name string) bool {
		if kind == installed.Driver {
			return sets["csi"].Lookup(name) != nil
		}
		return sets["controller"].Lookup(name) != nil
	}
}
