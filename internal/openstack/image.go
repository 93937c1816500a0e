package openstack

import (
	"context"
	"errors"
	"net/http"
	"net/url"
)

// Image is a Glance image.
type Image struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Status    string `json:"status"`
	MinDiskGB int    `json:"min_disk"`
	MinRAMMB  int    `json:"min_ram"`
	// VirtualSize is in bytes, and zero where Glance does not know it.
	VirtualSize int64 `json:"virtual_size"`
}

// Images returns the images that Glance lists for the project. Hidden and community images are not among them.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	var all []Image
	req := request{
		service: ImageStore, method: http.MethodGet, path: []string{"images"}, query: url.Values{"limit": {"1000"}},
		action: "list images", metric: "image_list",
	}
	for range maxPages {
		var page struct {
			Images *[]Image `json:"images"`
			Next   string   `json:"next"`
		}
		if err := c.do(ctx, req, &page); err != nil {
			return nil, err
		}
		if page.Images == nil {
			return nil, unreadable(req, errors.New(`no "images" in it`))
		}
		if all = append(all, *page.Images...); page.Next == "" || len(*page.Images) == 0 {
			return all, nil
		}
		next, err := url.Parse(page.Next)
		if err != nil {
			return nil, unreadable(req, err)
		}
		req.query = next.Query()
	}
	return nil, unreadable(req, errEndlessPages)
}

// Image reads one image.
func (c *Client) Image(ctx context.Context, id string) (image Image, err error) {
	req := request{service: ImageStore, method: http.MethodGet, path: []string{"images", id}, action: "get image " + id, metric: "image_get"}
	err = c.do(ctx, req, &image)
	return image, err
}
