package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"cleat/internal/checkup"
	"cleat/internal/controller/lbmanager"
	"cleat/internal/controller/services"
	"cleat/internal/csi"
	"cleat/internal/doctor"
	"cleat/internal/openstack"
)

const doctorHelp = `Check the settings, the way to the cloud, the login, the catalog, what the settings refer to and the
quotas, and say for each fault what to change. It only reads, needs nothing installed in the cluster,
and prints no secret. A wrong password is tried once.

With --migrate it prints, as a shell script, the commands that move a cluster from
cloud-provider-openstack to cleat or back. It runs none of them.

The exit status is 1 if a check failed, and 0 if there are only warnings.`

// doctorFlags are those that do not go straight into doctor.Options.
type doctorFlags struct {
	kubeconfig, context, clusterName, clusterID string
	podRanges                                   []string
	probe                                       bool
	verbosity                                   int
}

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out what is wrong with the settings, the cloud or the cluster",
		Long:  doctorHelp,
		Example: "  cleat doctor --cloud-config cloud.conf\n" +
			"  cleat doctor --cloud-config cloud.conf --kubeconfig ~/.kube/config -o json\n" +
			"  cleat doctor --migrate in-place --image example.com/cleat-node:1",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usagef("doctor takes no arguments, but got %q", args[0]).withFix("name a file with --cloud-config")
			}
			return nil
		},
	}

	var given doctorFlags
	var options doctor.Options
	flags := cmd.Flags()
	source := addCloudFlags(flags)
	format := addOutputFlag(flags)
	flags.StringVar(&given.kubeconfig, "kubeconfig", "", "Also check the cluster of this kubeconfig `file`.")
	flags.StringVar(&given.context, "context", "",
		"Also check the cluster of the context with this `name`, in --kubeconfig, KUBECONFIG or ~/.kube/config.")
	flags.StringVar(&given.clusterName, "cluster-name", "",
		"The cluster's `name` on load balancers and volumes (default: "+
			"as in the installed controller and driver, or kubernetes).")
	flags.StringVar(&given.clusterID, "cluster-id", "",
		"The controller's --cluster-id, an `ID` (default: as in the installed controller).")
	flags.StringSliceVar(&given.podRanges, "cluster-cidr", nil,
		"The controller's --cluster-cidr, the `ranges` of routed pods (default: as in the installed controller).")
	flags.BoolVar(&given.probe, "probe", false,
		"Also connect, from this machine, to each TCP port at each published address of the cluster's Services.")
	flags.BoolVar(&options.Node, "node", false,
		"Also check this server's config drive and metadata service. Without it, neither is touched.")
	flags.DurationVar(&options.Timeout, "timeout", 10*time.Second, "The time limit of each check.")
	flags.IntVarP(&given.verbosity, "v", "v", 0,
		"From `level` 1, details and whole lists are shown; from 6, each request to the cloud.")
	migration := addMigrateFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if migration.isAsked(cmd) {
			return migration.run(cmd, given, source.Path, *format)
		}
		options.Source = *source
		if err := given.apply(cmd, &options); err != nil {
			return err
		}

		report, err := doctor.Run(cmd.Context(), options)
		if err != nil {
			return err
		}
		if out := cmd.OutOrStdout(); *format == outputJSON {
			err = printJSON(out, report)
		} else {
			err = report.Write(out, doctor.Style{Colour: takesColour(out), Verbose: given.verbosity > 0})
		}
		if err == nil && report.Status == checkup.Failed {
			return fmt.Errorf("%s failed", checkup.Count(report.Summary.Failed, "check"))
		}
		return err
	}
	return cmd
}

func (f doctorFlags) apply(cmd *cobra.Command, options *doctor.Options) error {
	const traceFrom = 6
	// An unset shell variable must not turn into a check of another cloud, or of no cluster.
	if err := refuseEmpty(cmd, "cloud-config", "os-cloud", "kubeconfig", "context"); err != nil {
		return err
	}
	if options.Timeout <= 0 {
		return notPositive("timeout", options.Timeout)
	}

	options.Cloud = openstack.Options{UserAgent: "cleat-doctor/" + buildVersion(), Proxy: http.ProxyFromEnvironment}
	if f.verbosity >= traceFrom {
		options.Trace = cmd.ErrOrStderr()
	}

	if f.kubeconfig == "" && f.context == "" {
		if f.clusterName+f.clusterID != "" || len(f.podRanges) > 0 || f.probe {
			return usagef("--cluster-name, --cluster-id, --cluster-cidr and --probe are for the checks of a cluster").
				withFix("add --kubeconfig")
		}
		return nil
	}

	klog.SetLogger(klog.Logger{}) // client-go would repeat the findings, unmasked
	options.Cluster = &doctor.Cluster{
		Name:              f.clusterName,
		ID:                f.clusterID,
		WantsLoadBalancer: services.Wanted,
		IDs:               lbmanager.ClusterIDs,
		Driver:            csi.DriverName,
		Probe:             f.probe,
	}

	for _, text := range f.podRanges {
		pods, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return usagef("--cluster-cidr has %q", text).withFix("give a range such as 10.244.0.0/16")
		}
		options.Cluster.PodRanges = append(options.Cluster.PodRanges, pods.Masked())
	}
	options.Cluster.Config, options.Cluster.Err = findCluster(f.kubeconfig, f.context, "")
	return nil
}

func takesColour(w io.Writer) bool {
	_, ok := terminalOf(w)
	return ok && os.Getenv("NO_COLOR") == ""
}
