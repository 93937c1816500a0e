package sim

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Cinder is the block storage service.
const Cinder Service = "block-storage"

// CinderOptions shape block storage. The zero value is like the test lab: the zones az1 to az3, and the
// volume types standard (the default), fast and multiattach.
type CinderOptions struct {
	// Microversion is the newest, without its "3."; 70 by default.
	Microversion int
	// Zones are Cinder's zones; the first is the default.
	Zones []string
	// BackupZones are those with a backup service; only the first of Zones by default.
	BackupZones []string
	// CrossZoneAttach and CrossZoneClone lift the rules that keep a volume in the zone of its server and its source.
	CrossZoneAttach, CrossZoneClone bool
	// HideExtraSpecs shows members no extra specs, as releases before Xena do.
	HideExtraSpecs bool
	// Quotas are by Cinder's names: volumes, gigabytes, per_volume_gigabytes, snapshots, backups, and
	// volumes_TYPE and gigabytes_TYPE. One that is missing has no limit.
	Quotas map[string]int
	// ServerDisks is how many disks Nova gives a server, the root disk included. Zero means no limit.
	ServerDisks int
	// Work is how long each Work takes; 100 ms by default.
	Work time.Duration
	// Outcome, if set, decides how each Work ends. It must not call the cloud.
	Outcome func(Work) Outcome
}

// Work is what Cinder or Nova does after answering a request.
type Work string

// The kinds of Work. WorkForget is Nova dropping its record after a detach.
const (
	WorkCreate         Work = "create"
	WorkDelete         Work = "delete"
	WorkExtend         Work = "extend"
	WorkRetype         Work = "retype"
	WorkAttach         Work = "attach"
	WorkDetach         Work = "detach"
	WorkForget         Work = "forget"
	WorkSnapshot       Work = "snapshot"
	WorkDeleteSnapshot Work = "delete snapshot"
	WorkBackup         Work = "backup"
	WorkDeleteBackup   Work = "delete backup"
)

// Outcome is how work ends that a service does after it has answered.
type Outcome int

// Work that Stalls is looked at again every second, and so ends once Outcome says otherwise.
// Settle must not be called meanwhile.
const (
	Succeeds Outcome = iota
	Fails
	Stalls
)

// VolumeType is a Cinder volume type.
type VolumeType struct {
	ID, Name               string
	Multiattach, Encrypted bool
	// Backend is the extra spec volume_backend_name, which members are not shown.
	Backend string
}

type cinderState struct {
	dialect            dialect
	volumes            table[Volume]
	snapshots, backups table[Snapshot]
	messages           table[cinderMessage]
	types              table[VolumeType]
	// mappings are Nova's own records of attachments: the IDs of each server's volumes.
	mappings map[string][]string
}

type cinderMessage struct {
	ID        string    `json:"id"`
	Resource  string    `json:"resource_uuid"`
	Text      string    `json:"user_message"`
	RequestID string    `json:"request_id"`
	Created   time.Time `json:"created_at"`
	ProjectID string    `json:"project" sim:"hide"`
}

func (c *Cloud) cinderService() *service {
	c.cinder.dialect.timeFormat = "2006-01-02T15:04:05.000000"
	c.cinder.mappings = map[string][]string{}
	for i, name := range []string{"standard", "fast", "multiattach"} {
		id := "7e57ab1e-0000-4000-8000-00000000000" + strconv.Itoa(i+1)
		c.cinder.types.add(id, &VolumeType{ID: id, Name: name, Multiattach: name == "multiattach"})
	}

	s := &service{
		name:      Cinder,
		project:   "cinderv3",
		endpoint:  "/v3/$(project_id)s",
		errorBody: novaError,
		prepare:   c.prepareCinder,
	}

	s.open("GET /{$}", func(r *call) (reply, error) {
		return reply{status: http.StatusMultipleChoices, body: object{"versions": []object{{
			"id": "v3.0", "status": "CURRENT", "version": "3." + strconv.Itoa(c.cinderMinor()), "min_version": "3.0",
			"links": selfLink(r.self + "/v3/"),
		}}}}, nil
	})

	s.handle("GET /v3/volumes", c.listVolumes(briefVolume))
	s.handle("GET /v3/volumes/detail", c.listVolumes(c.showVolume))
	s.handle("GET /v3/volumes/{id}", c.getVolume)
	s.handle("POST /v3/volumes", c.createVolume)
	s.handle("DELETE /v3/volumes/{id}", c.deleteVolume)
	s.handle("POST /v3/volumes/{id}/action", c.volumeAction)
	s.handle("POST /v3/volumes/{id}/metadata", c.addVolumeMetadata)
	s.handle("DELETE /v3/volumes/{id}/metadata/{key}", c.deleteVolumeMetadata)
	for _, kind := range []copyKind{c.snapshotKind(), c.backupKind()} {
		s.handle("GET /v3/"+kind.noun+"s/detail", c.listCopies(kind))
		s.handle("GET /v3/"+kind.noun+"s/{id}", c.getCopy(kind))
		s.handle("DELETE /v3/"+kind.noun+"s/{id}", c.deleteCopy(kind))
	}

	s.handle("POST /v3/snapshots", c.createSnapshot)
	s.handle("POST /v3/backups", c.createBackup)
	s.handle("POST /v3/backups/{id}/restore", c.restoreBackup)
	s.handle("DELETE /v3/attachments/{id}", sinceMinor(27, c.deleteCinderAttachment))
	s.handle("GET /v3/messages", sinceMinor(3, c.listMessages))
	s.handle("GET /v3/types", c.listVolumeTypes)
	s.handle("GET /v3/os-quota-sets/{id}", c.getVolumeQuotas)
	s.handle("GET /v3/os-availability-zone", func(*call) (reply, error) {
		return okay(object{"availabilityZoneInfo": each(c.cinderZones(), func(zone string) object {
			return object{"zoneName": zone, "zoneState": object{"available": true}}
		})})
	})
	return s
}

