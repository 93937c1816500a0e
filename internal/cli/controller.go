package cli

import (
	"fmt"
	"net/http"
	"os"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/term"

	"cleat/internal/controller"
)

func newControllerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Run the cloud controller manager",
		Long: "Run the cloud controller manager. It initialises Nodes, removes those whose server is gone,\n" +
			"and keeps routes and load balancers in step with the cluster.",
		Example: "  cleat controller --cloud-config cloud.conf --kubeconfig ~/.kube/config",
		Args:    onlyEmptyArgs,
	}

	flags, err := controller.NewFlags()
	if err != nil {
		cmd.RunE = func(*cobra.Command, []string) error { return err }
		return cmd
	}

	addControllerFlags(cmd, flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return runController(cmd, flags) }
	return cmd
}

// addControllerFlags gives a command the controller's flags, and a help text in sections.
func addControllerFlags(cmd *cobra.Command, flags *controller.Flags) {
	misc := flags.Sets.FlagSet("misc")
	misc.VarPF(new(versionRequest), "version", "", "Print cleat's version and exit.").NoOptDefVal = "true"
	cmd.Flags().SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	for _, set := range flags.Sets.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	cmd.SetHelpFunc(func(cmd *cobra.Command, _ []string) {
		out := cmd.OutOrStdout()
		columns, _, _ := term.TerminalSize(out)
		fmt.Fprintf(out, "%s\n\nUsage:\n  %s\n\nExamples:\n%s\n", cmd.Long, cmd.UseLine(), cmd.Example)
		cliflag.PrintSections(out, flags.Sets, columns)
	})
}

func runController(cmd *cobra.Command, flags *controller.Flags) error {
	if asked, _ := cmd.Flags().GetBool("version"); asked {
		fmt.Fprintln(cmd.OutOrStdout(), "cleat", buildVersion())
		return nil
	}
	if err := flags.Validate(); err != nil {
		return usageError{err}
	}

	log, err := flags.StartLogging()
	if err != nil {
		return usageError{err}
	}

	cliflag.PrintFlags(cmd.Flags())
	env := controller.Environment{Getenv: os.Getenv, Proxy: http.ProxyFromEnvironment, Version: buildVersion()}
	return controller.Run(cmd.Context(), flags, env, log)
}
