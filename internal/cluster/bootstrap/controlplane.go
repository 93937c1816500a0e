package bootstrap

import (
	"cmp"
	_ "embed"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cleat/internal/cluster/spec"
)

const (
	// apiServerDir holds the files that cleat's flags of the API server name.
	apiServerDir = "/etc/kubernetes/cleat"
	// EncryptionConfigPath is that of the API server's EncryptionConfiguration.
	EncryptionConfigPath = apiServerDir + "/encryption.yaml"
	auditPolicyPath      = apiServerDir + "/audit-policy.json"
	admissionConfigPath  = apiServerDir + "/admission.json"
	oidcCAPath           = apiServerDir + "/oidc-ca.crt"
	auditLogDir          = "/var/log/kubernetes/audit"
	patchDir             = "/etc/cleat/patches"

	// EncryptionFlag is the API server's flag for its EncryptionConfiguration.
	EncryptionFlag = "encryption-provider-config"
	// VolumePrefix starts the name of each volume that cleat gives a component.
	VolumePrefix = "cleat-"
	// OwnArgumentsVariable lists the flags that cleat has given a component. It stands beside them in kubeadm's stored
	// configuration, so that they can be told from those that somebody has added there by hand.
	OwnArgumentsVariable = "CLEAT_V1_ARGUMENTS"
)

var (
	//go:embed renew-certificates
	renewalScript string
	//go:embed cleat-renew-certificates.service
	renewalService string
	//go:embed cleat-renew-certificates.timer
	renewalTimer string
	//go:embed receive_backup.py
	backupReceiver string
)

// Protection is what an API server can do only once the cluster's other servers are ready for it.
type Protection struct {
	// EncryptsSecrets needs every API server to have the key. Without it, this one only reads encrypted Secrets.
	EncryptsSecrets bool
	// VerifiesKubelets needs every kubelet to have a serving certificate of the cluster's CA.
	VerifiesKubelets bool
}

// Argument is a flag or an environment variable, as kubeadm writes it.
type Argument struct {
	Name  string `yaml:"name"`
	Value string `yaml:"value"`
}

// Volume is an item of kubeadm's extraVolumes.
type Volume struct {
	Name      string `yaml:"name"`
	HostPath  string `yaml:"hostPath"`
	MountPath string `yaml:"mountPath"`
	ReadOnly  bool   `yaml:"readOnly,omitempty"`
	PathType  string `yaml:"pathType,omitempty"`
}

// Component is cleat's part in the settings of one static pod, as kubeadm's ClusterConfiguration has them.
type Component struct {
	Arguments []Argument `yaml:"extraArgs,omitempty"`
	Volumes   []Volume   `yaml:"extraVolumes,omitempty"`
	Variables []Argument `yaml:"extraEnvs,omitempty"`
}

// Components are the static pods of a control plane server.
type Components struct {
	APIServer, ControllerManager, Scheduler, Etcd Component
}

// ComponentsOf returns the settings of the static pods. The first server has them in its user-data, and each later
// one reads them from the cluster.
func ComponentsOf(c *spec.Cluster, protection Protection) Components {
	gates := map[string]string{}
	setIfGiven(gates, "feature-gates", featureGates(c.FeatureGates))

	apiServer := newComponent(c.APIServer.ExtraVolumes, gates, apiServerFlags(c.APIServer, protection),
		c.APIServer.ExtraArgs)
	apiServer.Volumes = append(apiServer.Volumes,
		Volume{Name: VolumePrefix + "settings", HostPath: apiServerDir, MountPath: apiServerDir, ReadOnly: true})
	if c.APIServer.AuditPolicy != "" {
		apiServer.Volumes = append(apiServer.Volumes,
			Volume{Name: VolumePrefix + "audit", HostPath: auditLogDir, MountPath: auditLogDir, PathType: "DirectoryOrCreate"})
	}

	external := map[string]string{"cloud-provider": "external"}
	return Components{
		APIServer:         apiServer,
		ControllerManager: newComponent(c.ControllerManager.ExtraVolumes, gates, external, c.ControllerManager.ExtraArgs),
		Scheduler:         newComponent(c.Scheduler.ExtraVolumes, gates, c.Scheduler.ExtraArgs),
		Etcd:              newComponent(nil, c.Etcd.ExtraArgs),
	}
}

// newComponent merges sets of flags, of which a later one wins.
func newComponent(volumes []spec.Volume, flagSets ...map[string]string) (c Component) {
	flags := map[string]string{}
	for _, set := range flagSets {
		maps.Copy(flags, set)
	}

	names := slices.Sorted(maps.Keys(flags))
	for _, name := range names {
		// The kubelet would expand $(NAME) in an argument, and take $$ for one dollar sign.
		c.Arguments = append(c.Arguments, Argument{Name: name, Value: strings.ReplaceAll(flags[name], "$", "$$")})
	}
	if len(names) > 0 {
		c.Variables = []Argument{{Name: OwnArgumentsVariable, Value: strings.Join(names, ",")}}
	}

	for i, volume := range volumes {
		c.Volumes = append(c.Volumes, Volume{
			Name:      fmt.Sprintf("%sextra-%d", VolumePrefix, i+1),
			HostPath:  volume.HostPath,
			MountPath: cmp.Or(volume.MountPath, volume.HostPath),
			ReadOnly:  !volume.Writable,
		})
	}
	return c
}

