package openstack

import "context"

// StopServer asks Nova to shut a server down.
func (c *Client) StopServer(ctx context.Context, id string) error {
	return c.serverAction(ctx, id, "stop", wrap("os-stop", nil), nil)
}

// StartServer asks Nova to start a server that is shut down.
func (c *Client) StartServer(ctx context.Context, id string) error {
	return c.serverAction(ctx, id, "start", wrap("os-start", nil), nil)
}

// RebootServer asks a server's operating system to restart.
func (c *Client) RebootServer(ctx context.Context, id string) error {
	return c.serverAction(ctx, id, "reboot", wrap("reboot", wrap("type", "SOFT")), nil)
}
