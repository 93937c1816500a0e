package cli

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const clusterTimeout = time.Minute

// findCluster looks where kubectl does: at the given file, KUBECONFIG, ~/.kube/config, and the pod's service account.
// Each argument may be empty.
func findCluster(path, context, server string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = path, nil // a migration would write a file
	overrides := &clientcmd.ConfigOverrides{CurrentContext: context, ClusterInfo: clientcmdapi.Cluster{Server: server}}
	cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: set --kubeconfig or KUBECONFIG, and --context if the file has no current one")
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w; check --kubeconfig, KUBECONFIG and --context", err)
	}
	cluster.Timeout = cmp.Or(cluster.Timeout, clusterTimeout)
	return cluster, nil
}
