package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
)

// ErrTooOld marks a request that needs a newer API than the cloud has.
var ErrTooOld = errors.New("the cloud is too old")

// microversion is what a request asks of Nova or Cinder.
type microversion struct {
	service Service
	Version
}

func (m microversion) headers() http.Header {
	if m.service == Cinder {
		return http.Header{"Openstack-Api-Version": {"volume " + m.String()}}
	}
	return http.Header{"Openstack-Api-Version": {"compute " + m.String()}, "X-Openstack-Nova-Api-Version": {m.String()}}
}

func cinderVersion(minor int) microversion { return microversion{Cinder, Version{3, minor}} }

// sendAt calls send with the headers of a microversion, or fails with ErrTooOld. A cloud that shows only the
// lowest version may be hiding its version document, so there the service's own answer decides.
func (c *Client) sendAt(ctx context.Context, need microversion, purpose string, send func(http.Header) error) error {
	offered, err := c.Version(ctx, need.service)
	if err != nil {
		return err
	}
	tooOld := fmt.Errorf("%w to %s: that needs microversion %s of the %s service", ErrTooOld, purpose, need, need.service)
	mayBeHidden := offered == Version{3, 0} || offered == Version{2, 1}
	if !mayBeHidden && !offered.AtLeast(need.Major, need.Minor) {
		return fmt.Errorf("%w, which offers %s", tooOld, offered)
	}
	err = send(need.headers())
	if failure, ok := errors.AsType[*Error](err); ok && failure.Status == http.StatusNotAcceptable {
		return fmt.Errorf("%w: %w", tooOld, err)
	}
	return err
}
