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

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/localkube"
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
	e := &environment{Options: options}
	defer func() {
		stopErr := e.shutDown()
		err = errors.Join(err, stopErr)
	}()

	for i, step := range tour() {
		fmt.Fprintf(e.Out, "%d. %s\n", i+1, step.title)
		if err := step.run(e, ctx); err != nil {
			if ctx.Err() != nil {
				return errors.New("the tour was interrupted")
			}
			return fmt.Errorf("step %d of the tour: %w", i+1, err)
		}
	}

	if !options.Keep {
		fmt.Fprintln(e.Out, "\nDone. To look around with kubectl, run `cleat demo --keep`.")
		return nil
	}
	return e.keepRunning(ctx)
}

// keepRunning keeps everything running until the context ends. It fails if one of cleat's programs ends first.
func (e *environment) keepRunning(ctx context.Context) error {
	fmt.Fprintf(e.Out, "\nEverything stays up until you press Ctrl-C. In another terminal:\n\n"+
		"   export KUBECONFIG=%s\n   kubectl get nodes,services -o wide\n"+
		"   kubectl create service loadbalancer shop --tcp=443\n   tail -f %s\n"+
		"   %[3]s plan --cloud-config %[4]s --cluster-name demo\n"+
		"   %[3]s doctor --cloud-config %[4]s --cluster-name demo --kubeconfig \"$KUBECONFIG\"\n",
		shellQuote(e.kube.Kubeconfig), shellQuote(e.logPath("controller")), shellQuote(e.Cleat), shellQuote(e.configPath()))

	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		return false, e.exitError()
	})
	if wait.Interrupted(err) {
		return nil
	}
	return err
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
