package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// serviceURL is a URL taken apart at its version: https://host/volume, v3, and a project ID.
type serviceURL struct {
	root, version, rest string
}

var versionSegment = regexp.MustCompile(`^v\d+(\.\d+)?$`)

func parseServiceURL(raw string) (serviceURL, error) {
	parsed, err := url.Parse(strings.TrimSpace(raw))
	isHTTP := err == nil && slices.Contains([]string{"http", "https"}, parsed.Scheme)
	if !isHTTP || parsed.Host == "" || parsed.User != nil {
		// The text is left out, because it may hold a password.
		return serviceURL{}, errors.New("it is not of the form https://HOST[:PORT][/PATH]")
	}

	origin := parsed.Scheme + "://" + parsed.Host
	segments := strings.FieldsFunc(parsed.EscapedPath(), func(r rune) bool { return r == '/' })
	for i, segment := range slices.Backward(segments) {
		if versionSegment.MatchString(segment) && i >= len(segments)-2 {
			root, rest := joinURL(origin, segments[:i]...), strings.Join(segments[i+1:], "/")
			return serviceURL{root: root, version: segment, rest: rest}, nil
		}
	}
	return serviceURL{root: joinURL(origin, segments...)}, nil
}

func (u serviceURL) String() string { return joinURL(u.root, u.version, u.rest) }

func joinURL(base string, segments ...string) string {
	parts := append([]string{base}, segments...)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "/")
}

// Endpoint returns the URL under which a service is called. The error is ErrNoService if it is not offered.
func (c *Client) Endpoint(ctx context.Context, service Service) (string, error) {
	var base serviceURL
	err := c.followingCatalog(ctx, service, func() (err error) {
		base, err = c.resolve(ctx, c.current.Load(), service)
		return err
	})
	return base.String(), err
}

// Endpoints returns what the settings and the catalog offer for a service, the preferred one first.
func (c *Client) Endpoints(service Service) ([]Endpoint, error) {
	return c.current.Load().endpoints(service)
}

func (s *session) endpoints(service Service) ([]Endpoint, error) {
	if override := s.override(service); override != "" {
		return []Endpoint{{URL: override}}, nil
	}
	return s.endpointsIn(s.catalog(), service)
}

func (s *session) endpointsIn(catalog Catalog, service Service) ([]Endpoint, error) {
	return catalog.Endpoints(service, s.global.Region, cmp.Or(s.global.EndpointType, "public"))
}

// override returns the URL that the settings give a service, or "".
func (s *session) override(service Service) string {
	override := s.global.Overrides.Of(string(service))
	override = strings.ReplaceAll(override, config.ProjectPlaceholder, s.ProjectID)
	return strings.ReplaceAll(override, config.UserPlaceholder, s.UserID)
}

// EndpointKey names the key of [Global] that decides at which URL a service is called.
func EndpointKey(global config.Global, service Service) string {
	switch {
	case global.Overrides.Of(string(service)) != "":
		return service.overrideKey()
	case service == Keystone:
		return "auth-url"
	}
	return "os-endpoint-type"
}

// endpointSetting is the full name of EndpointKey.
func (s *session) endpointSetting(service Service) string {
	return "[Global] " + EndpointKey(s.global, service)
}

// resolve returns the URL, with its version, under which a session calls a service.
func (c *Client) resolve(ctx context.Context, s *session, service Service) (serviceURL, error) {
	if service == Keystone && s.override(Keystone) == "" {
		return s.identity, nil
	}
	endpoints, err := s.endpoints(service)
	if err != nil {
		return serviceURL{}, err
	}
	if service == Cinder {
		return c.resolveBlockStorage(ctx, s, endpoints)
	}
	base, err := parseServiceURL(endpoints[0].URL)
	if err != nil {
		return serviceURL{}, fmt.Errorf("the catalog's URL of the %s service is unusable: %w", service, err)
	}
	base.version = cmp.Or(base.version, service.Info().usualVersion)
	return base, nil
}

// resolveBlockStorage takes the first endpoint that offers v3; the older types may point at retired versions.
func (c *Client) resolveBlockStorage(ctx context.Context, s *session, endpoints []Endpoint) (serviceURL, error) {
	var found []string
	var discoveryErr error
	for _, endpoint := range endpoints {
		base, err := parseServiceURL(endpoint.URL)
		if err != nil {
			continue
		}
		found = append(found, base.String())

		if base.version == "" {
			base, err = c.discoverBlockStorage(ctx, s, base)
			discoveryErr = cmp.Or(discoveryErr, err)
		}
		if strings.HasPrefix(base.version, "v3") {
			return base, nil
		}
	}

	if discoveryErr != nil {
		return serviceURL{}, discoveryErr
	}
	if s.override(Cinder) != "" {
		return serviceURL{}, fault.Errorf("volumes need Cinder v3, which is not at %s", quoted(found)).
			WithSetting(s.endpointSetting(Cinder))
	}
	err := fmt.Errorf("volumes need Cinder v3, but the catalog offers only %s", quoted(found))
	return serviceURL{}, noServiceError{err}
}

// discoverBlockStorage completes a URL that names no version. The version stays empty unless Cinder offers v3 there.
func (c *Client) discoverBlockStorage(ctx context.Context, s *session, base serviceURL) (serviceURL, error) {
	if root, ok := strings.CutSuffix(base.root, "/"+s.ProjectID); ok {
		base.root, base.rest = root, s.ProjectID
	}
	offered, err := c.discover(ctx, s, Cinder, base.root)
	highest := offered.highest("v3")
	if err != nil || highest.Major != 3 {
		return base, err
	}

	base.version = "v3"
	if !highest.AtLeast(3, 67) { // until then Cinder's URLs need the project
		base.rest = s.ProjectID
	}
	return base, nil
}
