package openstack

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strconv"
)

type routeList struct {
	Routes []Route `json:"routes"`
}

// GetRouter reads one router.
func (c *Client) GetRouter(ctx context.Context, id string) (Router, error) {
	return routers().get(ctx, c, id)
}

// AddRoutes adds routes and keeps the others. It needs the extension "extraroute-atomic".
func (c *Client) AddRoutes(ctx context.Context, routerID string, routes []Route) (Router, error) {
	return c.changeRoutes(ctx, routerID, "add_extraroutes", "add routes to router ", routes)
}

// RemoveRoutes removes routes and keeps the others. It needs the extension "extraroute-atomic".
func (c *Client) RemoveRoutes(ctx context.Context, routerID string, routes []Route) (Router, error) {
	return c.changeRoutes(ctx, routerID, "remove_extraroutes", "remove routes from router ", routes)
}

func (c *Client) changeRoutes(ctx context.Context, routerID, call, action string, routes []Route) (Router, error) {
	req := routers().request(http.MethodPut, "update", routerID, call)
	req.action = action + routerID
	req.body = wrap("router", routeList{Routes: routes})
	return routers().one(ctx, c, req)
}

// ReplaceRoutes sets all routes of a router. It fails with Conflict if the router has changed since it was read.
func (c *Client) ReplaceRoutes(ctx context.Context, router Router, routes []Route) (Router, error) {
	all := routeList{Routes: append([]Route{}, routes...)} // never nil, which would be sent as null
	return routers().ifRevision(router.Revision).update(ctx, c, router.ID, all)
}

var routeLimit = regexp.MustCompile(`routes exceeds the maximum (\d+)`)

// RouteLimit returns the number of routes a router may have, if err names it. No API tells it beforehand.
func RouteLimit(err error) (limit int, named bool) {
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		return 0, false
	}
	match := routeLimit.FindStringSubmatch(failure.Message)
	if match == nil {
		return 0, false
	}
	limit, err = strconv.Atoi(match[1])
	return limit, err == nil
}
