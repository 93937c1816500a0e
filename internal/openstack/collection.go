package openstack

import (
	"context"
	"net/http"
)

// Collection is a kind of resource, for the calls that need only an ID.
type Collection struct{ resource[struct{}] }

func collection[T any](r resource[T]) Collection { return Collection{resource[struct{}](r)} }

// AllNetworks is a Collection.
func AllNetworks() Collection { return collection(networks()) }

// AllSubnets is a Collection.
func AllSubnets() Collection { return collection(subnets()) }

// AllRouters is a Collection.
func AllRouters() Collection { return collection(routers()) }

// AllPorts is a Collection.
func AllPorts() Collection { return collection(ports()) }

// AllSecurityGroups is a Collection.
func AllSecurityGroups() Collection { return collection(securityGroups()) }

// AllFloatingIPs is a Collection.
func AllFloatingIPs() Collection { return collection(floatingIPs()) }

// AllServers is a Collection.
func AllServers() Collection { return collection(servers()) }

// AllServerGroups is a Collection.
func AllServerGroups() Collection { return collection(serverGroups()) }

// AllKeypairs is a Collection.
func AllKeypairs() Collection { return collection(keypairs()) }

// AllVolumes is a Collection.
func AllVolumes() Collection { return collection(volumes()) }

// Exists is false only on the service's own word that the item is missing.
func (c *Client) Exists(ctx context.Context, kind Collection, id string) (bool, error) {
	err := c.do(ctx, kind.request(http.MethodGet, "get", id), nil)
	if Is(err, NotFound) {
		return false, nil
	}
	return err == nil, err
}

// Delete asks for an item's deletion. One that is gone already counts as deleted.
func (c *Client) Delete(ctx context.Context, kind Collection, id string) error {
	return kind.remove(ctx, c, id)
}

// DeleteOrFail is Delete, but fails with NotFound if the service denies the item.
func (c *Client) DeleteOrFail(ctx context.Context, kind Collection, id string) error {
	return kind.removeOrFail(ctx, c, id, nil)
}

// Listed reports whether a collection's list has an item.
func (c *Client) Listed(ctx context.Context, kind Collection, id string) (bool, error) {
	found, err := resource[Ref](kind.resource).list(ctx, c, nil, func(item Ref) bool { return item.ID == id })
	return len(found) > 0, err
}
