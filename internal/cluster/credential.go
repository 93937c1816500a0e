package cluster

import (
	"context"
	"errors"
	"strings"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// connectAs logs in with an application credential, and reaches the cloud as the operator does.
func (r *Run) connectAs(ctx context.Context, credential config.Global) (*openstack.Client, error) {
	login := r.Login
	global := config.Global{
		ApplicationCredentialID:     credential.ApplicationCredentialID,
		ApplicationCredentialName:   credential.ApplicationCredentialName,
		ApplicationCredentialSecret: credential.ApplicationCredentialSecret,
		UserID:                      credential.UserID,

		AuthURL:      login.AuthURL,
		Overrides:    login.Overrides,
		Region:       login.Region,
		EndpointType: login.EndpointType,

		CAFile:           login.CAFile,
		CAFileContents:   login.CAFileContents,
		CertFile:         login.CertFile,
		CertFileContents: login.CertFileContents,
		KeyFile:          login.KeyFile,
		KeyFileContents:  login.KeyFileContents,
		TLSInsecure:      login.TLSInsecure,
	}
	options := openstack.Options{UserAgent: "cleat-provisioner", Proxy: r.Proxy, Transport: r.cloudTransport}
	return openstack.Connect(ctx, &config.Config{Global: global}, options)
}

// tryCredential fails if a credential cannot log in, or if a service that the cluster uses refuses it what the
// operator's login may read. loadBalancers says whether the cluster uses Octavia.
func (r *Run) tryCredential(ctx context.Context, credential config.Global, loadBalancers bool) error {
	cloud, err := r.connectAs(ctx, credential)
	if err != nil {
		return err
	}
	defer cloud.Close()

	services := []openstack.Service{openstack.Nova, openstack.Neutron, openstack.Cinder}
	if loadBalancers {
		services = append(services, openstack.Octavia)
	}
	refusals := inventory.Each(services, func(service openstack.Service) error {
		return r.tryService(ctx, cloud, service)
	})
	return errors.Join(refusals...)
}

// tryService fails if a service denies the cluster's client a read that it allows the operator.
func (r *Run) tryService(ctx context.Context, cloud *openstack.Client, service openstack.Service) error {
	refusal := cloud.TryRead(ctx, service)
	if !openstack.Is(refusal, openstack.Denied) {
		return nil
	}
	if err := r.Cloud.TryRead(ctx, service); err != nil {
		return nil // the credential's roles are not what is wrong
	}

	role := "the role that this service asks for"
	if service == openstack.Octavia {
		role = "the role load-balancer_member"
	}
	login := cloud.Login()
	return fault.Errorf("%w: it has the roles %s", refusal, strings.Join(login.Roles, ", ")).
		WithFix("give its user %s in project %s", role, login.ProjectName)
}

// verifyIssuedCredential tries the credential that cleat has just made. That credential lacks the administrator's
// role, which may be the only one of the operator's roles that a service accepts.
func (r *Run) verifyIssuedCredential(ctx context.Context, credential config.Global, loadBalancers bool) error {
	// A failed login is repeated, since not every replica of Keystone may know the credential yet.
	err := kube.RetryFor(ctx, inventory.MaxLag, func() error {
		err := r.tryCredential(ctx, credential, loadBalancers)
		if openstack.Is(err, openstack.Denied) {
			return kube.Permanent(err)
		}
		return err
	})
	if err != nil {
		return fault.Errorf("the cluster's new application credential does not work: %w", err).
			WithFix("then run this command again, which makes another")
	}
	return nil
}

// checkGivenCredential warns if the credential of --cluster-cloud-config lacks a role. It is no problem of the plan,
// since the operator may have left the role out on purpose.
func (r *Run) checkGivenCredential(ctx context.Context, plan *infra.Plan) {
	if r.Credential == nil {
		return
	}
	if err := r.tryCredential(ctx, *r.Credential, true); err != nil {
		plan.Warnf("the credential of --cluster-cloud-config cannot do all that the cluster may need: %v; "+
			"then make a new one", err)
	}
}
