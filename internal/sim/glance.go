package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Image is a Glance image. It has no content.
type Image struct {
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	Status     string    `json:"status"`
	Visibility string    `json:"visibility"`
	ProjectID  string    `json:"owner" sim:"null"`
	MinDisk    int       `json:"min_disk"`        // GiB
	MinRAM     int       `json:"min_ram"`         // MiB
	Size       int64     `json:"size" sim:"null"` // bytes
	Hidden     bool      `json:"os_hidden"`
	Created    time.Time `json:"created_at"`
}

const imageActive = "active"

// AddImage adds an image. By default it is active, and public unless it names a project.
func (c *Cloud) AddImage(image Image) Image {
	defer c.lock()()
	if image.ID == "" {
		image.ID = c.newID()
	}
	if image.Visibility == "" && image.ProjectID != "" {
		image.Visibility = "private"
	}
	image.Status, image.Visibility, image.Created = cmp.Or(image.Status, imageActive), cmp.Or(image.Visibility, "public"), c.stamp()
	return *c.images.add(image.ID, &image)
}

func (c *Cloud) glanceService() *service {
	s := &service{name: Glance, project: "glance", errorBody: func(r *refusal) any {
		title := http.StatusText(r.status)
		return object{"code": fmt.Sprint(r.status, " ", title), "title": title, "message": r.message + "<br /><br />\n\n\n"}
	}}
	s.open("GET /{$}", func(r *call) (reply, error) {
		version := object{"id": "v2.15", "status": "CURRENT", "links": []link{{"self", r.self + "/v2/"}}}
		return reply{http.StatusMultipleChoices, object{"versions": []object{version}}}, nil
	})
	s.handle("GET /v2/images", c.listImages)
	s.handle("GET /v2/images/{id}", func(r *call) (reply, error) {
		image := c.visibleImage(r, r.PathValue("id"))
		if image == nil {
			return reply{}, refuse(http.StatusNotFound, "No image found with ID %s", r.PathValue("id"))
		}
		return okay(c.showImage(image))
	})
	return s
}

// visibleImage returns nil for an image that is missing, or private to another project.
func (c *Cloud) visibleImage(r *call, id string) *Image {
	if image := c.images.get(id); image != nil && (image.Visibility == "public" || r.owns(image.ProjectID)) {
		return image
	}
	return nil
}

func (c *Cloud) showImage(image *Image) object {
	shown := c.nova.dialect.render(image) // Glance writes times as Nova does
	shown["updated_at"], shown["tags"], shown["protected"] = shown["created_at"], []string{}, false
	shown["disk_format"], shown["container_format"] = "raw", "bare"
	shown["self"], shown["file"], shown["schema"] = "/v2/images/"+image.ID, "/v2/images/"+image.ID+"/file", "/v2/schemas/image"
	return shown
}

// listImages lists the newest first, 25 at a time. Its link to the next page is a path below the
// service's root, and a filter that it does not know is taken for a property, which no image has.
func (c *Cloud) listImages(r *call) (reply, error) {
	query := r.URL.Query()
	rows := c.images.where(func(i *Image) bool { return c.visibleImage(r, i.ID) != nil && (!i.Hidden || query.Has("os_hidden")) })
	slices.Reverse(rows)
	if !query.Has("limit") {
		r.URL.RawQuery += "&limit=25"
	}
	r.self = ""
	page, err := listing[Image]{
		plural: "images", show: c.showImage, id: func(i *Image) string { return i.ID },
		badMarker: func(string) error { return refuse(http.StatusBadRequest, "marker not found") },
		filter: func(key string, values []string) (func(*Image) bool, error) {
			if keep := attributeFilter[Image](&c.nova.dialect, key, values[len(values)-1:]); keep != nil {
				return keep, nil
			}
			return func(*Image) bool { return key == "sort" }, nil
		},
	}.serve(c, r, rows)
	if body, ok := page.body.(object); ok {
		if links, more := body["images_links"].([]link); more {
			body["next"] = links[0].Href
		}
		delete(body, "images_links")
		body["first"], body["schema"] = "/v2/images", "/v2/schemas/images"
	}
	return page, err
}
