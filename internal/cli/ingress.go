package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"cleat/internal/config"
	"cleat/internal/controller"
)

const (
	defaultIngressConfig = "~/.ingress_openstack.yaml"
	debugVerbosity       = "4"
)

// ingressCommand is the command line of octavia-ingress-controller, which it translates into the controller's.
type ingressCommand struct {
	configPath string
	debug      bool

	controller *controller.Flags
	// controllerFlags holds every flag of the controller. The command offers only a few of them.
	controllerFlags *pflag.FlagSet
}

func newIngressCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ingress-controller",
		Short: "Serve Ingresses in place of octavia-ingress-controller",
		Long: "Run only the Ingress controller, with the flags and the configuration file of octavia-ingress-controller.\n" +
			"It has a lease of its own and opens no port, so it can run beside a cloud controller manager.",
		Example: "  cleat ingress-controller --config config.yaml",
		Args:    onlyEmptyArgs,
	}

	c, err := addIngressFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err != nil {
			return err
		}
		return c.run(cmd)
	}
	return cmd
}

func addIngressFlags(set *pflag.FlagSet) (*ingressCommand, error) {
	flags, err := controller.NewFlags()
	if err != nil {
		return nil, err
	}
	c := &ingressCommand{controller: flags, controllerFlags: pflag.NewFlagSet("controller", pflag.ContinueOnError)}
	for _, section := range flags.Sets.FlagSets {
		c.controllerFlags.AddFlagSet(section)
	}

	set.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	set.StringVar(&c.configPath, "config", defaultIngressConfig, "The YAML file of octavia-ingress-controller.")
	set.BoolVar(&c.debug, "debug", false, "Log in detail, as with --v="+debugVerbosity+".")
	set.VarPF(new(versionRequest), "version", "", "Print cleat's version and exit.").NoOptDefVal = "true"
	c.controllerFlags.VisitAll(func(flag *pflag.Flag) {
		if appliesToIngresses(flag.Name) {
			set.AddFlag(flag)
		}
	})

	// A cloud controller manager on the same host has the controller's usual port and lease.
	return c, errors.Join(c.setDefault("secure-port", "0"), c.setDefault("leader-elect-resource-name", peerIngress))
}

// appliesToIngresses reports whether the command offers a flag of the controller.
func appliesToIngresses(flag string) bool {
	offered := []string{
		"cluster-id", "drain-time", "resync-period", "responder-service", "secret-namespaces", "user-agent",
		"bind-address", "secure-port", "authorization-always-allow-paths",
		"v", "vmodule", "log-flush-frequency", "logging-format",
	}
	return slices.Contains(offered, flag) || strings.HasPrefix(flag, "leader-elect")
}

func (c *ingressCommand) setDefault(name, value string) error {
	flag := c.controllerFlags.Lookup(name)
	flag.DefValue = value
	return flag.Value.Set(value)
}

func (c *ingressCommand) run(cmd *cobra.Command) error {
	if asked, _ := cmd.Flags().GetBool("version"); !asked {
		if err := c.configure(os.Getenv); err != nil {
			return err
		}
	}
	return runController(cmd, c.controller)
}

// configure reads the file, and sets the controller's flags that follow from it. The controller then reads the same
// file for its credential, and again while it runs.
func (c *ingressCommand) configure(getenv func(string) string) error {
	path := cmp.Or(c.configPath, defaultIngressConfig)
	settings, err := config.LoadIngress(path, getenv)
	if err != nil {
		return err
	}

	values := map[string]string{
		"controllers":  "ingress",
		"cloud-config": path,
		"cluster-name": settings.Ingress.ClusterName,
		"master":       settings.Ingress.APIHost,
		"kubeconfig":   settings.Ingress.Kubeconfig,
	}
	if c.debug && !c.controllerFlags.Changed("v") {
		values["v"] = debugVerbosity
	}
	for name, value := range values {
		if err := c.controllerFlags.Set(name, value); err != nil {
			return fmt.Errorf("set the controller's --%s: %w", name, err)
		}
	}
	return nil
}
