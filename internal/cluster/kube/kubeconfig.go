package kube

import (
	"fmt"
	"maps"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cleat/internal/cluster/pki"
)

// Access is a context for a kubeconfig.
type Access struct {
	// Name is the context's, unless another cluster has it. Mark is unique, and names the cluster and the user.
	Name, Mark string
	Server     string
	// Tunnelled is set if Server's host may not be in the API's certificate.
	Tunnelled bool
	Keys      *pki.Bundle
	Life      time.Duration
	// Switch makes it the current context even if it was there before.
	Switch bool
}

// kubeconfigAt follows kubectl's rules: path if that is set, or else KUBECONFIG or ~/.kube/config.
func kubeconfigAt(path string) (*clientcmd.PathOptions, *clientcmdapi.Config, error) {
	files := clientcmd.NewDefaultPathOptions()
	files.LoadingRules.ExplicitPath = path
	config, err := files.GetStartingConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("read the kubeconfig, which is left as it is: %w", err)
	}
	return files, config, nil
}

// Export merges a context with a new administrator's certificate, and returns the context's name and the file.
func Export(path string, a Access) (context, file string, err error) {
	files, config, err := kubeconfigAt(path)
	if err != nil {
		return "", "", err
	}
	// Unlike those of system:masters, this group's rights can be taken away.
	admin, err := a.Keys.CA.Client("cleat-admin", "kubeadm:cluster-admins", a.Life)
	if err != nil {
		return "", "", err
	}
	if other := config.Contexts[a.Name]; other != nil && other.Cluster != a.Mark {
		a.Name = a.Mark
	}
	if config.Contexts[a.Name] == nil {
		config.Contexts[a.Name], a.Switch = &clientcmdapi.Context{Cluster: a.Mark, AuthInfo: a.Mark}, true
	}
	if a.Switch {
		config.CurrentContext = a.Name
	}
	cluster, user := clientcmdapi.NewCluster(), clientcmdapi.NewAuthInfo()
	if old := config.Clusters[a.Mark]; old != nil {
		cluster = old // it may have a proxy
	}
	if old := config.AuthInfos[a.Mark]; old != nil {
		user.LocationOfOrigin = old.LocationOfOrigin
	}
	cluster.Server, cluster.CertificateAuthorityData, cluster.TLSServerName = a.Server, []byte(a.Keys.CA.Public), ""
	if a.Tunnelled {
		cluster.TLSServerName = serverName
	}
	user.ClientCertificateData, user.ClientKeyData = []byte(admin.Public), []byte(admin.Key)
	config.Clusters[a.Mark], config.AuthInfos[a.Mark] = cluster, user
	if err := clientcmd.ModifyConfig(files, *config, false); err != nil {
		return "", "", fmt.Errorf("write the kubeconfig: %w", err)
	}
	if file = user.LocationOfOrigin; file == "" {
		file = files.GetDefaultFilename()
	}
	return a.Name, file, nil
}

// Unexport removes what Export added for a cluster, and the contexts that point at it.
func Unexport(path, mark string) error {
	files, config, err := kubeconfigAt(path)
	if err != nil || config.Clusters[mark] == nil {
		return err
	}
	if current := config.Contexts[config.CurrentContext]; current != nil && current.Cluster == mark {
		config.CurrentContext = ""
	}
	maps.DeleteFunc(config.Contexts, func(_ string, c *clientcmdapi.Context) bool { return c.Cluster == mark })
	delete(config.Clusters, mark)
	delete(config.AuthInfos, mark)
	if err := clientcmd.ModifyConfig(files, *config, false); err != nil {
		return fmt.Errorf("write the kubeconfig: %w", err)
	}
	return nil
}