func (c *Cloud) cinderMinor() int { return cmp.Or(c.opts.Cinder.Microversion, 70) }

func (c *Cloud) cinderZones() []string {
	if c.opts.Cinder.Zones == nil {
		return []string{"az1", "az2", "az3"}
	}
	return c.opts.Cinder.Zones
}

var cinderPrefix = regexp.MustCompile(`^/v3/([0-9a-f]{32})(/.*)$`)

// prepareCinder takes the project off the path, and reads the microversion.
func (c *Cloud) prepareCinder(r *call) error {
	if parts := cinderPrefix.FindStringSubmatch(r.URL.Path); parts != nil {
		if r.token != nil && parts[1] != r.project() {
			return refuse(http.StatusBadRequest, "Malformed request url")
		}
		r.URL.Path = "/v3" + parts[2]
	}

	asked, ok := strings.CutPrefix(r.Header.Get("OpenStack-API-Version"), "volume ")
	if !ok {
		return nil
	}

	minor, err := strconv.Atoi(strings.TrimPrefix(asked, "3."))
	if err != nil || minor > c.cinderMinor() {
		return refuse(http.StatusNotAcceptable,
			"Version %s is not supported by the API. Minimum is 3.0 and maximum is 3.%d.", asked, c.cinderMinor())
	}
	r.minor = minor
	return nil
}

// sinceMinor hides a route from requests that ask for an older microversion.
func sinceMinor(minor int, h handler) handler {
	return func(r *call) (reply, error) {
		if r.minor < minor {
			return reply{}, refuse(http.StatusNotFound, "API version 3.%d is not supported on this method.", r.minor)
		}
		return h(r)
	}
}

// startStorageWork starts background work of Cinder or Nova. When its time has passed, succeed or fail is called,
// as CinderOptions.Outcome decides.
func (c *Cloud) startStorageWork(kind Work, succeed, fail func()) {
	var finish func()
	finish = func() {
		outcome := Succeeds
		if c.opts.Cinder.Outcome != nil {
			outcome = c.opts.Cinder.Outcome(kind)
		}

		switch outcome {
		case Succeeds:
			succeed()
		case Fails:
			fail()
		case Stalls:
			c.after(time.Second, finish)
		}
	}
	c.after(cmp.Or(c.opts.Cinder.Work, 100*time.Millisecond), finish)
}

// addUserMessage adds a user message, which is how Cinder tells why its work on a resource has failed.
func (c *Cloud) addUserMessage(projectID, resourceID, text string) {
	id := c.newID()
	requestID := "req-" + c.newID()
	c.cinder.messages.add(id, &cinderMessage{
		ID:        id,
		Resource:  resourceID,
		Text:      text,
		RequestID: requestID,
		Created:   c.timestamp(),
		ProjectID: projectID,
	})
}

// cinderList answers with rows, newest first. Cinder drops a filter that it does not know, until 3.31.
func cinderList[T any](
	c *Cloud, r *call, plural string, rows []*T, id func(*T) string, show func(*T) object, filters ...string,
) (reply, error) {
	rows = slices.Clone(rows)
	slices.Reverse(rows)
	return listing[T]{
		plural: plural, id: id, show: show,
		badMarker: func(marker string) error {
			noun := strings.ToUpper(plural[:1]) + strings.TrimSuffix(plural[1:], "s")
			return refuse(http.StatusNotFound, "%s %s could not be found.", noun, marker)
		},
		filter: func(key string, values []string) (func(*T) bool, error) {
			switch {
			case slices.Contains(filters, key):
				return attributeFilter[T](&c.cinder.dialect, key, values[len(values)-1:]), nil
			case r.minor >= 31:
				return nil, refuse(http.StatusBadRequest, "Invalid filters %s are found in query options.", key)
			}
			return everything, nil
		},
	}.serve(c, r, rows)
}

