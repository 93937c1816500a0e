package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

// ErrTooOld marks a request that needs a newer API than the cloud has.
var ErrTooOld = errors.New("the cloud is too old")

// microversion is what a request asks of a service.
type microversion struct {
	service Service
	Version
}

func (m microversion) headers() http.Header {
	scheme := m.service.Info().microversions
	header := http.Header{"Openstack-Api-Version": {scheme.name + " " + m.String()}}
	if scheme.legacyHeader != "" {
		header.Set(scheme.legacyHeader, m.String())
	}
	return header
}

func novaVersion(minor int) microversion {
	return microversion{service: Nova, Version: Version{Major: 2, Minor: minor}}
}

func cinderVersion(minor int) microversion {
	return microversion{service: Cinder, Version: Version{Major: 3, Minor: minor}}
}

// sendAt calls send with the headers of a microversion, or fails with ErrTooOld. A cloud that shows only the
// lowest version may be hiding its version document, so there the service's own answer decides.
func (c *Client) sendAt(ctx context.Context, need microversion, purpose string, send func(http.Header) error) error {
	offered, err := c.Version(ctx, need.service)
	if err != nil {
		return err
	}

	tooOld := fmt.Errorf("%w to %s: that needs microversion %s of the %s service", ErrTooOld, purpose, need, need.service)
	mayBeHidden := offered == need.service.Info().microversions.lowest
	if !mayBeHidden && !offered.AtLeast(need.Major, need.Minor) {
		return fmt.Errorf("%w, which offers %s", tooOld, offered)
	}

	err = send(need.headers())
	if failure, ok := errors.AsType[*Error](err); ok && failure.Status == http.StatusNotAcceptable {
		return fmt.Errorf("%w: %w", tooOld, err)
	}
	return err
}
