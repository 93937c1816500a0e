package route

import (
	"context"

	"cleat/internal/openstack"
)

// ReadRouter fails as a pass would, for a router that is missing or can take no routes.
func ReadRouter(ctx context.Context, cloud *openstack.Client, id string) (openstack.Router, error) {
	return (&Table{cloud: cloud, routerID: id}).readRouter(ctx)
}
