package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Version is an API version or microversion.
type Version struct{ Major, Minor int }

// AtLeast reports whether v is major.minor or newer.
func (v Version) AtLeast(major, minor int) bool {
	if v.Major != major {
		return v.Major > major
	}
	return v.Minor >= minor
}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

func parseVersion(text string) Version {
	majorText, minorText, _ := strings.Cut(strings.TrimPrefix(text, "v"), ".")
	major, _ := strconv.Atoi(majorText)
	minor, _ := strconv.Atoi(minorText)
	return Version{Major: major, Minor: minor}
}

// versionEntry is one item of a version document. Its links are not read: behind a proxy they are often wrong.
type versionEntry struct {
	ID           string `json:"id"`
	Status       string `json:"status"`
	Microversion string `json:"version"`
}

type versionList []versionEntry

// highest returns the newest version that shares its major number with a URL's version, or zero.
func (l versionList) highest(urlVersion string) Version {
	major := parseVersion(urlVersion).Major
	var best Version
	for _, entry := range l {
		version := parseVersion(cmp.Or(entry.Microversion, entry.ID))
		usable := version.Major == major && !strings.EqualFold(entry.Status, "experimental")
		if usable && version.AtLeast(best.Major, best.Minor) {
			best = version
		}
	}
	return best
}

// parseVersionDocument reads the three forms that services use. It returns none for anything else.
func parseVersionDocument(body []byte) versionList {
	var document struct {
		Versions json.RawMessage `json:"versions"`
		Version  *versionEntry   `json:"version"`
	}
	if err := json.Unmarshal(body, &document); err != nil {
		return nil
	}
	if document.Version != nil {
		return versionList{*document.Version}
	}

	var keystone struct {
		Values versionList `json:"values"`
	}
	if err := json.Unmarshal(document.Versions, &keystone); err == nil {
		return keystone.Values
	}

	var list versionList
	if err := json.Unmarshal(document.Versions, &list); err != nil {
		return nil
	}
	return list
}

// Version returns the highest version that a service's endpoint honours. If the cloud hides its version
// document, that is the lowest one; if the service is merely out of reach, it is an error.
func (c *Client) Version(ctx context.Context, service Service) (version Version, err error) {
	err = c.followingCatalog(ctx, service, func() (err error) {
		version, err = c.readVersion(ctx, service)
		return err
	})
	return version, err
}

func (c *Client) readVersion(ctx context.Context, service Service) (Version, error) {
	s := c.current.Load()
	base, err := c.resolve(ctx, s, service)
	if err != nil {
		return Version{}, err
	}
	lowest := parseVersion(base.version)
	if service == Nova && lowest == (Version{Major: 2}) {
		return lowest, nil // /v2 ignores microversions
	}
	offered, err := c.discover(ctx, s, service, base.root)
	if err != nil {
		return Version{}, err
	}
	return cmp.Or(offered.highest(base.version), lowest), nil
}

// discoveries remembers version documents by URL.
type discoveries struct {
	lock  chan struct{} // held during a fetch, so that callers who arrive together cause one
	known sync.Map      // string to discovery
}

type discovery struct {
	versions versionList
	until    time.Time
}

func (d *discoveries) lookup(root string) (versionList, bool) {
	value, _ := d.known.Load(root)
	known, ok := value.(discovery)
	return known.versions, ok && time.Now().Before(known.until)
}

// discover returns the version document at a service's root, from memory while that is fresh.
func (c *Client) discover(ctx context.Context, s *session, service Service, root string) (versionList, error) {
	if versions, ok := c.discoveries.lookup(root); ok {
		return versions, nil
	}
	select {
	case c.discoveries.lock <- struct{}{}:
		defer func() { <-c.discoveries.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	previous, fresh := c.discoveries.lookup(root)
	if fresh { // another caller has just read it
		return previous, nil
	}

	// One error page of a gateway must not pass for an old cloud, on which less would be built.
	attempts := maxAttempts
	if _, askedBefore := c.discoveries.known.Load(root); askedBefore {
		attempts = 1
	}
	var versions versionList
	var err error
	interrupted := retryPauses().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		attempts--
		versions, err = c.fetchVersions(ctx, s, service, root)
		return err != nil || len(versions) > 0 || attempts == 0, nil
	})
	if interrupted != nil {
		err = context.Cause(ctx)
	}
	if err != nil && previous == nil {
		return nil, err
	}

	// A missing document may be a passing fault of a gateway: what was known stays, and it is soon asked for again.
	result := discovery{versions: previous, until: time.Now().Add(time.Minute)}
	if len(versions) > 0 {
		result = discovery{versions: versions, until: time.Now().Add(time.Hour)}
	}
	c.discoveries.known.Store(root, result)
	return result.versions, nil
}

// fetchVersions returns none if the service answers with anything but a version document.
func (c *Client) fetchVersions(ctx context.Context, s *session, service Service, root string) (versionList, error) {
	req := request{service: service, method: http.MethodGet, action: "read the API versions", metric: "version_list"}
	start := time.Now()
	answer, err := c.sendWithRetries(ctx, s, req, root+"/")
	if err == nil && answer.isOutageOrThrottled() {
		err = s.redact(refusal(req, answer))
	}
	c.metrics.observeRequest(req.metric, start, err)
	if err != nil {
		return nil, err
	}
	return parseVersionDocument(answer.body), nil
}
