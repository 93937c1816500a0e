package sim

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// Flavor is a Nova flavor.
type Flavor struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	VCPUs int    `json:"vcpus"`
	RAM   int    `json:"ram"`
	Disk  int    `json:"disk"`
}

// NovaOptions shape the compute service.
type NovaOptions struct {
	// Microversion is the newest, without its "2."; 93 by default.
	Microversion int
	// HostsPerZone limits how many servers of an anti-affinity group a zone can take. Zero means no limit.
	HostsPerZone int
	// SoftDelete keeps a deleted server that once ran, as SOFT_DELETED, until the action forceDelete.
	SoftDelete bool
}

type novaState struct {
	dialect  dialect
	servers  table[Server]
	flavors  table[Flavor]
	keyPairs table[KeyPair]
	groups   table[ServerGroup]
	zones    []string
	// faults are the messages with which the next boots fail.
	faults []string
}

func (c *Cloud) novaService() *service {
	c.nova.dialect.timeFormat = "2006-01-02T15:04:05Z"
	s := &service{name: Nova, project: "nova", endpoint: "/v2.1", errorBody: novaError, prepare: c.prepareNova}
	s.open("GET /{$}", func(r *call) (reply, error) {
		return okay(object{"versions": []object{c.novaVersion(r, true), c.novaVersion(r, false)}})
	})
	s.open("GET /v2.1", func(r *call) (reply, error) { return okay(object{"version": c.novaVersion(r, r.minor == 0)}) })
	s.handle("GET /v2.1/servers", c.listServers(briefServer))
	s.handle("GET /v2.1/servers/detail", c.listServers(c.showServer))
	s.handle("GET /v2.1/servers/{id}", c.getServer)
	s.handle("POST /v2.1/servers", c.createServer)
	s.handle("DELETE /v2.1/servers/{id}", c.onServer(c.deleteServer))
	s.handle("GET /v2.1/flavors", c.listFlavors("id", "name", "links"))
	s.handle("GET /v2.1/flavors/detail", c.listFlavors())
	s.handle("GET /v2.1/flavors/{id}", c.getFlavor)
	s.handle("GET /v2.1/os-availability-zone", c.listZones)
	s.handle("GET /v2.1/limits", c.getLimits)
	s.handle("POST /v2.1/servers/{id}/action", c.onServer(c.serverAction))
	c.attachmentRoutes(s)
	c.metadataRoutes(s)
	c.keyPairRoutes(s)
	c.serverGroupRoutes(s)
	return s
}

// novaError is the error body of Nova and of Cinder.
func novaError(r *refusal) any {
	names := map[int]string{
		http.StatusBadRequest: "badRequest", http.StatusForbidden: "forbidden", http.StatusNotFound: "itemNotFound",
		http.StatusMethodNotAllowed: "badMethod", http.StatusConflict: "conflictingRequest",
		http.StatusRequestEntityTooLarge: "overLimit",
	}
	return object{cmp.Or(names[r.status], "computeFault"): object{"code": r.status, "message": r.message}}
}

func (c *Cloud) novaVersion(r *call, legacy bool) object {
	if legacy {
		return object{
			"id":          "v2.0",
			"status":      "SUPPORTED",
			"version":     "",
			"min_version": "",
			"links":       selfLink(r.self + "/v2/"),
		}
	}

	return object{
		"id": "v2.1", "status": "CURRENT", "version": "2." + strconv.Itoa(c.opts.Nova.Microversion), "min_version": "2.1",
		"links": selfLink(r.self + "/v2.1/"),
	}
}

var novaPrefix = regexp.MustCompile(`^/(v2|v2\.1)(?:/([0-9a-f]{32}))?(/.*)?$`)

// prepareNova accepts /v2 and /v2.1, each with or without a project, and reads the microversion.
func (c *Cloud) prepareNova(r *call) error {
	r.header.Set("X-Compute-Request-Id", r.header.Get("X-Openstack-Request-Id"))
	parts := novaPrefix.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		return nil
	}

	version, project, rest := parts[1], parts[2], parts[3]
	switch {
	case project != "" && len(rest) <= 1:
		return nil // no version document here
	case project != "" && r.token != nil && project != r.project():
		return refuse(http.StatusBadRequest,
			"Malformed request URL: URL's project_id '%s' doesn't match Context's project_id '%s'", project, r.project())
	}

	r.URL.Path = "/v2.1" + rest
	if version == "v2" {
		return nil
	}
	return c.readNovaMicroversion(r)
}

