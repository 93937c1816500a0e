package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cleat/internal/checkup"
	"cleat/internal/inventory"
	lbservice "cleat/internal/lb/service"
)

const (
	// connectShare is the part of the check's time that one connection may take: a third.
	connectShare = 3
	// hangUpWait is how long a connection is watched. An amphora accepts one even if it has no member to pass it to,
	// and then closes it at once.
	hangUpWait = 500 * time.Millisecond
)

var (
	errHungUp = errors.New("it accepts a connection and closes it at once, " +
		"as a load balancer does whose members are all down")
	errOutOfTime = errors.New("the check's time is over")
)

// target is one port at one published address.
type target struct {
	service *corev1.Service
	address string
}

func (c *cluster) checkProbe(ctx context.Context, r *checkup.Result) {
	services, err := c.published()
	if err != nil {
		readFailed(r, err)
		return
	}

	targets := targetsOf(r, services)
	failures := inventory.Each(targets, func(t target) error { return probe(ctx, t.address, c.timeout/connectShare) })

	r.Passf("connected to %s from here", checkup.Count(len(targets), "address"))
	untried := 0
	for i, t := range targets {
		switch {
		case failures[i] == nil:
			r.Detailf("Service %s accepts connections at %s", keyOf(t.service), t.address)
		case errors.Is(failures[i], errOutOfTime):
			untried++
		default:
			r.Add(c.explainProbe(t, failures[i]))
		}
	}
	if untried > 0 {
		r.Warn(checkup.Finding{
			Problem: "there was no time to try " + checkup.Count(untried, "address"),
			Fix:     "give cleat doctor a longer --timeout",
		})
	}
}

// targetsOf leaves out UDP and SCTP. Silence says nothing about the first, and Go does not speak the second.
func targetsOf(r *checkup.Result, services []*corev1.Service) []target {
	var targets []target
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			if port.Protocol != corev1.ProtocolTCP {
				r.Detailf("port %d/%s of Service %s is not probed", port.Port, port.Protocol, keyOf(service))
				continue
			}
			for _, ingress := range service.Status.LoadBalancer.Ingress {
				if host := cmp.Or(ingress.IP, ingress.Hostname); host != "" {
					address := net.JoinHostPort(host, strconv.Itoa(int(port.Port)))
					targets = append(targets, target{service: service, address: address})
				}
			}
		}
	}
	return targets
}

// probe connects, sends nothing, and discards what the far end says.
func probe(ctx context.Context, address string, limit time.Duration) error {
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < limit {
		return errOutOfTime
	}
	conn, err := (&net.Dialer{Timeout: limit}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()

	if err := conn.SetReadDeadline(time.Now().Add(hangUpWait)); err != nil {
		return err
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errHungUp
	}
	return nil
}

// explainProbe only warns where the Service may be right not to answer this machine.
func (c *cluster) explainProbe(t target, failure error) (checkup.Status, checkup.Finding) {
	finding := checkup.Finding{
		Object:  "Service " + keyOf(t.service),
		Problem: fmt.Sprintf("%s does not answer from here: %v", t.address, failure),
		Fix: "put right what cluster.traffic finds, if anything; " +
			"otherwise check the pods, kube-proxy, and the way from this machine to that address",
	}
	lacksIPFamily := errors.Is(failure, syscall.ENETUNREACH) || errors.Is(failure, syscall.EADDRNOTAVAIL) ||
		errors.Is(failure, syscall.EAFNOSUPPORT)
	request := lbservice.Read(t.service, c.cloud.Config).Model

	switch {
	case c.lacksEndpoints(t.service):
		finding.Fix = "start a pod for the Service: it has no ready endpoint"
	case lacksIPFamily:
		finding.Fix = "probe from a machine that has an address of that IP family, and a route there"
		return checkup.Warning, finding
	case errors.Is(failure, errHungUp):
		finding.Fix = "unless the pods do that themselves, " + finding.Fix
		return checkup.Warning, finding
	case request.Address.Internal:
		finding.Fix = "probe from the load balancer's network, since the Service is internal"
		return checkup.Warning, finding
	case len(request.Firewall.SourceRanges) > 0:
		finding.Fix = "probe from a machine within the Service's source ranges"
		return checkup.Warning, finding
	}
	return checkup.Failed, finding
}
