package contract

import (
	"net/http"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack"
)

// container makes a container, which is deleted when the test ends.
func (c *cloud) container() (swift api, name string) {
	c.t.Helper()
	swift, name = c.open(openstack.NewObjectStorageV1), uniqueName()
	swift.upload(name, "").is(201)
	swift.deleteLater(name)
	return swift, name
}

// headContainer ends its connection. Swift 2.30 follows this answer with a stray last chunk, which
// the next request on the connection would take for its own answer.
func (a api) headContainer(name string) answer {
	return a.with("Connection", "close").send(http.MethodHead, name, "")
}

func TestContainers(t *testing.T) {
	c := connect(t)
	swift, name := c.container()
	swift.upload(name, "").is(202)
	swift.get(name+"-2").is(404, "<html><h1>Not Found</h1><p>The resource could not be found.</p></html>")
	swift.upload(name+"-2/a", "").is(404)
	swift.get("?prefix="+name).has("*.name", "[%q]", name)
	swift.get(name).is(200).has("", "[]")
	swift.with("Accept", "text/plain").get(name).is(204)

	for _, object := range []string{"a/1", "a/2", "a/b//3", "b", "c/"} {
		swift.upload(name+"/"+object, "hello").is(201)
		swift.deleteLater(name + "/" + object)
	}
	swift.delete(name).is(409, "There was a conflict when trying to complete your request.")
	swift.headContainer(name).is(204).carries("X-Container-Object-Count", "5").carries("X-Container-Read", "")
	swift.get(name+"?prefix=a/").
		has("*.name", `["a/1", "a/2", "a/b//3"]`).has("0.bytes", "5").has("0.hash", "%q", helloSum)
	swift.get(name+"?limit=2&marker=a/2").has("*.name", `["a/b//3", "b"]`)
	swift.get(name+"?delimiter=/").has("0", `{"subdir": "a/"}`).has("1.name", `"b"`).has("2", `{"subdir": "c/"}`)
	swift.get(name+"?delimiter=/&marker=a/&limit=1").has("*.name", `["b"]`)
	swift.get(name+"?delimiter=/&prefix=a/&marker=a/2").has("", `[{"subdir": "a/b/"}]`)
	swift.with("Accept", "text/plain").get(name+"?marker=a/b//3").is(200, "b\nc/\n")
}

func TestWhoMayReadAContainer(t *testing.T) {
	c := connect(t)
	swift, name := c.container()
	swift.upload(name+"/a", "hello").is(201)
	swift.deleteLater(name + "/a")
	nobody, other := swift.withToken(""), swift.withToken(c.other().provider.Token())
	nobody.get(name+"/a").is(401, "<html><h1>Unauthorized</h1>")
	swift.withToken("stale").get(name + "/a").is(401)
	other.get(name+"/a").is(403, "<html><h1>Forbidden</h1>")

	swift.with("X-Container-Read", ".r:*").post(name, "").is(204)
	swift.upload(name, "").is(202)
	swift.headContainer(name).carries("X-Container-Read", ".r:*")
	nobody.get(name+"/a").is(200, "hello")
	nobody.get(name).is(401)
	other.upload(name+"/a", "changed").is(403)
	swift.with("X-Remove-Container-Read", "x").post(name, "").is(204)
	nobody.get(name + "/a").is(401)
}

const helloSum = "5d41402abc4b2a76b9719d911017c592"

func TestObjects(t *testing.T) {
	swift, name := connect(t).container()
	path, ifAbsent := name+"/a", swift.with("If-None-Match", "*")
	swift.deleteLater(path)
	swift.with("ETag", helloSum).upload(path, "damaged").is(422)
	ifAbsent.upload(path, "hello").is(201).carries("Etag", helloSum)
	ifAbsent.upload(path, "again").is(412)
	swift.with("If-None-Match", helloSum).upload(path, "again").is(400, "If-None-Match only supports *")
	swift.get(path).is(200, "hello").carries("Etag", helloSum)
	swift.with("If-Match", "nonsense").upload(path, "hello").is(201)
	swift.with("X-Object-Meta-Colour", "red").post(path, "").is(202)
	swift.send(http.MethodHead, path, "").is(200).carries("Content-Length", "5").carries("X-Object-Meta-Colour", "red")
	swift.delete(path).is(204)
	swift.delete(path).is(404)

	swift.with("X-Delete-After", "soon").upload(path, "").is(400, "Non-integer X-Delete-After")
	swift.with("X-Delete-After", "0").upload(path, "").is(400, "X-Delete-After in past")
	swift.with("X-Delete-After", "2").upload(path, "brief").is(201)
	time.Sleep(2 * time.Second) // the cloud's own clock decides
	swift.get(path).is(404)
	swift.get(name).has("*.name", `["a"]`)
	ifAbsent.upload(path, "hello").is(201)
}