func (c *Cloud) readNovaMicroversion(r *call) error {
	newest := c.opts.Nova.Microversion
	asked, ok := strings.CutPrefix(r.Header.Get("OpenStack-API-Version"), "compute ")
	if !ok {
		asked = cmp.Or(r.Header.Get("X-OpenStack-Nova-API-Version"), "2.1")
	}
	if asked == "latest" {
		asked = "2." + strconv.Itoa(newest)
	}

	major, digits, _ := strings.Cut(asked, ".")
	minor, err := strconv.Atoi(digits)
	switch {
	case err != nil:
		return refuse(http.StatusBadRequest,
			"API Version String %s is of invalid format. Must be of format MajorNum.MinorNum.", asked)
	case major != "2" || minor < 1 || minor > newest:
		return refuse(http.StatusNotAcceptable,
			"Version %s is not supported by the API. Minimum is 2.1 and maximum is 2.%d.", asked, newest)
	}

	r.minor = minor
	r.header.Set("OpenStack-API-Version", "compute "+asked)
	r.header.Set("X-OpenStack-Nova-API-Version", asked)
	return nil
}

func novaBadMarker(marker string) error {
	return refuse(http.StatusBadRequest, "marker [%s] not found", marker)
}

func novaLinks(r *call, kind, id string) []link {
	return []link{
		{Rel: "self", Href: r.self + "/v2.1/" + kind + "/" + id},
		{Rel: "bookmark", Href: r.self + "/" + kind + "/" + id},
	}
}

// AddFlavor adds a flavor, making up its ID if it has none.
func (c *Cloud) AddFlavor(flavor Flavor) Flavor {
	defer c.lock()()
	flavor.ID = c.idOrNew(flavor.ID)
	return *c.nova.flavors.add(flavor.ID, &flavor)
}

// DeleteFlavor deletes a flavor. Servers that use it keep running, and keep its ID.
func (c *Cloud) DeleteFlavor(id string) {
	defer c.lock()()
	c.nova.flavors.remove(c.nova.flavors.mustGet(id).ID)
}

func (c *Cloud) showFlavor(r *call, flavor *Flavor) object {
	shown := c.nova.dialect.render(flavor)
	shown["swap"], shown["rxtx_factor"], shown["OS-FLV-EXT-DATA:ephemeral"] = "", 1, 0
	shown["os-flavor-access:is_public"], shown["OS-FLV-DISABLED:disabled"] = true, false
	if r.minor >= 75 {
		shown["swap"] = 0
	}
	shown["links"] = novaLinks(r, "flavors", flavor.ID)
	return shown
}

func (c *Cloud) listFlavors(fields ...string) handler {
	return func(r *call) (reply, error) {
		return listing[Flavor]{
			plural: "flavors", badMarker: novaBadMarker,
			id:     func(f *Flavor) string { return f.ID },
			filter: func(string, []string) (func(*Flavor) bool, error) { return everything, nil },
			show:   func(f *Flavor) object { return selectFields(c.showFlavor(r, f), fields) },
		}.serve(c, r, c.nova.flavors.rows)
	}
}

func (c *Cloud) getFlavor(r *call) (reply, error) {
	flavor := c.nova.flavors.get(r.PathValue("id"))
	if flavor == nil {
		return reply{}, refuse(http.StatusNotFound, "Flavor %s could not be found.", r.PathValue("id"))
	}
	return okay(object{"flavor": c.showFlavor(r, flavor)})
}

func (c *Cloud) listZones(*call) (reply, error) {
	return okay(object{"availabilityZoneInfo": each(c.nova.zones, func(zone string) object {
		return object{"zoneName": zone, "zoneState": object{"available": true}, "hosts": nil}
	})})
}
