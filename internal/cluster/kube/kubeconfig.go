package kube

import (
	"encoding/base64"
	"errors"
	"io"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/util/cert"

	"cleat/internal/cluster/pki"
	"cleat/internal/fault"
)

// StandardOutput is the path that stands for Access.Output.
const StandardOutput = "-"

// Access is a context for a kubeconfig.
type Access struct {
	// Name is the name of the context, unless another cluster's context has it.
	Name string
	// Mark is the cluster's name with its ID. It is unique, and names the kubeconfig's cluster and user.
	Mark   string
	Server string
	// Tunnelled is set if Server's host may not be in the API's certificate.
	Tunnelled bool
	Keys      *pki.Bundle
	// Person is named in the administrator's certificate, and so in the audit log.
	Person string
	// Life is how long the administrator's certificate is valid.
	Life time.Duration
	// Switch makes it the current context even if it was there before.
	Switch bool
	// Output gets a kubeconfig of its own if the path is StandardOutput.
	Output io.Writer
}

// Export merges a context with a new administrator's certificate, and returns the context's name and the file that
// has the key. Like kubectl it uses path if that is set, or else KUBECONFIG or ~/.kube/config.
func Export(path string, a Access) (context, file string, err error) {
	if path == StandardOutput {
		context, err = printConfig(a)
		return context, "the standard output", err
	}
	files, err := loadConfigFiles(path)
	if err != nil {
		return "", "", err
	}
	context, keyFile, err := a.mergeInto(files)
	if err != nil {
		return "", "", fault.Errorf("the kubeconfig is left as it is: %w", err).
			WithFix("or name another file in --kubeconfig")
	}

	// The key comes first, so that a failure leaves no context without its user.
	if err := keyFile.save(); err != nil {
		return "", "", err
	}
	return context, keyFile.path, files.save()
}

func printConfig(a Access) (context string, err error) {
	context, file, err := a.mergeInto(configFiles{newConfigFile(StandardOutput)})
	if err != nil {
		return "", err
	}
	text, err := file.text()
	if err == nil {
		_, err = a.Output.Write(text)
	}
	return context, err
}

// mergeInto changes each entry in the file that has it. New ones go where the cluster is, or else to the default file.
func (a Access) mergeInto(files configFiles) (context string, keyFile *configFile, err error) {
	authority := base64.StdEncoding.EncodeToString([]byte(a.Keys.CA.Public))
	if err := a.checkMarkIsFree(files, authority); err != nil {
		return "", nil, err
	}
	context, err = a.contextName(files)
	if err != nil {
		return "", nil, err
	}
	// Unlike those of system:masters, this group's rights can be taken away.
	admin, err := a.Keys.CA.Client("cleat-admin:"+a.Person, "kubeadm:cluster-admins", a.Life)
	if err != nil {
		return "", nil, err
	}

	clusterFile, cluster := files.edit(clusters, a.Mark, files.defaultFile())
	setText(cluster, "server", a.Server)
	setText(cluster, "certificate-authority-data", authority)
	removeKeys(cluster, "certificate-authority", "insecure-skip-tls-verify", "tls-server-name")
	if a.Tunnelled {
		setText(cluster, "tls-server-name", serverName)
	}

	keyFile, user := files.edit(users, a.Mark, clusterFile)
	keyFile.private = true
	setText(user, "client-certificate-data", base64.StdEncoding.EncodeToString([]byte(admin.Public)))
	setText(user, "client-key-data", base64.StdEncoding.EncodeToString([]byte(admin.Key)))
	removeKeys(user, "client-certificate", "client-key")

	existing, _ := files.find(contexts, context)
	if existing == nil {
		_, added := files.edit(contexts, context, clusterFile)
		setText(added, "cluster", a.Mark)
		setText(added, "user", a.Mark)
	}
	if a.Switch || existing == nil {
		files.defaultFile().setCurrent(context)
	}
	return context, keyFile, nil
}

// checkMarkIsFree refuses to overwrite the cluster or the user of another cluster.
func (a Access) checkMarkIsFree(files configFiles, authority string) error {
	clusterFile, cluster := files.find(clusters, a.Mark)
	if found := textOf(cluster, "certificate-authority-data"); found != "" && found != authority {
		return fault.Errorf("the cluster %s in %s has another certificate authority", a.Mark, clusterFile.path).
			WithFix("rename or delete that entry")
	}

	userFile, user := files.find(users, a.Mark)
	if userFile != nil && clusterFile == nil && !isIssuedBy(user, a.Keys.CA.Public) {
		return fault.Errorf("the user %s in %s is not of this cluster", a.Mark, userFile.path).
			WithFix("rename or delete that entry")
	}
	return nil
}

// isIssuedBy reports whether a user's certificate, expired or not, is from the authority with this PEM certificate.
func isIssuedBy(user *yaml.Node, authority string) bool {
	text, decodeErr := base64.StdEncoding.DecodeString(textOf(user, "client-certificate-data"))
	certificates, parseErr := cert.ParseCertsPEM(text)
	issuers, err := cert.ParseCertsPEM([]byte(authority))
	return errors.Join(decodeErr, parseErr, err) == nil && certificates[0].CheckSignatureFrom(issuers[0]) == nil
}

// contextName returns the first of Name and Mark that no other cluster's context has.
func (a Access) contextName(files configFiles) (string, error) {
	for _, name := range []string{a.Name, a.Mark} {
		file, context := files.find(contexts, name)
		if file == nil || textOf(context, "cluster") == a.Mark {
			return name, nil
		}
	}
	return "", fault.Errorf("the contexts %s and %s are both of other clusters", a.Name, a.Mark).WithFix("rename one")
}

// Unexport removes what Export added for a cluster, and the contexts that point at it.
func Unexport(path, mark string) error {
	if path == StandardOutput {
		return nil
	}
	files, err := loadConfigFiles(path)
	if err != nil {
		return err
	}
	if file, _ := files.find(clusters, mark); file == nil {
		return nil
	}

	removed, userIsShared := map[string]bool{}, false
	for _, file := range files {
		file.remove(contexts, func(name string, context *yaml.Node) bool {
			isOurs := textOf(context, "cluster") == mark
			if isOurs {
				removed[name] = true
			} else if textOf(context, "user") == mark {
				userIsShared = true
			}
			return isOurs
		})
	}

	for _, file := range files {
		file.remove(clusters, func(name string, _ *yaml.Node) bool { return name == mark })
		file.remove(users, func(name string, _ *yaml.Node) bool { return name == mark && !userIsShared })
		if removed[file.current()] {
			file.setCurrent("")
		}
	}
	return files.save()
}
