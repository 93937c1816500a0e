//go:build e2e

package boot

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

const day = 24 * time.Hour

// shortenCertificates has kubeadm issue a server's certificates again, for ten days.
const shortenCertificates = `cat >/tmp/short.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
certificateValidityPeriod: 240h
END
kubeadm certs renew all --config /tmp/short.yaml`

func (o *operator) renewCertificates() {
	t, g := o.t, o.guest(controlPlaneGroup)
	g.expect("systemctl is-active cleat-renew-certificates.timer", "active")

	o.shell(g, shortenCertificates)
	o.awaitAPICertificate(9*day, 11*day)
	await(t, "validate to warn", func() error {
		// A warning may or may not fail the validation.
		if out, _ := o.tryCleat("validate", "cluster", clusterName); !strings.Contains(out, "expires") {
			return errors.New(`it does not say "expires"`)
		}
		return nil
	})

	o.shell(g, "systemctl start cleat-renew-certificates.service")
	o.awaitAPICertificate(360*day, 370*day)
	await(t, "a valid cluster without a warning", func() error {
		out, err := o.tryCleat("validate", "cluster", clusterName)
		if strings.Contains(out, "expires") {
			return errors.New(`validate still says "expires"`)
		}
		return err
	})
	o.checkCluster(2)
}

// awaitAPICertificate waits until the API serves a certificate whose remaining life is within these bounds.
func (o *operator) awaitAPICertificate(atLeast, atMost time.Duration) {
	o.t.Helper()
	config := o.restConfig()
	settings, err := rest.TLSConfigFor(config)
	must(o.t, err)
	address, _, err := rest.DefaultServerUrlFor(config)
	must(o.t, err)
	port := cmp.Or(address.Port(), "443")

	await(o.t, fmt.Sprintf("a certificate for %d to %d days", atLeast/day, atMost/day), func() error {
		dialer := &net.Dialer{Timeout: requestTimeout}
		conn, err := tls.DialWithDialer(dialer, "tcp", net.JoinHostPort(address.Hostname(), port), settings)
		if err != nil {
			return err
		}
		defer conn.Close()

		end := conn.ConnectionState().PeerCertificates[0].NotAfter
		if left := time.Until(end); left < atLeast || left > atMost {
			return fmt.Errorf("the API's ends on %s", end.Format(time.DateOnly))
		}
		return nil
	})
}
