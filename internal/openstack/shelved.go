package openstack

import (
	"context"
	"net/http"
)

// ServerDisks is what decides how Nova detaches a server's volumes.
type ServerDisks struct {
	Status  string `json:"status"`
	Volumes []struct {
		ID                  string `json:"id"`
		DeleteOnTermination bool   `json:"delete_on_termination"`
	} `json:"os-extended-volumes:volumes_attached"`
}

// ServerDisks reads a server's status together with its volumes.
func (c *Client) ServerDisks(ctx context.Context, id string) (disks ServerDisks, err error) {
	err = c.sendAt(ctx, microversion{Nova, Version{2, 3}}, "show which volumes a server owns", func(header http.Header) error {
		r := resource[ServerDisks]{service: Nova, path: []string{"servers"}, key: "server", noun: "server", metric: "server", header: header}
		disks, err = r.get(ctx, c, id)
		return err
	})
	return disks, err
}
