package owner

import (
	"fmt"
	"slices"

	"cleat/internal/openstack"
	"cleat/internal/orphan"
)

// This file judges the copies of certificates that cleat keeps in Barbican. Barbican deletes a secret that is in use,
// and the listener then closes at its load balancer's next change, so the listeners of the whole project count.

// OwnSecrets returns those of the secrets that this cluster has stored.
func (c Cluster) OwnSecrets(secrets []openstack.Secret) []openstack.Secret {
	return slices.DeleteFunc(slices.Clone(secrets), func(secret openstack.Secret) bool {
		name, ok := ParseCertificateName(secret.Name)
		return !ok || !c.hasID(name.ClusterID)
	})
}

// SecretUse is what the project's listeners show of one secret.
type SecretUse struct {
	// LeavingIDs are the load balancers that have it, and that are to be deleted.
	LeavingIDs []string
	// Obstacle says why it must stay all the same, or is empty.
	Obstacle string
}

// UseOf needs all the project's Listeners. isLeaving tells the load balancers that are to be deleted by their IDs.
func (p Project) UseOf(secret openstack.Secret, isLeaving func(loadBalancerID string) bool) SecretUse {
	var use SecretUse
	listed := map[string]bool{}
	for _, l := range p.Listeners {
		listed[l.ID] = true
		switch {
		case !slices.Contains(l.SecretIDs(), secret.ID()):
		case len(l.LoadBalancers) > 0 && isLeaving(l.LoadBalancers[0].ID):
			use.LeavingIDs = append(use.LeavingIDs, l.LoadBalancers[0].ID)
		default:
			return SecretUse{Obstacle: fmt.Sprintf("listener %s has it", l.ID)}
		}
	}

	for _, b := range p.LoadBalancers {
		for _, ref := range b.Listeners {
			if !listed[ref.ID] {
				return SecretUse{Obstacle: fmt.Sprintf("Octavia did not list listener %s, which may have it", ref.ID)}
			}
		}
	}
	return use
}

// addSecret needs no tie to a Node: a copy that nothing presents serves no cluster, and its Secret is the original.
func (f *orphanFinder) addSecret(secret openstack.Secret) {
	use := f.Project.UseOf(secret, func(id string) bool {
		_, isOrphan := leftoverWithID(f.Leftovers.LoadBalancers, id)
		return isOrphan
	})
	o := orphan.Orphan{
		Kind: orphan.Secret, ID: secret.ID(), Name: secret.Name, Created: secret.CreatedAt.Time, Proof: orphan.Proved,
		Why:      "the Gateway or Ingress whose certificate it holds has no load balancer here",
		Obstacle: use.Obstacle,
		Requires: use.LeavingIDs,
	}
	if f.doubts.ID != "" {
		o.Proof = orphan.ByID
	}
	f.orphans = append(f.orphans, Orphan{Orphan: o})
}
