package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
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
	// SharedWith is the one project that a shared image is offered to.
	// MemberStatus is that project's answer: pending, accepted or rejected.
	SharedWith, MemberStatus string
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
	image.Status = cmp.Or(image.Status, imageActive)
	image.Visibility = cmp.Or(image.Visibility, "public")
	image.Created = c.timestamp()
	return *c.images.add(image.ID, &image)
}

// RenameImage gives an image another name, as its publisher does to make room for a newer one.
func (c *Cloud) RenameImage(id, name string) {
	defer c.lock()()
	c.images.mustGet(id).Name = name
}

func (c *Cloud) glanceService() *service {
	s := &service{name: Glance, project: "glance", errorBody: func(r *refusal) any {
		title := http.StatusText(r.status)
		return object{"code": fmt.Sprint(r.status, " ", title), "title": title, "message": r.message + "<br /><br />\n\n\n"}
	}}
	s.open("GET /{$}", func(r *call) (reply, error) {
		version := object{"id": "v2.15", "status": "CURRENT", "links": selfLink(r.self + "/v2/")}
		return reply{status: http.StatusMultipleChoices, body: object{"versions": []object{version}}}, nil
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
	image := c.images.get(id)
	if image == nil {
		return nil
	}
	openToAll := image.Visibility == "public" || image.Visibility == "community"
	sharedWithCaller := image.Visibility == "shared" && image.SharedWith == r.project()
	if openToAll || sharedWithCaller || r.owns(image.ProjectID) {
		return image
	}
	return nil
}

// listsImage applies the three filters that leave images out even when a request does not give them.
func (c *Cloud) listsImage(r *call, query url.Values, image *Image) bool {
	wantsHidden := strings.EqualFold(query.Get("os_hidden"), "true")
	if c.visibleImage(r, image.ID) == nil || image.Hidden != wantsHidden {
		return false
	}

	visibility, memberStatus := query.Get("visibility"), cmp.Or(query.Get("member_status"), "accepted")
	switch {
	case visibility != "" && visibility != "all" && visibility != image.Visibility:
		return false
	case image.ProjectID == r.project():
		return true
	case image.Visibility == "community":
		return visibility != ""
	case image.Visibility == "shared" && image.SharedWith == r.project():
		return memberStatus == "all" || memberStatus == image.MemberStatus
	}
	return true
}

// imageFilter makes the test for any other filter. The text before a colon in a name is an operator, of which only eq
// is simulated.
func (c *Cloud) imageFilter(key string, values []string) (func(*Image) bool, error) {
	if slices.Contains([]string{"os_hidden", "visibility", "member_status", "sort"}, key) {
		return everything[Image], nil
	}
	value := values[len(values)-1]
	if operator, operand, found := strings.Cut(value, ":"); found && key == "name" {
		if operator != "eq" {
			return nil, refuse(http.StatusBadRequest, "Unable to filter by unknown operator '%s'.", operator)
		}
		value = operand
	}
	if keep := attributeFilter[Image](&c.nova.dialect, key, []string{value}); keep != nil {
		return keep, nil
	}
	return func(*Image) bool { return false }, nil
}

func (c *Cloud) showImage(image *Image) object {
	shown := c.nova.dialect.render(image) // Glance writes times as Nova does
	shown["updated_at"], shown["tags"], shown["protected"] = shown["created_at"], []string{}, false
	shown["disk_format"], shown["container_format"] = "raw", "bare"
	path := "/v2/images/" + image.ID
	shown["self"], shown["file"], shown["schema"] = path, path+"/file", "/v2/schemas/image"
	return shown
}

// listImages lists the newest first, 25 at a time. Its link to the next page is a path below the
// service's root, and a filter that it does not know is taken for a property, which no image has.
func (c *Cloud) listImages(r *call) (reply, error) {
	query := r.URL.Query()
	rows := c.images.where(func(i *Image) bool { return c.listsImage(r, query, i) })
	slices.Reverse(rows)
	if !query.Has("limit") {
		r.URL.RawQuery += "&limit=25"
	}

	r.self = ""
	page, err := listing[Image]{
		plural: "images", show: c.showImage, id: func(i *Image) string { return i.ID },
		badMarker: func(string) error { return refuse(http.StatusBadRequest, "marker not found") },
		filter:    c.imageFilter,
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
