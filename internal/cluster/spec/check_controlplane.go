package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	auditvalidation "k8s.io/apiserver/pkg/apis/audit/validation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"cleat/internal/config"
	"cleat/internal/fault"
)

var (
	camelCaseName = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)
	flagName      = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
)

// checkControlPlane refuses what can be known to be wrong without the programs themselves. Which flags, gates and
// plugins exist depends on their version, so a wrong name shows only on the first new server.
func (c *Cluster) checkControlPlane(p *Problems) {
	for _, name := range slices.Sorted(maps.Keys(c.FeatureGates)) {
		if !camelCaseName.MatchString(name) {
			p.Add(fault.Errorf("featureGates has %q", name).WithSetting("featureGates").
				WithFix("write the gate's name, like UserNamespacesSupport: true"))
		}
	}

	c.APIServer.OIDC.check(p)
	c.APIServer.checkAuditPolicy(p)
	c.APIServer.Admission.check(p)
	c.APIServer.checkOneAuthenticationSource(p)

	checkArguments(p, "apiServer", c.APIServer.ExtraArgs,
		"advertise-address", "client-ca-file", "etcd-servers", "secure-port", "service-cluster-ip-range")
	checkArguments(p, "controllerManager", c.ControllerManager.ExtraArgs,
		"cloud-provider", "cluster-cidr", "service-cluster-ip-range")
	checkArguments(p, "scheduler", c.Scheduler.ExtraArgs)
	checkArguments(p, "etcd", c.Etcd.ExtraArgs,
		"advertise-client-urls", "data-dir", "force-new-cluster", "initial-advertise-peer-urls", "initial-cluster",
		"initial-cluster-state", "listen-client-urls", "listen-peer-urls", "name", "wal-dir")

	checkVolumes(p, "apiServer", c.APIServer.ExtraVolumes)
	checkVolumes(p, "controllerManager", c.ControllerManager.ExtraVolumes)
	checkVolumes(p, "scheduler", c.Scheduler.ExtraVolumes)
	for i, patch := range c.KubeadmPatches {
		patch.check(p, i+1)
	}
}

// checkArguments checks a component's extraArgs. cleat relies on the values of the reserved flags.
func checkArguments(p *Problems, component string, arguments map[string]string, reserved ...string) {
	field := component + ".extraArgs"
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		switch {
		case !flagName.MatchString(name):
			shown, _, _ := strings.Cut(name, "=") // the value may be a secret
			p.Add(fault.Errorf("%s has the name %q", field, shown).WithSetting(field).
				WithFix(`write "NAME: VALUE", without dashes before the name`))
		case slices.Contains(reserved, name):
			p.Add(fault.Errorf("%s sets %s, on whose value cleat relies", field, name).WithSetting(field).
				WithFix("remove it"))
		}
	}
}

func checkVolumes(p *Problems, component string, volumes []Volume) {
	field := component + ".extraVolumes"
	var mounted []string
	for _, volume := range volumes {
		target := cmp.Or(volume.MountPath, volume.HostPath)
		if !isAbsolutePath(volume.HostPath) || !isAbsolutePath(target) || slices.Contains(mounted, target) {
			p.Add(fault.Errorf("%s mounts %q at %q", field, volume.HostPath, target).WithSetting(field).
				WithFix(`each path must be absolute, without ".." or a final slash, and each mountPath given once`))
		}
		mounted = append(mounted, target)
	}
}

func (o OIDC) check(p *Problems) {
	if o == (OIDC{}) {
		return
	}

	issuer, err := url.Parse(o.IssuerURL)
	isPlainURL := err == nil && issuer.Host != "" && issuer.User == nil && !strings.ContainsAny(o.IssuerURL, "?# ")
	if !isPlainURL || issuer.Scheme != "https" {
		p.Add(fault.Errorf("apiServer.oidc.issuerURL is not a plain HTTPS URL").WithSetting("apiServer.oidc.issuerURL").
			WithFix("write it as https://HOST[/PATH], exactly as the claim iss of the provider's tokens has it"))
	}
	if o.ClientID == "" {
		p.Add(fault.Errorf("apiServer.oidc.clientID is not set").WithSetting("apiServer.oidc.clientID").
			WithFix("give the ID for which the provider issues the tokens"))
	}
	if o.CA != "" && !isCertificateBundle(o.CA) {
		p.Add(fault.Errorf("apiServer.oidc.ca must hold PEM certificates and no key").WithSetting("apiServer.oidc.ca").
			WithFix("paste the text, not a file's name"))
	}
}

