package sim

import (
	"context"
	"io"
	"net/http"
	"time"
)

// Hook sees each request before the cloud does, and returns its Fault. It runs without the cloud's
// lock, so it may call the cloud's methods; it may also run concurrently with itself.
type Hook func(Request) Fault

// Fault is what goes wrong with one request. With the zero value nothing does.
type Fault struct {
	// Status, if set, is the answer, together with Body. The cloud does not act.
	Status int
	Body   string
	// Header is added to the reply.
	Header http.Header
	// Delay passes before the cloud acts. If the client gives up meanwhile, it never does.
	Delay time.Duration
	// Hang holds the request until the client gives up. The cloud does not act.
	Hang bool
	// Drop breaks the connection before the cloud acts.
	Drop bool
	// DelayReply passes after the cloud has acted.
	DelayReply time.Duration
	// LoseReply breaks the connection after the cloud has acted.
	LoseReply bool

	// Deny has the service answer as if it held nothing: with its own 404 to a request that names a
	// resource, and with no items to a list. The cloud does not act. A POST that only creates is not affected.
	Deny bool
	// EmptyList makes a list answer with no items. Other requests are not affected.
	EmptyList bool
	// Omit has the IDs that a list leaves out. For key pairs and in Swift, they are names.
	Omit []string
}

// SetHook replaces the hook; nil removes it.
func (c *Cloud) SetHook(hook Hook) {
	defer c.lock()()
	c.hook = hook
}

func (c *Cloud) faultFor(request Request) Fault {
	unlock := c.lockToRead()
	hook := c.hook
	unlock()
	if hook == nil {
		return Fault{}
	}
	return hook(request)
}

func (f Fault) beforeActing(ctx context.Context) error {
	if f.Hang {
		<-ctx.Done()
		return ctx.Err()
	}
	return delayOrDrop(ctx, f.Delay, f.Drop)
}

func (f Fault) beforeReplying(ctx context.Context) error {
	return delayOrDrop(ctx, f.DelayReply, f.LoseReply)
}

// delayOrDrop waits for the delay, and then fails like a broken connection if disconnect is set.
func delayOrDrop(ctx context.Context, delay time.Duration, disconnect bool) error {
	if delay > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
	if disconnect {
		return io.ErrUnexpectedEOF
	}
	return nil
}
