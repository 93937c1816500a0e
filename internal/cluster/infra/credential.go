package infra

import (
	"context"
	"slices"

	"cleat/internal/cluster/state"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// maxCredentialTries bounds how often the credential is made anew because the answer with its secret was lost.
const maxCredentialTries = 3

// IssueCredential makes the cluster's application credential. Keystone shows a secret only once, so one that
// exists already is replaced.
func (p *Provisioner) IssueCredential(ctx context.Context) (credential openstack.AppCredential, err error) {
	key := keyOf(kindCredential, p.cloud.Login().UserID)
	description := "For the controller and the volume driver of Kubernetes cluster " + p.cluster.Name
	roles := slices.Clone(p.cloud.Login().Roles)
	if slices.Contains(roles, "member") || slices.Contains(roles, "_member_") {
		roles = slices.DeleteFunc(roles, func(role string) bool { return role == "admin" || role == "manager" })
	}

	for range maxCredentialTries {
		if err := p.deleteOldCredential(ctx, key); err != nil {
			return credential, err
		}
		_, err = p.create(ctx, key, func() (_ string, err error) {
			credential, err = p.cloud.CreateAppCredential(ctx, p.mark, description, roles)
			return credential.ID, err
		})
		if err != nil || credential.Secret != "" {
			return credential, err
		}
	}
	return credential, fault.
		Errorf("create the cluster's application credential: Keystone's answers keep getting lost").
		WithFix("run this command again")
}

// deleteOldCredential also finds one that the record lacks, since Keystone refuses a second of the same name.
func (p *Provisioner) deleteOldCredential(ctx context.Context, key string) error {
	o := p.newObservation()
	if err := o.list(ctx, kindCredential); err != nil {
		return err
	}
	id := o.idOf(key)
	if len(o.credentials) > 0 {
		id = o.credentials[0].ID
	}
	if id == "" {
		return nil
	}

	if err := p.editResource(ctx, key, func(r *state.Resource) { r.ID = id }); err != nil {
		return err
	}
	return p.deleteAndForget(ctx, key, id)
}

// CredentialOwner returns the user of the application credential with that ID, or "" if the record has none.
func CredentialOwner(record *state.Record, id string) string {
	for key, entry := range record.Resources {
		if kindOf(key) == kindCredential && entry.ID == id {
			return userOf(key)
		}
	}
	return ""
}
