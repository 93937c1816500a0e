package cluster

import (
	"context"
	"encoding/pem"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cleat/internal/cluster/addons"
	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/openstack"
)

// issuedAnnotation holds the ID of the application credential that cleat put in the Secret.
const issuedAnnotation = "cleat.v1/application-credential"

var (
	credentialLines = regexp.MustCompile(`(?m)^[ \t]*(application-credential-\w+|user-id|username|user-domain-\w+)[ \t]*=.*\n?`)
	secretLine      = regexp.MustCompile(`(?m)^application-credential-secret = "([^"\\]+)"$`)
	globalHeader    = regexp.MustCompile(`(?m)^[ \t]*\[Global\].*\n`)
	anyHeader       = regexp.MustCompile(`(?m)^[ \t]*\[`)
	disabledLine    = regexp.MustCompile(`(?mi)^[ \t]*enabled[ \t]*=[ \t]*"?(false|no|off|0)\b`)
	ignoreZoneLine  = regexp.MustCompile(`(?m)^ignore-volume-az = .*$`)
)

// secretPlan is what the Secret with the cluster's cloud.conf needs. Once that exists it is the operator's to edit,
// so cleat changes only the credential, the overrides that come with a given one, and the lines that the spec decides.
type secretPlan struct {
	write, isNew bool
	// issue asks for a new application credential, and setZone for the spec's ignore-volume-az.
	issue, setZone bool
	// balancers is set unless the cloud.conf turns the Services' load balancers off.
	loadBalancers bool
}

func (r *Run) checkLogin(plan *infra.Plan) {
	if plan.Record.Initialised {
		return
	}
	if r.Login.HasClientCertificate() {
		plan.Warnf("your client certificate is not given to the cluster: if the cloud demands one, add it to Secret %s/%s", addons.Namespace, addons.SecretName)
	}
	if r.Login.TLSInsecure {
		plan.Warnf("like your login, the cluster will not check the cloud's certificates")
	}
}

func (r *Run) planSecret(ctx context.Context, record *state.Record) (plan secretPlan, err error) {
	secret, err := r.readSecret(ctx, record.Layout)
	if err != nil {
		return plan, err
	}
	plan.isNew = secret.ResourceVersion == ""

	// The volume driver shows what the spec said at the last update. Until the spec changes, an edit of the line stays.
	ignored, installed, err := addons.IgnoresVolumeZone(ctx, r.kube)
	if err != nil {
		return plan, err
	}
	plan.setZone = plan.isNew || !installed || ignored != r.cluster.Spec.Storage.IgnoreVolumeZone

	text, issued := string(secret.Data[addons.ConfigKey]), secret.Annotations[issuedAnnotation]
	plan.loadBalancers = !disabledLine.MatchString(text)
	if r.Credential == nil {
		usesIssued := issued != "" && strings.Contains(text, issued)
		plan.issue = plan.isNew || (usesIssued && r.hasEnded(ctx, record, issued, text))
	}
	plan.write = plan.isNew || plan.issue || r.editConf(text, plan, r.Credential) != text
	return plan, nil
}

