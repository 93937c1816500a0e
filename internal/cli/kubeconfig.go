package cli

import (
	"cmp"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cleat/internal/fault"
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
		return nil, fault.Errorf("no Kubernetes cluster is configured").
			WithFix("set --kubeconfig or KUBECONFIG, and --context if the file has no current one")
	}
	if err != nil {
		return nil, fault.Errorf("read the kubeconfig: %w", err).WithFix("check --kubeconfig, KUBECONFIG and --context")
	}
	cluster.Timeout = cmp.Or(cluster.Timeout, clusterTimeout)
	return cluster, nil
}
