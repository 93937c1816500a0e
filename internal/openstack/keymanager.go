package openstack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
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

// Certificates returns the references and names of up to ten of the project's Barbican containers, and as many secrets.
// If one list fails, it still gives the other.
func (c *Client) Certificates(ctx context.Context) ([]string, error) {
	var refs []string
	var failures []error
	for _, kind := range []string{"containers", "secrets"} {
		var page struct {
			Containers, Secrets []struct {
				Name      string `json:"name"`
				Secret    string `json:"secret_ref"`
				Container string `json:"container_ref"`
			}
		}
		req := request{
			service: Barbican, method: http.MethodGet, path: []string{kind}, query: url.Values{"limit": {"10"}},
			action: "list " + kind,
		}
		if err := c.do(ctx, req, &page); err != nil {
			failures = append(failures, err)
		}
		for _, item := range slices.Concat(page.Containers, page.Secrets) {
			refs = append(refs, cmp.Or(item.Container, item.Secret)+" ("+item.Name+")")
		}
	}
	return refs, errors.Join(failures...)
}