// readSecret returns the cluster's Secret, or a new one that is not stored yet.
func (r *Run) readSecret(ctx context.Context, layout state.Layout) (*corev1.Secret, error) {
	secret, err := r.kube.CoreV1().Secrets(addons.Namespace).Get(ctx, addons.SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = r.newSecret(ctx, layout)
	}
	if err != nil {
		return nil, fmt.Errorf("read Secret %s/%s: %w", addons.Namespace, addons.SecretName, err)
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	return secret, nil
}

// editConf makes cleat's changes to a cloud.conf. A nil login leaves the credential.
func (r *Run) editConf(text string, plan secretPlan, login *config.Global) string {
	if plan.setZone {
		text = ignoreZoneLine.ReplaceAllString(text, "ignore-volume-az = "+strconv.FormatBool(r.cluster.Spec.Storage.IgnoreVolumeZone))
	}
	if login != nil {
		text = withCredential(r.withOverrides(text, login.Overrides), *login)
	}
	return text
}

// hasEnded reports whether Keystone no longer has a credential that cleat issued. Another user's cannot be listed, and
// a record from a backup may lack it, so then it is tried.
func (r *Run) hasEnded(ctx context.Context, record *state.Record, id, conf string) bool {
	owner, secret := infra.CredentialOwner(record, id), secretLine.FindStringSubmatch(conf)
	if owner == r.Cloud.Login().UserID || secret == nil {
		return owner == ""
	}
	cloud, err := r.connectAs(ctx, config.Global{ApplicationCredentialID: id, ApplicationCredentialSecret: config.Secret(secret[1])})
	if err == nil {
		cloud.Close()
	}
	return openstack.Is(err, openstack.Unauthorized)
}

// writeSecret edits the Secret as it is now, so that an edit that somebody has made since the plan stays.
func (r *Run) writeSecret(ctx context.Context, plan secretPlan) error {
	login := r.Credential
	if plan.issue {
		issued, err := r.infra.IssueCredential(ctx)
		if err != nil {
			return fmt.Errorf("%w; or make an application credential yourself, and name its file in --cluster-cloud-config", err)
		}
		login = &config.Global{ApplicationCredentialID: issued.ID, ApplicationCredentialSecret: issued.Secret}
		if err := r.verifyIssuedCredential(ctx, *login, plan.loadBalancers); err != nil {
			return err
		}
	}

	secrets := r.kube.CoreV1().Secrets(addons.Namespace)
	return kube.Retry(ctx, func() error {
		secret, err := r.readSecret(ctx, r.cluster.Record().Layout)
		if err != nil {
			return err
		}
		secret.Data[addons.ConfigKey] = []byte(r.editConf(string(secret.Data[addons.ConfigKey]), plan, login))
		if plan.issue {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, issuedAnnotation, login.ApplicationCredentialID)
		}
		if secret.ResourceVersion == "" {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		return err
	})
}

// confLines writes pairs of key and value, and leaves out those without a value.
func confLines(pairs ...string) string {
	var text strings.Builder
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`)
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			fmt.Fprintf(&text, "%s = \"%s\"\n", pair[0], quote.Replace(pair[1]))
		}
	}
	return text.String()
}

func withCredential(text string, login config.Global) string {
	lines := confLines("application-credential-id", login.ApplicationCredentialID)
	if lines == "" {
		lines = confLines("application-credential-name", login.ApplicationCredentialName, "user-id", login.UserID)
	}
	lines += confLines("application-credential-secret", login.ApplicationCredentialSecret.Reveal())
	return replaceInGlobal(text, credentialLines, lines)
}

// replaceInGlobal removes the old lines from [Global], and starts that section with the new ones.
func replaceInGlobal(text string, old *regexp.Regexp, lines string) string {
	header := globalHeader.FindStringIndex(text)
	if header == nil {
		return "[Global]\n" + lines + text
	}
	start, end := header[1], len(text)
	if next := anyHeader.FindStringIndex(text[start:]); next != nil {
		end = start + next[0] // other sections may hold the logins of other clouds
	}
	return text[:start] + lines + old.ReplaceAllString(text[start:end], "") + text[end:]
}

// newSecret has everything but the credential.
func (r *Run) newSecret(ctx context.Context, layout state.Layout) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: addons.Namespace, Name: addons.SecretName}, Data: map[string][]byte{}}
	when := func(condition bool, value string) string { return map[bool]string{true: value}[condition] }
	authority := []byte(r.Login.CAFileContents)
	if r.Login.CAFile != "" {
		var err error
		if authority, err = config.ReadFile(r.Login.CAFile); err != nil {
			return nil, err
		}
	}
	// The file may hold the operator's client key too.
	if authority = certificatesOnly(authority); len(authority) > 0 {
		secret.Data[addons.CAKey] = authority
	}
	text := "[Global]\n" + confLines(
		"auth-url", r.Login.AuthURL, "region", r.Login.Region, "os-endpoint-type", r.Login.EndpointType,
		"ca-file", when(len(authority) > 0, addons.CAPath), "tls-insecure", when(r.Login.TLSInsecure, "true"),
	) + "\n[LoadBalancer]\n" + confLines(
		"enabled", when(!layout.Octavia, "false"), "subnet-id", layout.SubnetID, "floating-network-id", layout.ExternalID,
		"internal-lb", when(layout.ExternalID == "", "true"),
	) + r.providerLines(ctx, layout) + "\n[BlockStorage]\nignore-volume-az = false\n"
	secret.Data[addons.ConfigKey] = []byte(r.withOverrides(text, r.Login.Overrides))
	return secret, nil
}

// providerLines chooses the provider of the Services' load balancers: the API's, or the spec's, or amphora, or else
// the cloud's default. ovn keeps the client's address, which the Nodes' own security group does not admit, so wherever
// it may be chosen the controller manages groups.
func (r *Run) providerLines(ctx context.Context, layout state.Layout) string {
	var provider string
	switch {
	case !layout.Octavia:
		return ""
	case layout.LoadBalancers == string(openstack.Octavia):
		provider = layout.Provider
	case layout.LoadBalancers == "":
		provider = layout.API.Provider
	}

	if provider == "" {
		offers, _ := r.Cloud.LoadBalancerProviders(ctx) // without the list, the cloud's default is right too
		switch {
		case slices.ContainsFunc(offers, func(o openstack.Offer) bool { return o.Name == "amphora" }):
			provider = "amphora"
		case len(offers) == 1:
			provider = offers[0].Name
		}
	}

	switch provider {
	case "":
		return "lb-provider = \"\"\n" + confLines("manage-security-groups", "true")
	case "ovn":
		return confLines("lb-provider", provider, "lb-method", "SOURCE_IP_PORT", "manage-security-groups", "true")
	}
	return confLines("lb-provider", provider)
}

func certificatesOnly(text []byte) (certificates []byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}