func (c *Cloud) listMessages(r *call) (reply, error) {
	rows := c.cinder.messages.where(func(m *cinderMessage) bool { return m.ProjectID == r.project() })
	return cinderList(c, r, "messages", rows, func(m *cinderMessage) string { return m.ID },
		func(m *cinderMessage) object { return c.cinder.dialect.render(m) }, "resource_uuid")
}

// AddVolumeType adds a volume type.
func (c *Cloud) AddVolumeType(t VolumeType) VolumeType {
	defer c.lock()()
	t.ID = c.idOrNew(t.ID)
	return *c.cinder.types.add(t.ID, &t)
}

func (c *Cloud) volumeType(nameOrID string) (*VolumeType, error) {
	if t := c.cinder.types.first(func(t *VolumeType) bool { return t.ID == nameOrID || t.Name == nameOrID }); t != nil {
		return t, nil
	}
	return nil, refuse(http.StatusNotFound, "Volume type with name %s could not be found.", nameOrID)
}

func (c *Cloud) listVolumeTypes(*call) (reply, error) {
	return okay(object{"volume_types": each(c.cinder.types.rows, func(t *VolumeType) object {
		shown, specs := object{"id": t.ID, "name": t.Name, "is_public": true}, object{}
		if t.Multiattach {
			specs["multiattach"] = "<is> True"
		}
		if !c.opts.Cinder.HideExtraSpecs {
			shown["extra_specs"] = specs
		}
		return shown
	})})
}

// volumeUsage is what a project uses of each quota. Snapshots count as gigabytes.
func (c *Cloud) volumeUsage(projectID string) map[string]int {
	usage := map[string]int{"volumes": 0, "gigabytes": 0, "per_volume_gigabytes": 0, "snapshots": 0, "backups": 0}
	for _, t := range c.cinder.types.rows {
		usage["volumes_"+t.Name], usage["gigabytes_"+t.Name] = 0, 0
	}

	for _, v := range c.cinder.volumes.where(func(v *Volume) bool { return v.ProjectID == projectID }) {
		copies := len(c.snapshotsOf(v))
		usage["volumes"]++
		usage["volumes_"+v.Type]++
		usage["snapshots"] += copies
		usage["gigabytes"] += v.Size * (1 + copies)
		usage["gigabytes_"+v.Type] += v.Size * (1 + copies)
	}
	usage["backups"] = len(c.cinder.backups.where(func(b *Snapshot) bool { return b.ProjectID == projectID }))
	return usage
}

// checkVolumeQuota refuses a request for more units if they would exceed one of the named quotas.
func (c *Cloud) checkVolumeQuota(projectID string, more int, names ...string) error {
	for _, name := range names {
		limit, limited := c.opts.Cinder.Quotas[name]
		if !limited {
			continue
		}
		switch used := c.volumeUsage(projectID)[name]; {
		case used+more <= limit:
		case name == "per_volume_gigabytes":
			return refuse(http.StatusRequestEntityTooLarge,
				"VolumeSizeExceedsLimit: Requested volume size %dG is larger than maximum allowed limit %dG.", more, limit)
		case strings.HasPrefix(name, "gigabytes"):
			return refuse(http.StatusRequestEntityTooLarge,
				"VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed %s quota. "+
					"Requested %dG, quota is %dG and %dG has been consumed.", name, more, limit, used)
		default:
			noun, _, _ := strings.Cut(name, "_")
			return refuse(http.StatusRequestEntityTooLarge,
				"Maximum number of %s allowed (%d) exceeded for quota '%s'.", noun, limit, name)
		}
	}
	return nil
}

func (c *Cloud) getVolumeQuotas(r *call) (reply, error) {
	if !r.owns(r.PathValue("id")) {
		return reply{}, forbidden()
	}
	set := object{"id": r.PathValue("id")}
	for name, used := range c.volumeUsage(r.PathValue("id")) {
		limit, limited := c.opts.Cinder.Quotas[name]
		if !limited {
			limit = -1
		}
		set[name] = limit
		if strings.EqualFold(r.URL.Query().Get("usage"), "true") {
			set[name] = object{"limit": limit, "in_use": used, "reserved": 0}
		}
	}
	return okay(object{"quota_set": set})
}
