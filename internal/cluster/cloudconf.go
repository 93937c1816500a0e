package cluster

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// issuedAnnotation holds the ID of the application credential that cleat put in the Secret.
const issuedAnnotation = "cleat.v1/application-credential"

// secretDescription names the Secret with the cluster's cloud.conf in messages.
const secretDescription = "Secret " + addons.Namespace + "/" + addons.SecretName

// secretPlan is what the Secret with the cluster's cloud.conf needs. Once the Secret exists it is the operator's to
// edit. cleat then changes only the credential, the endpoint overrides that come with a given credential, and
// ignore-volume-az.
type secretPlan struct {
	// write is set if the Secret must be created or changed, and isNew if it does not exist yet.
	write, isNew bool
	// issue asks for a new application credential.
	issue bool
	// setZone asks for ignore-volume-az to be set as the spec says.
	setZone bool
	// loadBalancers is set unless the cloud.conf turns the Services' load balancers off.
	loadBalancers bool
}

// checkLogin warns of the TLS settings of the operator's login that matter to a new cluster.
func (r *Run) checkLogin(plan *infra.Plan) {
	if plan.Record.Initialised {
		return
	}
	if r.Login.HasClientCertificate() {
		plan.Warnf("your client certificate is not given to the cluster: if the cloud demands one, add it to %s",
			secretDescription)
	}
	if r.Login.TLSInsecure {
		plan.Warnf("like your login, the cluster will not check the cloud's certificates")
	}
}

// planSecret decides whether the Secret must be written, and whether it needs a new application credential.
// A Secret that must change and cannot be edited gives a permanent error.
func (r *Run) planSecret(ctx context.Context, record *state.Record) (secretPlan, error) {
	secret, err := r.readSecret(ctx, record.Layout)
	if err != nil {
		return secretPlan{}, err
	}
	plan := secretPlan{isNew: secret.ResourceVersion == ""}

	// The volume driver's Deployment records what the spec said at the last update. While the spec still says the
	// same, an operator's edit of ignore-volume-az stays.
	ignored, installed, err := addons.IgnoresVolumeZone(ctx, r.kube)
	if err != nil {
		return secretPlan{}, err
	}
	plan.setZone = plan.isNew || !installed || ignored != r.cluster.Spec.Storage.IgnoreVolumeZone

	conf, err := parseCloudConf(secret)
	if err != nil {
		// What cleat cannot edit stops the update only if there is something to change in it. A clouds.yaml or an
		// openrc file has no place for ignore-volume-az, and without Cinder nothing reads that.
		mustSetZone := plan.setZone && record.Layout.Cinder && !errors.Is(err, config.ErrNotConf)
		if r.Credential != nil || mustSetZone {
			return secretPlan{}, kube.Permanent(err)
		}
		return secretPlan{}, nil
	}
	settings := conf.Settings()
	plan.loadBalancers = settings.LoadBalancer.Enabled

	switch {
	case r.Credential != nil:
	case plan.isNew:
		plan.issue = true
	case usesIssuedCredential(secret, settings.Global):
		plan.issue = r.isCredentialGone(ctx, record, settings.Global)
	}

	before := conf.String()
	if err := r.editConf(conf, plan, r.Credential); err != nil {
		return secretPlan{}, kube.Permanent(err)
	}
	plan.write = plan.isNew || plan.issue || conf.String() != before
	return plan, nil
}

// usesIssuedCredential reports whether the cluster logs in with the application credential that cleat made for it. Any
// other login is the operator's, and is replaced only on request.
func usesIssuedCredential(secret *corev1.Secret, login config.Global) bool {
	issued := secret.Annotations[issuedAnnotation]
	return issued != "" && login.ApplicationCredentialID == issued &&
		login.Method() == config.MethodApplicationCredential
}

// isCredentialGone reports whether Keystone no longer has an application credential that cleat issued.
func (r *Run) isCredentialGone(ctx context.Context, record *state.Record, login config.Global) bool {
	owner := infra.CredentialOwner(record, login.ApplicationCredentialID)
	if owner == r.Cloud.Login().UserID || login.ApplicationCredentialSecret == "" {
		return owner == ""
	}

	// Another user's credential cannot be listed, and a record from a backup may lack it. Only a login can tell.
	cloud, err := r.connectAs(ctx, config.Global{
		ApplicationCredentialID:     login.ApplicationCredentialID,
		ApplicationCredentialSecret: login.ApplicationCredentialSecret,
	})
	if err != nil {
		return openstack.Is(err, openstack.Unauthorized)
	}
	cloud.Close()
	return false
}

