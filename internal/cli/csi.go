package cli

import (
	"fmt"
	"net/http"
	"os"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/logs"

	"cleat/internal/csi"
	"cleat/internal/logging"
)

func newCSICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "csi",
		Short: "Run the Cinder CSI driver",
		Long: "Run the Cinder CSI driver. Its controller service creates, attaches, copies and expands volumes;\n" +
			"its node service formats and mounts them, and needs no cloud credential.",
		Example: "  cleat csi --endpoint unix:///csi/csi.sock --cloud-config cloud.conf --provide-node-service=false\n" +
			"  cleat csi --endpoint unix:///csi/csi.sock --provide-controller-service=false",
		Args: onlyEmptyArgs,
	}

	cmd.Flags().SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	flags := csi.NewFlags(cmd.Flags())
	logs.AddFlags(cmd.Flags())
	version := cmd.Flags().Bool("version", false, "Print the version and exit.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *version {
			fmt.Fprintln(cmd.OutOrStdout(), "cleat", buildVersion())
			return nil
		}
		if err := flags.Validate(); err != nil {
			return usageError{err}
		}
		logs.InitLogs()
		defer logs.FlushLogs()
		env := csi.Environment{Getenv: os.Getenv, Proxy: http.ProxyFromEnvironment, Version: buildVersion()}
		return csi.Run(cmd.Context(), flags, env, logging.New())
	}
	return cmd
}
