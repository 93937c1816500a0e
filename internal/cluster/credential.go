package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"cleat/internal/cluster/infra"
	"cleat/internal/cluster/kube"
	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// connectAs logs in with an application credential, and reaches the cloud as the operator does.
func (r *Run) connectAs(ctx context.Context, credential config.Global) (*openstack.Client, error) {
	l := r.Login
	return openstack.Connect(ctx, &config.Config{Global: config.Global{
		ApplicationCredentialID: credential.ApplicationCredentialID, ApplicationCredentialSecret: credential.ApplicationCredentialSecret,
		ApplicationCredentialName: credential.ApplicationCredentialName, UserID: credential.UserID,
		AuthURL: l.AuthURL, Overrides: l.Overrides, Region: l.Region, EndpointType: l.EndpointType,
		CAFile: l.CAFile, CAFileContents: l.CAFileContents, CertFile: l.CertFile, KeyFile: l.KeyFile, TLSInsecure: l.TLSInsecure,
		CertFileContents: l.CertFileContents, KeyFileContents: l.KeyFileContents,
	}}, openstack.Options{UserAgent: "cleat-provisioner", Proxy: r.Proxy})
}

// tryCredential fails if a credential cannot log in, or if a service that the cluster uses refuses it what the
// operator's login may read. balancers says whether the cluster uses Octavia.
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
	return errors.Join(inventory.Each(services, func(service openstack.Service) error {
		refusal := cloud.TryRead(ctx, service)
		if !openstack.Is(refusal, openstack.Denied) || r.Cloud.TryRead(ctx, service) != nil {
			return nil
		}
		role := "the role that this service asks for"
		if service == openstack.Octavia {
			role = "the role load-balancer_member"
		}
		return fmt.Errorf("%w: it has the roles %s, so give its user %s in project %s",
			refusal, strings.Join(cloud.Login().Roles, ", "), role, cloud.Login().ProjectName)
	})...)
}

// verifyIssuedCredential tries the credential that cleat has just made. That lacks an administrator's role, which may be the only
// one of the operator's that a service accepts.
func (r *Run) verifyIssuedCredential(ctx context.Context, credential config.Global, loadBalancers bool) error {
	// Not every replica of Keystone may know it yet.
	err := kube.RetryFor(ctx, inventory.MaxLag, func() error {
		err := r.tryCredential(ctx, credential, loadBalancers)
		if openstack.Is(err, openstack.Denied) {
			return kube.Permanent(err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the cluster's new application credential does not work: %w; then run this command again, which makes another", err)
	}
	return nil
}

// checkGivenCredential only warns, since the operator may have left out a role on purpose.
func (r *Run) checkGivenCredential(ctx context.Context, plan *infra.Plan) {
	if r.Credential == nil {
		return
	}
	if err := r.tryCredential(ctx, *r.Credential, true); err != nil {
		plan.Warnf("the credential of --cluster-cloud-config cannot do all that the cluster may need: %v; then make a new one", err)
	}
}
