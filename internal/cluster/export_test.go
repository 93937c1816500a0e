package cluster

import (
	"net/http"

	"cleat/internal/cluster/kube"
)

// RunInMemory makes a run use this cloud and this Kubernetes API in place of the network.
func (o *Options) RunInMemory(cloud http.RoundTripper, client *kube.Client) {
	o.cloudTransport, o.client = cloud, client
}
