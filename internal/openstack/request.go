package openstack

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cleat/internal/config"
)

const (
	maxInFlight   = 16 // requests to one service
	maxAttempts   = 3
	retryPause    = 250 * time.Millisecond
	maxBodyLength = 128 << 20
	idleTimeout   = 30 * time.Second
	// traceLevel is klog's --v=6.
	traceLevel = slog.Level(-6)
)

// request is one call of a service.
type request struct {
	service Service
	method  string
	path    []string // segments below the service's URL, not yet escaped
	query   url.Values
	header  http.Header
	body    any           // sent as JSON, unless it is a []byte
	secret  config.Secret // a part of the body that the service may quote back
	limit   int64         // of the answer's body; maxBodyLength if zero
	action  string        // "get server 1234", for errors
	metric  string        // the "request" label; empty if the caller counts
}

func (r request) bodyLimit() int64 { return cmp.Or(r.limit, maxBodyLength) }

type response struct {
	status int
	header http.Header
	body   []byte
}

func (r *response) ok() bool {
	return r.status >= http.StatusOK && r.status < http.StatusMultipleChoices
}

func (r *response) isOutageOrThrottled() bool {
	return r.status >= http.StatusInternalServerError || r.status == http.StatusTooManyRequests
}

func (r *response) requestID() string {
	get := r.header.Get
	return cmp.Or(get("X-Openstack-Request-Id"), get("X-Compute-Request-Id"), get("X-Trans-Id"))
}

// do sends a request and decodes the answer into out, unless that is nil.
func (c *Client) do(ctx context.Context, req request, out any) (err error) {
	defer func(start time.Time) { c.metrics.observeRequest(req.metric, start, err) }(time.Now())
	return c.followingCatalog(ctx, req.service, func() error { return c.sendAndDecode(ctx, req, out) })
}

func (c *Client) sendAndDecode(ctx context.Context, req request, out any) error {
	answer, err := c.sendAuthorized(ctx, req)
	if err != nil {
		return err
	}
	if out == nil {
		if answer.status != http.StatusOK || len(answer.body) == 0 || req.service == Swift {
			return nil
		}
		out = new(json.RawMessage) // a gateway's page must not pass for a write that is done
	}
	if err := json.Unmarshal(answer.body, out); err != nil {
		failure := unreadable(req, err)
		failure.Status, failure.RequestID = answer.status, answer.requestID()
		return failure
	}
	return nil
}

// unreadable is the error for an answer that claims success but is not what the service would send.
func unreadable(req request, cause error) *Error {
	return &Error{
		Kind: Unavailable, Action: req.action, Service: req.service, Status: http.StatusOK,
		Message: "with an unexpected body (" + cause.Error() + ")", Uncertain: req.method != http.MethodGet,
		Fix: "check the service's URL and any gateway in front of it",
	}
}

// sendAuthorized sends a request with a token, and once more with a new one if that is refused.
func (c *Client) sendAuthorized(ctx context.Context, req request) (*response, error) {
	s := c.current.Load()
	if time.Now().After(s.staleAt) {
		// If the login fails, the old token is still worth a try: only its service knows whether it has expired.
		if next, err := c.renewed(ctx, s); err == nil {
			s = next
		}
	}
	answer, err := c.sendToService(ctx, s, req)

	limit := c.gates[req.service]
	newTokenMayHelp := !limit.refusesFreshTokens() || s != c.current.Load()
	if Is(err, Unauthorized) && newTokenMayHelp {
		s, err = c.renewed(ctx, s)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", req.action, err)
		}
		answer, err = c.sendToService(ctx, s, req)
		if Is(err, Unauthorized) {
			limit.refusedFreshToken()
		}
	}

	isRoutineRead := req.method == http.MethodGet && req.service != Keystone && purposeOf(ctx) == ""
	if err == nil && isRoutineRead {
		c.lastReads.Store(req.service, req)
	}
	return answer, err
}

func (c *Client) sendToService(ctx context.Context, s *session, req request) (*response, error) {
	base, err := c.resolve(ctx, s, req.service)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", req.action, err)
	}
	segments := make([]string, len(req.path))
	for i, segment := range req.path {
		if slices.Contains([]string{"", ".", ".."}, segment) {
			return nil, fmt.Errorf("%s: %q is not an ID", req.action, segment)
		}
		segments[i] = url.PathEscape(segment)
	}
	target := joinURL(base.String(), segments...)
	if len(req.query) > 0 {
		target += "?" + req.query.Encode()
	}

	answer, err := c.sendWithRetries(ctx, s, req, target)
	if err != nil {
		return nil, err
	}
	if !answer.ok() {
		failure := refusal(req, answer)
		if failure.Kind == Unauthorized {
			failure.Fix = "it refuses a token that Keystone has just issued: " +
				"tell the cloud's operator, or check an application credential's access rules"
		}
		return nil, s.redact(failure, req.secret.Reveal())
	}
	return answer, nil
}

