package cli

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/syntax"

	"cleat/internal/cluster"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/table"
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

// longLife is the life of a certificate beyond which --long-lived is needed.
const longLife = 24 * time.Hour

type kubeconfigFlags struct {
	path, person string
	life         time.Duration
	longLived    bool
}

func addKubeconfigFlags(flags *pflag.FlagSet) *kubeconfigFlags {
	f := &kubeconfigFlags{}
	flags.StringVar(&f.path, "kubeconfig", "",
		"The kubeconfig `file` to add the cluster to. Without it: KUBECONFIG or ~/.kube/config.")
	flags.DurationVar(&f.life, "admin", 18*time.Hour,
		"The life of the administrator's certificate, which cannot be revoked.")
	flags.Lookup("admin").NoOptDefVal = "18h"
	requirePositive(flags, "admin")
	flags.BoolVar(&f.longLived, "long-lived", false, "Allow an --admin of more than 24h.")
	flags.StringVar(&f.person, "person", "",
		"The `name` in the certificate, which the audit log shows as cleat-admin:NAME. Without it: your local login.")
	return f
}

func (f *kubeconfigFlags) check() error {
	if f.life > longLife && !f.longLived {
		return usagef("--admin is %s, and whoever gets the certificate is an administrator for that long", f.life).
			withFix("use 24h or less, or add --long-lived")
	}
	if len(f.person) > maxPersonLength || table.Printable(f.person) != f.person {
		return usagef("--person is not a name").withFix("use up to %d printable characters", maxPersonLength)
	}
	return nil
}

// maxPersonLength keeps the certificate's common name within X.509's 64 characters.
const maxPersonLength = 52

// personName is --person, or else the name of the account that runs cleat.
func (f *kubeconfigFlags) personName() string {
	if f.person != "" {
		return f.person
	}
	if account, err := user.Current(); err == nil {
		return account.Username
	}
	return "uid-" + strconv.Itoa(os.Getuid()) // a container may run as an account without a name
}

// export adds the cluster to the kubeconfig, and returns a line for the user that says so.
func (f *kubeconfigFlags) export(
	ctx context.Context, stored *state.Cluster, route cluster.Route, access kube.Access,
) (string, error) {
	access.Life, access.Person = f.life, f.personName()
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
		if err := kubeconfig.check(); err != nil {
			return err
		}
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
