package openstack

import (
	"context"
	"errors"
	"net/http"
	"regexp"
)

var barbicanRef = regexp.MustCompile(`(?:^|/)(container|secret)s/([^/]+)$`)

// CheckCertificate reads the record of a Barbican container or secret, though never its payload.
// Only the end of ref is used: the request goes to the catalog's endpoint, whatever host ref names.
func (c *Client) CheckCertificate(ctx context.Context, ref string) error {
	parts := barbicanRef.FindStringSubmatch(ref)
	if parts == nil {
		return errors.New("it does not end in containers/ID or secrets/ID") // not quoted, since it may be a pasted key
	}
	kind, id := parts[1], parts[2]
	return c.do(ctx, request{
		service: Barbican, method: http.MethodGet, path: []string{kind + "s", id},
		action: "get " + kind + " " + id, metric: kind + "_get",
	}, nil)
}
