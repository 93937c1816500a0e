package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/syntax"

	"cleat/internal/cluster"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

func addRouteFlags(flags *pflag.FlagSet, route *cluster.Route) {
	route.Proxy = http.ProxyFromEnvironment
	flags.StringVar(&route.APIServer, "api-server", "",
		"The `URL` at which this machine reaches the Kubernetes API, such as that of a tunnel.")
	checkFlag(flags, "api-server", checkAPIServerURL)
	flags.BoolVar(&route.Internal, "internal", false, "Reach the Kubernetes API at its address on the cluster's subnet.")
}

func checkAPIServerURL(value string) error {
	parsed, err := url.Parse(value)
	if err != nil || parsed.Scheme != "https" || parsed.Host == "" || parsed.User != nil {
		return fault.Errorf("is not a plain HTTPS URL").WithFix("write it as https://HOST[:PORT]")
	}
	return nil
}

type kubeconfigFlags struct {
	path string
	life time.Duration
}

func addKubeconfigFlags(flags *pflag.FlagSet) *kubeconfigFlags {
	f := &kubeconfigFlags{}
	flags.StringVar(&f.path, "kubeconfig", "",
		"The kubeconfig `file` to add the cluster to. Without it: KUBECONFIG or ~/.kube/config.")
	flags.DurationVar(&f.life, "admin", 18*time.Hour,
		"The life of the administrator's certificate, which cannot be revoked.")
	flags.Lookup("admin").NoOptDefVal = "18h"
	requirePositive(flags, "admin")
	return f
}

// export adds the cluster to the kubeconfig, and returns a line for the user that says so.
func (f *kubeconfigFlags) export(
	ctx context.Context, stored *state.Cluster, route cluster.Route, access kube.Access,
) (string, error) {
	access.Life = f.life
	name, file, err := cluster.Export(ctx, stored, route, expandHome(f.path), access)

	renew := "cleat export kubeconfig"
	switch {
	case route.APIServer != "":
		renew += " --api-server " + route.APIServer
	case route.Internal:
		renew += " --internal"
	}
	if quoted, err := syntax.Quote(expandHome(f.path), syntax.LangPOSIX); err == nil && f.path != "" {
		renew += " --kubeconfig " + quoted
	}
	until := time.Now().Add(f.life).Format("2006-01-02 15:04 MST")
	return fmt.Sprintf(`The context %s in %s works until %s; "%s" renews it.`, name, file, until, renew), err
}

func newExportCommand(overrides clusterOverrides) *cobra.Command {
	cmd := &cobra.Command{
		Use: "kubeconfig [NAME]", Aliases: []string{"kubecfg"},
		Short: "Add a cluster to the kubeconfig, with a short-lived administrator's certificate",
		Long: "Add a cluster to the kubeconfig with a new administrator's certificate, and make it the current context.\n" +
			"Other contexts stay as they are, and the file becomes private. With --kubeconfig -, print a kubeconfig for\n" +
			"this cluster alone. The cluster is not contacted.",
		Example: "  cleat export kubeconfig --name dev.k8s.local --state swift://clusters --admin=2h",
	}

	var route cluster.Route
	t := newTarget(cmd, overrides)
	kubeconfig := addKubeconfigFlags(cmd.Flags())
	addRouteFlags(cmd.Flags(), &route)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return t.withCluster(args, func(ctx context.Context, stored *state.Cluster) error {
			line, err := kubeconfig.export(ctx, stored, route, kube.Access{Switch: true, Output: cmd.OutOrStdout()})
			if err == nil {
				t.notef("%s", line)
			}
			return err
		})
	}
	return newGroup("export", "Write a cluster's kubeconfig", cmd)
}
