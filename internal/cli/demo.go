package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"cleat/internal/demo"
	"cleat/internal/localkube"
)

func newDemoCommand() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Take a tour of the controller and the volume driver, with no cloud account",
		Long: "Run the real controller and volume driver between a real Kubernetes API server and a simulated\n" +
			"OpenStack, all on loopback, and show what they do.\n\n" +
			"kube-apiserver and etcd are taken from KUBEBUILDER_ASSETS or PATH. Otherwise they are installed\n" +
			"in your cache folder, by micromamba if you have it, or else from envtest's archive.",
		Example: "  cleat demo --keep",
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, keep) },
	}
	cmd.Flags().BoolVar(&keep, "keep", false, "Stay up after the tour, and print a KUBECONFIG for kubectl.")
	return cmd
}

func runDemo(cmd *cobra.Command, keep bool) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find this program, to run it as the controller: %w", err)
	}
	cache, _ := os.UserCacheDir() // FindPrograms complains if it needs one
	programs, err := localkube.FindPrograms(cmd.Context(), localkube.Sources{
		Assets: os.Getenv("KUBEBUILDER_ASSETS"), Cache: cache, Progress: cmd.ErrOrStderr(),
	})
	if err != nil {
		return err
	}
	return demo.Run(cmd.Context(), demo.Options{Cleat: self, Kube: programs, Keep: keep, Out: cmd.OutOrStdout()})
}
