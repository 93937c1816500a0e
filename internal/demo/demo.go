// Package demo shows cleat at work on one machine, with no cloud account: the real controller and
// volume driver between a real Kubernetes API server and the simulated OpenStack. Each line of the
// tour is printed only after it was seen to be true.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"cleat/internal/localkube"
	"cleat/internal/sleep"
)

// Options say how to run the tour.
type Options struct {
	// Cleat is the path of the binary that is run as the controller and the volume driver.
	Cleat string
	Kube  localkube.Programs
	// Keep leaves everything running after the tour, until the context ends.
	Keep bool
	Out  io.Writer
}

// Run gives the tour. It leaves no process or file behind.
func Run(ctx context.Context, options Options) (err error) {
	s := &stage{Options: options}
	defer func() { err = errors.Join(err, s.clear()) }()

	for i, step := range tour() {
		fmt.Fprintf(s.Out, "%d. %s\n", i+1, step.title)
		if err := step.run(s, ctx); err != nil {
			if ctx.Err() != nil {
				return errors.New("the tour was interrupted")
			}
			return fmt.Errorf("step %d of the tour: %w", i+1, err)
		}
	}
	if !options.Keep {
		fmt.Fprintln(s.Out, "\nDone. To look around with kubectl, run `cleat demo --keep`.")
		return nil
	}
	return s.stay(ctx)
}

func (s *stage) stay(ctx context.Context) error {
	fmt.Fprintf(s.Out, "\nEverything stays up until you press Ctrl-C. In another terminal:\n\n"+
		"   export KUBECONFIG=%s\n   kubectl get nodes,services -o wide\n"+
		"   kubectl create service loadbalancer shop --tcp=443\n   tail -f %s\n"+
		"   %[3]s plan --cloud-config %[4]s --cluster-name demo\n"+
		"   %[3]s doctor --cloud-config %[4]s --cluster-name demo --kubeconfig \"$KUBECONFIG\"\n",
		shellWord(s.kube.Kubeconfig), shellWord(s.logPath("controller")), shellWord(s.Cleat), shellWord(s.configPath()))
	for s.ended() == nil {
		if sleep.For(ctx, pollInterval) != nil {
			return nil
		}
	}
	return s.ended()
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
