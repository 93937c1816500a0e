package openstack

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
)

// Image is a Glance image.
type Image struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Status    string `json:"status"`
	ProjectID string `json:"owner"`
	MinDiskGB int    `json:"min_disk"`
	MinRAMMB  int    `json:"min_ram"`
	// VirtualSize is in bytes, and zero where Glance does not know it.
	VirtualSize int64 `json:"virtual_size"`
	// Distribution and Release are optional properties, such as "debian" and "13".
	Distribution string `json:"os_distro"`
	Release      string `json:"os_version"`
}

// Images returns the images that Glance lists for the project. Hidden and community images are not among them.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	return c.listImages(ctx, url.Values{})
}

// HiddenImagesNamed returns the images of a name that Images leaves out only because they are hidden.
func (c *Client) HiddenImagesNamed(ctx context.Context, name string) ([]Image, error) {
	return c.imagesNamed(ctx, name, url.Values{"os_hidden": {"true"}})
}

// OfferedImagesNamed returns the images of a name, hidden or not, that any other project can have put there: community
// images, and shared ones that this project has neither accepted nor rejected.
func (c *Client) OfferedImagesNamed(ctx context.Context, name string) ([]Image, error) {
	return c.imagesNamed(ctx, name,
		url.Values{"visibility": {"community"}},
		url.Values{"visibility": {"community"}, "os_hidden": {"true"}},
		url.Values{"visibility": {"shared"}, "member_status": {"pending"}},
		url.Values{"visibility": {"shared"}, "member_status": {"pending"}, "os_hidden": {"true"}},
	)
}

// imagesNamed returns the images of a name that pass any of the filters, each once.
// A filter that Glance refuses finds none.
func (c *Client) imagesNamed(ctx context.Context, name string, filters ...url.Values) ([]Image, error) {
	var found []Image
	for _, filter := range filters {
		filter.Set("name", "eq:"+name) // without an operator, Glance would take the text before a colon for one
		listed, err := c.listImages(ctx, filter)
		if Is(err, Invalid) || Is(err, Denied) { // an old Glance does not know the filter, or its policy forbids it
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, image := range listed {
			if image.Name == name && !slices.Contains(found, image) {
				found = append(found, image)
			}
		}
	}
	return found, nil
}

func (c *Client) listImages(ctx context.Context, filter url.Values) ([]Image, error) {
	var all []Image
	filter.Set("limit", "1000")
	req := request{
		service: Glance, method: http.MethodGet, path: []string{"images"}, query: filter,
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
		all = append(all, *page.Images...)
		if page.Next == "" || len(*page.Images) == 0 {
			return all, nil
		}
		next, err := queryOfLink(page.Next, filter)
		if err != nil {
			return nil, unreadable(req, err)
		}
		req.query = next
	}
	return nil, unreadable(req, errEndlessPages)
}

// Image reads one image.
func (c *Client) Image(ctx context.Context, id string) (image Image, err error) {
	req := request{
		service: Glance, method: http.MethodGet, path: []string{"images", id},
		action: "get image " + id, metric: "image_get",
	}
	err = c.do(ctx, req, &image)
	return image, err
}