// sendWithRetries repeats what is safe to repeat: anything that was throttled, and reads that met a brief outage.
// It returns the outcome of the last attempt, also if ctx ends in a pause.
func (c *Client) sendWithRetries(ctx context.Context, s *session, req request, target string) (*response, error) {
	limit := c.gates[req.service]
	var answer *response
	var err error
	attempt := 0
	_ = retryPauses().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		attempt++
		if cause := limit.enter(ctx); cause != nil {
			answer, err = nil, fmt.Errorf("%s: wait for the %s service: %w", req.action, req.service, cause)
			return true, nil
		}
		defer limit.leave()

		answer, err = c.send(ctx, s, req, target)
		throttled := false
		if err == nil {
			throttled = limit.obey(answer, attempt)
		}
		readMetOutage := req.method == http.MethodGet && isBriefOutage(answer, err)
		repeat := throttled || readMetOutage
		return !repeat || attempt == maxAttempts, nil
	})
	return answer, err
}

// retryPauses gives the pauses between the attempts of one request.
func retryPauses() wait.DelayFunc {
	return wait.Backoff{Duration: retryPause, Factor: 2, Steps: maxAttempts}.DelayFunc()
}

// isBriefOutage reports whether a failed exchange may work if it is repeated at once.
func isBriefOutage(answer *response, err error) bool {
	if err == nil {
		return answer.status >= http.StatusBadGateway && answer.status <= http.StatusGatewayTimeout
	}
	timedOut := errors.Is(err, context.DeadlineExceeded)
	untrusted := errors.As(err, new(*tls.CertificateVerificationError))
	tooLarge := errors.As(err, new(*http.MaxBytesError))
	return !timedOut && !untrusted && !tooLarge
}

// send makes one exchange. It fails only if no whole answer comes.
func (c *Client) send(ctx context.Context, s *session, req request, target string) (*response, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	message, err := c.newMessage(ctx, s, req, target)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", req.action, err)
	}
	start := time.Now()
	reply, err := s.http.Do(message)
	if err != nil {
		return nil, s.redact(s.noAnswer(req, message.URL, err))
	}
	defer func() { _ = reply.Body.Close() }()
	answer := &response{status: reply.StatusCode, header: reply.Header}
	answer.body, err = io.ReadAll(http.MaxBytesReader(nil, reply.Body, req.bodyLimit()))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, s.redact(tooLong(req, answer, err))
	}
	if err != nil {
		return nil, s.redact(s.noAnswer(req, message.URL, err))
	}
	c.log.Log(ctx, traceLevel, "Called the cloud", "method", req.method, "url", target, "status", answer.status,
		"requestID", answer.requestID(), "took", time.Since(start))
	return answer, nil
}

func (c *Client) newMessage(ctx context.Context, s *session, req request, target string) (*http.Request, error) {
	body, raw := req.body.([]byte)
	if req.body != nil && !raw {
		var err error
		body, err = json.Marshal(req.body)
		if err != nil {
			return nil, err
		}
	}
	message, err := http.NewRequestWithContext(ctx, req.method, target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(message.Header, req.header)
	message.Header.Set("Accept", "application/json")
	message.Header.Set("User-Agent", cmp.Or(c.options.UserAgent, "cleat")+purposeOf(ctx))
	if body != nil && !raw {
		message.Header.Set("Content-Type", "application/json")
	}
	if s.token != "" {
		message.Header.Set("X-Auth-Token", s.token.Reveal())
	}
	return message, nil
}

func tooLong(req request, answer *response, cause error) *Error {
	return &Error{
		Kind: Unavailable, Action: req.action, Service: req.service, Status: answer.status, RequestID: answer.requestID(),
		Message:   fmt.Sprintf("with more than the %d MiB that cleat reads of one answer", req.bodyLimit()>>20),
		Fix:       "ask the cloud's operator to limit the service's page size, and check any gateway in front of it",
		Uncertain: req.method != http.MethodGet,
		cause:     cause,
	}
}

// noAnswer is the error for a connection that failed, with the fix that suits its cause.
func (s *session) noAnswer(req request, target *url.URL, cause error) *Error {
	if wrapper, ok := errors.AsType[*url.Error](cause); ok {
		cause = wrapper.Err
	}
	failure := &Error{
		Kind: Unavailable, Action: req.action, Service: req.service, cause: cause,
		Message: target.Host + ": " + cause.Error(), Uncertain: req.method != http.MethodGet,
	}

	// An override of Keystone's URL does not apply to a login, which is the request without a token.
	overridden := s.token != "" && s.override(Keystone) != ""
	switch {
	case errors.Is(cause, context.Canceled):
	case errors.As(cause, new(*tls.CertificateVerificationError)):
		failure.Setting = settingCAFile
		failure.Fix = "check the host's name and that [Global] ca-file holds the CA that signed its certificate"
	case req.service == Keystone && !overridden:
		failure.Setting = settingAuthURL
		failure.Fix = "check [Global] auth-url and any proxy"
	case errors.Is(cause, context.DeadlineExceeded):
		failure.Setting = "[Metadata] request-timeout"
		failure.Fix = "if the cloud is only slow, raise [Metadata] request-timeout"
	default:
		failure.Setting = s.endpointSetting(req.service)
		failure.Fix = "check that the endpoint chosen by " + failure.Setting + " can be reached from here"
	}
	return failure
}
