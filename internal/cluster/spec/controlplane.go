package spec

// Component is a program of the control plane, which runs as a static pod.
type Component struct {
	// ExtraArgs are flags, without their dashes. Each takes the place of kubeadm's or cleat's flag of that name.
	ExtraArgs    map[string]string `yaml:"extraArgs,omitempty" json:"extraArgs,omitempty"`
	ExtraVolumes []Volume          `yaml:"extraVolumes,omitempty" json:"extraVolumes,omitempty"`
}

// Volume shows a file or a folder of the server to a Component.
type Volume struct {
	HostPath string `yaml:"hostPath" json:"hostPath"`
	// MountPath is HostPath by default.
	MountPath string `yaml:"mountPath,omitempty" json:"mountPath,omitempty"`
	Writable  bool   `yaml:"writable,omitempty" json:"writable,omitempty"`
}

// APIServer configures kube-apiserver.
type APIServer struct {
	OIDC OIDC `yaml:"oidc,omitempty" json:"oidc,omitzero"`
	// AuditPolicy is a Policy of audit.k8s.io. It turns the audit log on.
	AuditPolicy  Document          `yaml:"auditPolicy,omitempty" json:"auditPolicy,omitempty"`
	Admission    Admission         `yaml:"admission,omitempty" json:"admission,omitzero"`
	ExtraArgs    map[string]string `yaml:"extraArgs,omitempty" json:"extraArgs,omitempty"`
	ExtraVolumes []Volume          `yaml:"extraVolumes,omitempty" json:"extraVolumes,omitempty"`
}

// OIDC lets people log in with the ID tokens of an OpenID Connect provider.
type OIDC struct {
	IssuerURL      string `yaml:"issuerURL" json:"issuerURL"`
	ClientID       string `yaml:"clientID" json:"clientID"`
	UsernameClaim  string `yaml:"usernameClaim,omitempty" json:"usernameClaim,omitempty"`
	UsernamePrefix string `yaml:"usernamePrefix,omitempty" json:"usernamePrefix,omitempty"`
	GroupsClaim    string `yaml:"groupsClaim,omitempty" json:"groupsClaim,omitempty"`
	GroupsPrefix   string `yaml:"groupsPrefix,omitempty" json:"groupsPrefix,omitempty"`
	// CA holds the PEM certificates that the provider's own is checked against.
	CA string `yaml:"ca,omitempty" json:"ca,omitempty"`
}

// Admission chooses and configures admission plugins.
type Admission struct {
	// Enable adds to Kubernetes' defaults and NodeRestriction.
	Enable  []string `yaml:"enable,omitempty,flow" json:"enable,omitempty"`
	Disable []string `yaml:"disable,omitempty,flow" json:"disable,omitempty"`
	// Configuration is an AdmissionConfiguration of apiserver.config.k8s.io.
	Configuration Document `yaml:"configuration,omitempty" json:"configuration,omitempty"`
}

// Etcd configures etcd.
type Etcd struct {
	ExtraArgs map[string]string `yaml:"extraArgs,omitempty" json:"extraArgs,omitempty"`
}

// Patch changes the manifest of a static pod after kubeadm has made it.
type Patch struct {
	// Target is kube-apiserver, kube-controller-manager, kube-scheduler or etcd.
	Target string `yaml:"target" json:"target"`
	// Type is strategic, which is the default, merge or json.
	Type string `yaml:"type,omitempty" json:"type,omitempty"`
	// Patch is YAML or JSON.
	Patch string `yaml:"patch" json:"patch"`
}