func featureGates(gates map[string]bool) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(gates)) {
		pairs = append(pairs, fmt.Sprintf("%s=%t", name, gates[name]))
	}
	return strings.Join(pairs, ",")
}

func setIfGiven(flags map[string]string, name, value string) {
	if value != "" {
		flags[name] = value
	}
}

func apiServerFlags(a spec.APIServer, protection Protection) map[string]string {
	flags := map[string]string{
		EncryptionFlag: EncryptionConfigPath,
		// A server that stops goes on serving until kube-proxy has seen it leave the Service "kubernetes".
		"shutdown-delay-duration": "5s",
	}
	if protection.VerifiesKubelets {
		flags["kubelet-certificate-authority"] = PKIDir + "/ca.crt"
	}

	setIfGiven(flags, "oidc-issuer-url", a.OIDC.IssuerURL)
	setIfGiven(flags, "oidc-client-id", a.OIDC.ClientID)
	setIfGiven(flags, "oidc-username-claim", a.OIDC.UsernameClaim)
	setIfGiven(flags, "oidc-username-prefix", a.OIDC.UsernamePrefix)
	if a.OIDC.GroupsClaim != "" {
		flags["oidc-groups-claim"] = a.OIDC.GroupsClaim
		// Without a prefix, whoever may name a group at the provider could call it system:masters.
		flags["oidc-groups-prefix"] = cmp.Or(a.OIDC.GroupsPrefix, "oidc:")
	}
	if a.OIDC.CA != "" {
		flags["oidc-ca-file"] = oidcCAPath
	}

	if a.AuditPolicy != "" {
		flags["audit-policy-file"] = auditPolicyPath
		flags["audit-log-path"] = auditLogDir + "/audit.log"
		// The log shares its disk with etcd, so it is held to about 1 GB.
		flags["audit-log-maxsize"] = "100"
		flags["audit-log-maxbackup"] = "9"
	}

	maps.Copy(flags, admissionFlags(a.Admission))
	return flags
}

func admissionFlags(a spec.Admission) map[string]string {
	flags := map[string]string{}
	if len(a.Enable)+len(a.Disable) > 0 {
		// This flag takes the place of kubeadm's, which enables NodeRestriction.
		enabled := a.Enable
		if !slices.Contains(a.Disable, "NodeRestriction") {
			enabled = append([]string{"NodeRestriction"}, enabled...)
		}
		flags["enable-admission-plugins"] = strings.Join(enabled, ",")
	}
	setIfGiven(flags, "disable-admission-plugins", strings.Join(a.Disable, ","))
	if a.Configuration != "" {
		flags["admission-control-config-file"] = admissionConfigPath
	}
	return flags
}

// controlPlaneFiles returns what a control plane server has beyond a worker's files.
func (s Server) controlPlaneFiles() []file {
	files := append(pkiFiles(s.PKI),
		secretFile(EncryptionConfigPath, EncryptionConfig(s.EncryptionKey, s.Protection.EncryptsSecrets)),
		file{path: "/usr/local/sbin/cleat-renew-certificates", mode: 0o700, content: renewalScript},
		publicFile("/etc/systemd/system/cleat-renew-certificates.service", renewalService),
		publicFile("/etc/systemd/system/cleat-renew-certificates.timer", renewalTimer),
	)

	a := s.Cluster.APIServer
	for _, optional := range []file{
		secretFile(auditPolicyPath, string(a.AuditPolicy)),
		secretFile(admissionConfigPath, string(a.Admission.Configuration)),
		publicFile(oidcCAPath, a.OIDC.CA),
	} {
		if optional.content != "" {
			files = append(files, optional)
		}
	}

	for i, patch := range s.Cluster.KubeadmPatches {
		// kubeadm takes the target and the type from the name, and applies the files in the order of their names.
		name := fmt.Sprintf("%s/%s%04d+%s.yaml", patchDir, patch.Target, i, cmp.Or(patch.Type, "strategic"))
		files = append(files, secretFile(name, patch.Patch))
	}
	if s.Restore != nil {
		files = append(files, secretFile(receiverPath, backupReceiver))
	}
	return files
}

// EncryptionConfig returns an EncryptionConfiguration with which an API server reads both encrypted and plain Secrets.
// It writes with the first of its providers.
func EncryptionConfig(key []byte, encrypts bool) string {
	const document = `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - %s
      - %s
`
	plain := "identity: {}"
	encrypted := fmt.Sprintf("secretbox: {keys: [{name: cleat-v1, secret: %q}]}", base64.StdEncoding.EncodeToString(key))
	if encrypts {
		return fmt.Sprintf(document, encrypted, plain)
	}
	return fmt.Sprintf(document, plain, encrypted)
}
