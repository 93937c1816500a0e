package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/netip"
	"net/url"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/pki"
	"cleat/internal/cluster/state"
	"cleat/internal/fault"
)

// Route says how the Kubernetes API is reached from this machine.
type Route struct {
	// APIServer, if set, is the URL to use, as for a tunnel.
	APIServer string
	// Internal chooses the address on the cluster's subnet.
	Internal bool
	Proxy    func(*http.Request) (*url.URL, error)

	// client, if set, replaces the network. Tests use it for a cluster in memory.
	client *kube.Client
}

// URL returns the address of the Kubernetes API, or "" for a cluster that has none yet.
func (route Route) URL(layout state.Layout) string {
	if route.APIServer != "" {
		return route.APIServer
	}

	address := layout.PublicAddress
	wantsVIP := route.Internal || !address.IsValid()
	if wantsVIP && layout.VIP.IsValid() {
		address = layout.VIP
	}
	if !address.IsValid() {
		return ""
	}
	return "https://" + netip.AddrPortFrom(address, infra.APIPort).String()
}

// newClient returns a client of the Kubernetes API that has no connection yet.
func (route Route) newClient(address string, keys *pki.Bundle) (*kube.Client, error) {
	if route.client != nil {
		return route.client, nil
	}
	return kube.Connect(address, keys, route.Proxy)
}

// connect gives the run a new client, whose connections go to the API servers that the load balancer has now.
func (r *Run) connect() (err error) {
	r.kube, err = r.newClient(r.URL(r.cluster.Record().Layout), r.secrets.PKI)
	return err
}

// errUnreachable explains a failure to reach the Kubernetes API at an address.
func errUnreachable(address string, cause error) error {
	if errors.As(cause, new(*tls.CertificateVerificationError)) {
		return fault.Errorf("what answers at %s is not this cluster (%w)", address, cause).
			WithFix("check the address, any proxy, and this machine's clock")
	}
	return fault.Errorf("the Kubernetes API at %s does not answer (%w)", address, cause).
		WithFix("check that api.access admits this machine, or reach it through a tunnel with --api-server")
}

// Export adds the cluster to a kubeconfig, and returns the name of its context and the file that has the key. It
// contacts neither the cloud nor the cluster.
func Export(
	ctx context.Context, cluster *state.Cluster, route Route, path string, access kube.Access,
) (name, file string, err error) {
	layout := cluster.Record().Layout
	access.Server = route.URL(layout)
	if access.Server == "" {
		return "", "", errNotBuilt(cluster)
	}
	secrets, err := cluster.Secrets(ctx)
	if err != nil {
		return "", "", err
	}

	access.Name, access.Mark, access.Keys = cluster.Name, cluster.Mark(), secrets.PKI
	access.Tunnelled = route.APIServer != "" || layout.Readdressed
	return kube.Export(path, access)
}
