package cli

import (
	"net/netip"

	"github.com/spf13/cobra"

	"cleat/internal/logging"
	"cleat/internal/responder"
)

func newResponderCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "responder",
		Short: "Give the fixed answers of Gateways and Ingresses",
		Long: "Give the answers that Octavia cannot, each on a port of its own: 404, 500, 503, redirects to HTTPS, and\n" +
			"closed connections. It calls neither the cloud nor Kubernetes.",
		Example: "  cleat responder --bind-address 127.0.0.1",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := netip.ParseAddr(address); err != nil && address != "" {
				return usagef("--bind-address %q is not an IP address", address).withFix("give one without a port")
			}
			return responder.Run(cmd.Context(), address, logging.New())
		},
	}
	cmd.Flags().StringVar(&address, "bind-address", "", "IP address to serve on; by default all.")
	return cmd
}