func (a APIServer) checkOneAuthenticationSource(p *Problems) {
	if _, hasFile := a.ExtraArgs["authentication-config"]; hasFile && a.OIDC != (OIDC{}) {
		p.Add(fault.Errorf("the API server does not take apiServer.oidc together with the flag authentication-config").
			WithSetting("apiServer.oidc").WithFix("move the provider into that file"))
	}
}

func (a APIServer) checkAuditPolicy(p *Problems) {
	if a.AuditPolicy == "" {
		return
	}
	if err := checkAuditPolicy(a.AuditPolicy); err != nil {
		p.Add(fault.Errorf("apiServer.auditPolicy: %w", err).WithSetting("apiServer.auditPolicy").
			WithFix("write a whole Policy of audit.k8s.io/v1"))
	}
}

func checkAuditPolicy(document Document) error {
	var written auditv1.Policy
	if err := decodeStrictly(document.JSON(), &written); err != nil {
		return err
	}
	if written.GroupVersionKind() != auditv1.SchemeGroupVersion.WithKind("Policy") || len(written.Rules) == 0 {
		return errors.New("it lacks its apiVersion, its kind or its rules")
	}

	var policy audit.Policy
	if err := auditv1.Convert_v1_Policy_To_audit_Policy(&written, &policy, nil); err != nil {
		return err
	}
	return auditvalidation.ValidatePolicy(&policy).ToAggregate()
}

func (a Admission) check(p *Problems) {
	const field = "apiServer.admission"
	for _, name := range slices.Concat(a.Enable, a.Disable) {
		if !camelCaseName.MatchString(name) {
			p.Add(fault.Errorf("%s has the plugin %q", field, name).WithSetting(field).
				WithFix("write one name for each item, like AlwaysPullImages"))
		}
	}
	for _, name := range a.Disable {
		if slices.Contains(a.Enable, name) {
			p.Add(fault.Errorf("%s both enables and disables %s", field, name).WithSetting(field).WithFix("remove one"))
		}
	}
	if a.Configuration == "" {
		return
	}

	var written apiserverv1.AdmissionConfiguration
	err := decodeStrictly(a.Configuration.JSON(), &written)
	if err == nil && written.GroupVersionKind() != apiserverv1.SchemeGroupVersion.WithKind("AdmissionConfiguration") {
		err = errors.New("it lacks its apiVersion or its kind")
	}
	if err != nil {
		p.Add(fault.Errorf("%s.configuration: %w", field, err).WithSetting(field + ".configuration").
			WithFix("write a whole AdmissionConfiguration of apiserver.config.k8s.io/v1"))
	}
}

func (patch Patch) check(p *Problems, number int) {
	refuse := func(format string, args ...any) *fault.Error {
		return fault.Errorf("kubeadmPatches, patch %d: "+format, append([]any{number}, args...)...).
			WithSetting("kubeadmPatches")
	}

	if !slices.Contains([]string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"}, patch.Target) {
		p.Add(refuse("the target is %q", patch.Target).
			WithFix("use kube-apiserver, kube-controller-manager, kube-scheduler or etcd; each group has kubelet"))
	}
	if !slices.Contains([]string{"", "strategic", "merge", "json"}, patch.Type) {
		p.Add(refuse("the type is %q", patch.Type).WithFix("use strategic, merge or json"))
		return
	}
	if err := patch.checkText(); err != nil {
		p.Add(refuse("%w", err).WithFix("write a part of a Pod, or for the type json a list of operations"))
	}
}

// checkText leaves the parsers' messages out of its errors, since they may quote a secret.
func (patch Patch) checkText() error {
	if config.CheckYAML("the patch", patch.Patch) != nil {
		return errors.New("it is not YAML, or it is too large")
	}
	text, err := yaml.YAMLToJSONStrict([]byte(patch.Patch))
	if err != nil || string(text) == "null" {
		return errors.New("it is empty, or is not YAML")
	}

	var shape any = new(corev1.Pod)
	if patch.Type == "json" {
		shape = new([]struct{ Op, Path string })
	}
	if json.Unmarshal(text, shape) != nil {
		return errors.New("it does not have the shape that its type needs")
	}
	return nil
}

// decodeStrictly reads JSON as Kubernetes does, and fails for a field that the type lacks.
func decodeStrictly(text []byte, into any) error {
	unknown, err := strictjson.UnmarshalStrict(text, into)
	if err == nil && len(unknown) > 0 {
		return unknown[0]
	}
	return err
}