// readSecret returns the cluster's Secret, or a new one that is not stored yet.
func (r *Run) readSecret(ctx context.Context, layout state.Layout) (*corev1.Secret, error) {
	secret, err := r.kube.CoreV1().Secrets(addons.Namespace).Get(ctx, addons.SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = r.newSecret(ctx, layout)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", secretDescription, err)
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	return secret, nil
}

func parseCloudConf(secret *corev1.Secret) (*config.ConfFile, error) {
	conf, err := config.ParseConfFile(addons.ConfigKey, secret.Data[addons.ConfigKey])
	if errors.Is(err, config.ErrNotConf) {
		return nil, fault.Errorf("%s: %w", secretDescription, err).WithFix("put the credential into it yourself")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", secretDescription, err)
	}
	return conf, nil
}

// editConf makes cleat's changes to a cloud.conf. With a nil login, the credential stays as it is.
func (r *Run) editConf(conf *config.ConfFile, plan secretPlan, login *config.Global) error {
	if plan.setZone {
		ignore := r.cluster.Spec.Storage.IgnoreVolumeZone
		if conf.Settings().BlockStorage.IgnoreVolumeAZ != ignore {
			conf.SetBool("BlockStorage", "ignore-volume-az", ignore)
		}
	}
	if login == nil {
		return nil
	}

	r.setOverrides(conf, login.Overrides)
	if err := conf.SetApplicationCredential(*login); err != nil {
		return fmt.Errorf("%s: %w", secretDescription, err)
	}
	return nil
}

// writeSecret carries out a secretPlan.
func (r *Run) writeSecret(ctx context.Context, plan secretPlan) error {
	login := r.Credential
	if plan.issue {
		issued, err := r.infra.IssueCredential(ctx)
		if err != nil {
			return fault.Wrap(err).
				WithFix("or make an application credential yourself, and name its file in --cluster-cloud-config")
		}
		login = &config.Global{ApplicationCredentialID: issued.ID, ApplicationCredentialSecret: issued.Secret}
		if err := r.verifyIssuedCredential(ctx, *login, plan.loadBalancers); err != nil {
			return err
		}
	}
	return kube.Retry(ctx, func() error { return r.storeSecret(ctx, plan, login) })
}

// storeSecret edits the Secret as it is now, so that an edit that somebody has made since the plan stays.
func (r *Run) storeSecret(ctx context.Context, plan secretPlan, login *config.Global) error {
	secret, err := r.readSecret(ctx, r.cluster.Record().Layout)
	if err != nil {
		return err
	}
	conf, err := parseCloudConf(secret)
	if err != nil {
		return kube.Permanent(err)
	}
	if err := r.editConf(conf, plan, login); err != nil {
		return kube.Permanent(err)
	}
	secret.Data[addons.ConfigKey] = []byte(conf.String())
	if plan.issue {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, issuedAnnotation, login.ApplicationCredentialID)
	}

	secrets := r.kube.CoreV1().Secrets(addons.Namespace)
	if secret.ResourceVersion == "" {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

// newSecret returns the Secret of a new cluster, with everything but the credential.
func (r *Run) newSecret(ctx context.Context, layout state.Layout) (*corev1.Secret, error) {
	certificates, err := r.caCertificates()
	if err != nil {
		return nil, err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: addons.Namespace, Name: addons.SecretName},
		Data:       map[string][]byte{},
	}

	conf := &config.ConfFile{}
	setIfGiven(conf, "Global", "auth-url", r.Login.AuthURL)
	setIfGiven(conf, "Global", "region", r.Login.Region)
	setIfGiven(conf, "Global", "os-endpoint-type", r.Login.EndpointType)
	if len(certificates) > 0 {
		secret.Data[addons.CAKey] = certificates
		conf.Set("Global", "ca-file", addons.CAPath)
	}
	if r.Login.TLSInsecure {
		conf.SetBool("Global", "tls-insecure", true)
	}
	r.setOverrides(conf, r.Login.Overrides)

	setIfGiven(conf, "LoadBalancer", "subnet-id", layout.SubnetID)
	setIfGiven(conf, "LoadBalancer", "floating-network-id", layout.ExternalID)
	if layout.ExternalID == "" {
		conf.SetBool("LoadBalancer", "internal-lb", true)
	}
	if layout.Octavia {
		setProvider(conf, r.serviceProvider(ctx, layout))
	} else {
		conf.SetBool("LoadBalancer", "enabled", false)
	}

	conf.SetBool("BlockStorage", "ignore-volume-az", false)
	secret.Data[addons.ConfigKey] = []byte(conf.String())
	return secret, nil
}

func setIfGiven(conf *config.ConfFile, section, key, text string) {
	if text != "" {
		conf.Set(section, key, text)
	}
}

// serviceProvider chooses the Octavia provider of the Services' load balancers: the API's, or the spec's, or amphora,
// or the only one. It returns "" to leave the choice to the cloud.
func (r *Run) serviceProvider(ctx context.Context, layout state.Layout) string {
	switch {
	case layout.LoadBalancers == string(openstack.Octavia) && layout.Provider != "":
		return layout.Provider
	case layout.LoadBalancers == "" && layout.API.Provider != "":
		return layout.API.Provider
	}

	offers, _ := r.Cloud.LoadBalancerProviders(ctx) // without the list, the cloud's default is right too
	switch {
	case slices.ContainsFunc(offers, func(o openstack.Offer) bool { return o.Name == "amphora" }):
		return "amphora"
	case len(offers) == 1:
		return offers[0].Name
	}
	return ""
}

// setProvider sets lb-provider, and the settings that the provider needs.
func setProvider(conf *config.ConfFile, provider string) {
	conf.Set("LoadBalancer", "lb-provider", provider)
	if provider == "ovn" {
		conf.Set("LoadBalancer", "lb-method", "SOURCE_IP_PORT")
	}

	// ovn keeps the client's address, which the Nodes' own security group does not admit. The cloud's default
	// provider may be ovn too.
	if provider == "ovn" || provider == "" {
		conf.SetBool("LoadBalancer", "manage-security-groups", true)
	}
}

// caCertificates returns the certificates in the operator's CA bundle. It leaves out all else, since the same file may
// hold the operator's client key.
func (r *Run) caCertificates() ([]byte, error) {
	bundle := []byte(r.Login.CAFileContents)
	if r.Login.CAFile != "" {
		var err error
		bundle, err = config.ReadFile(r.Login.CAFile)
		if err != nil {
			return nil, err
		}
	}

	var certificates []byte
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates, nil
}
