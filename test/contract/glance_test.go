package contract

import (
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack"
)

func TestImages(t *testing.T) {
	c := connect(t)
	glance, id := c.open(openstack.NewImageV2), c.imageID()
	glance.root().withToken("").get("").is(300, `"CURRENT"`)
	glance.withToken("stale").get("images").is(401)
	glance.get("images/"+id).is(200).has("name", `"tiny"`).has("status", `"active"`).has("visibility", `"public"`).
		has("min_disk", "0").has("min_ram", "0").has("size", "4096")
	glance.get("images/tiny").is(404, "No image found with ID tiny").has("code", `"404 Not Found"`)
	same(t, "the last page", glance.get("images?name=tiny").keys(""), []string{"first", "images", "schema"})
	glance.get("images?name=TINY").has("images.*.id", "[%q]", id)
	glance.get("images?name=tin").has("images", "[]")
	glance.get("images?name=eq:tiny").has("images.*.id", "[%q]", id)
	glance.get("images?name=tiny:1").is(400, "unknown operator")
	for _, filter := range []string{"os_hidden=true", "visibility=community", "visibility=shared&member_status=pending"} {
		glance.get("images?name=eq:tiny&"+filter).is(200).has("images", "[]")
	}
	glance.get("images?colour=red").has("images", "[]")
	glance.get("images?marker=" + unknownID).is(400)

	next, relative := strings.CutPrefix(glance.get("images?name=tiny&limit=1").text("next"), "/v2/")
	same(t, "the link is a path", relative, true)
	glance.get(next).is(200).has("images", "[]")
}
