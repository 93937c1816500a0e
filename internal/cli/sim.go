package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cleat/internal/fault"
	"cleat/internal/sim"
)

func newSimCommand() *cobra.Command {
	var listen, profile string
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Serve a simulated OpenStack on loopback",
		Long: "Serve a simulated OpenStack on loopback until interrupted, and print a cloud.conf for it.\n" +
			"It has the servers node-1 to node-3, and forgets everything when it ends.",
		Example: "  cleat sim > cloud.conf &\n  cleat sim --profile contrail > cloud.conf &",
		Args:    noArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return serveSim(cmd, listen, profile) },
	}

	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0",
		"Loopback address and port to serve on; port 0 picks a free one.")
	profiles := simProfileNames()
	cmd.Flags().StringVar(&profile, "profile", "amphora", "Kind of cloud to be: "+strings.Join(profiles, ", ")+".")
	_ = cmd.RegisterFlagCompletionFunc("profile", completeWith(profiles...)) // fails only for an unknown flag
	return cmd
}

func simProfiles() map[string]sim.Options {
	return map[string]sim.Options{
		"amphora": {}, "ovn": {DefaultProvider: "ovn"}, "lbaas": sim.LBaaS(), "early-lbaas": sim.EarlyLBaaS(),
		"contrail": sim.Contrail(), "no-lb": sim.NoLoadBalancers(),
	}
}

func simProfileNames() []string { return slices.Sorted(maps.Keys(simProfiles())) }

// loopbackAddress accepts no name but localhost, so that no resolver has a say in where it leads.
func loopbackAddress(listen string) (netip.AddrPort, error) {
	literal := listen
	if port, ok := strings.CutPrefix(listen, "localhost:"); ok {
		literal = "127.0.0.1:" + port
	}
	address, err := netip.ParseAddrPort(literal)
	if err != nil || !address.Addr().IsLoopback() {
		return address, usagef("--listen %q is not a loopback address with a port, "+
			"such as 127.0.0.1:5000 or [::1]:5000; the simulator's password is public, so it serves this machine only", listen)
	}
	return address, nil
}

func serveSim(cmd *cobra.Command, listen, profile string) error {
	opts, known := simProfiles()[profile]
	if !known {
		return usageError{fault.Errorf("--profile %q is not a kind of simulated cloud", profile).
			WithChoices(simProfileNames()...)}
	}

	opts.NoRequestLog = true
	address, err := loopbackAddress(listen)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return fault.Errorf("serve the simulated cloud: %w", err).WithFix("choose another address with --listen")
	}
	defer listener.Close()

	cloud := sim.New(opts)
	baseURL := "http://" + listener.Addr().String()
	for i := 1; i <= 3; i++ {
		server := cloud.AddServer(sim.ServerSpec{Name: fmt.Sprint("node-", i), Zone: fmt.Sprint("az", i)})
		fmt.Fprintf(cmd.ErrOrStderr(), "server %s  %s  %s  %s\n", server.Name, server.ID, server.Zone, server.FixedIPs[0])
	}

	if _, err := fmt.Fprint(cmd.OutOrStdout(), cloud.CloudConf(baseURL)); err != nil {
		return fmt.Errorf("write the configuration: %w", err)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Serving a simulated OpenStack at %s until interrupted.\n", sim.AuthURL(baseURL))

	server := &http.Server{Handler: cloud, ReadHeaderTimeout: 10 * time.Second}
	stopWatching := context.AfterFunc(cmd.Context(), func() { server.Close() })
	defer stopWatching()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the simulated cloud: %w", err)
	}
	return nil
}
