package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"cleat/internal/config"
)

// Probe takes the steps of Connect one at a time, to show which of them fails.
type Probe struct {
	client *Client // has no session and no keeper
	cred   *credential
}

// NewProbe reads the certificates that the settings name. It does not contact the cloud.
func NewProbe(settings *config.Config, options Options) (*Probe, error) {
	c := &Client{
		options: options, metrics: NewMetrics(nil), log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		timeout: cmp.Or(settings.Metadata.RequestTimeout, time.Minute), gates: map[Service]*gate{Keystone: newGate()},
	}
	files, err := readPEMFiles(settings.Global)
	if err != nil {
		return nil, err
	}
	cred, err := c.newCredential(settings.Global, files)
	if err != nil {
		return nil, err
	}
	return &Probe{c, cred}, nil
}

// Close closes idle connections.
func (p *Probe) Close() { p.cred.http.CloseIdleConnections() }

// URL is where logins go.
func (p *Probe) URL() string { return p.cred.identity.String() }

// AuthURLAnswer is what auth-url says to a caller without a credential.
type AuthURLAnswer struct {
	// Keystone is set if Keystone answers. Its Version is zero if a gateway hides the version document.
	Keystone bool
	Version  Version
	// OtherService is set if the version document of another service was found.
	OtherService bool
	// Refusal is the answer in place of the version document. It is nil for Keystone.
	Refusal *Error
	// Referral is a better URL: a redirect's target, the Keystone of another service, or one on the same host.
	Referral string
	// Skew is how far the server's clock is ahead of ours, if Dated.
	Skew  time.Duration
	Dated bool
	// Certificate is nil without TLS.
	Certificate *x509.Certificate
}

var keystoneChallenge = regexp.MustCompile(`(?i)^Keystone uri=["']([^"']+)`)

// ReadAuthURL finds out what is at auth-url. It sends no secret, and fails only if no answer comes.
func (p *Probe) ReadAuthURL(ctx context.Context) (AuthURLAnswer, error) {
	var peer atomic.Pointer[x509.Certificate]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeDone: func(state tls.ConnectionState, _ error) {
		if len(state.PeerCertificates) > 0 && strings.HasPrefix(p.URL(), "https:") { // otherwise it is a proxy's
			peer.Store(state.PeerCertificates[0])
		}
	}})
	s := &session{credential: p.cred}
	req := request{service: Keystone, method: http.MethodGet, action: "read " + p.URL()}
	answer, err := p.client.sendWithRetries(ctx, s, req, p.URL())
	if err != nil {
		return AuthURLAnswer{}, err
	}
	g := AuthURLAnswer{Version: keystoneVersion(answer.body), Certificate: peer.Load()}
	if date, err := http.ParseTime(answer.header.Get("Date")); err == nil {
		g.Skew, g.Dated = time.Until(date), true
	}
	if g.Keystone = g.Version.Major > 0 || p.refusesEmptyLogin(ctx); g.Keystone {
		return g, nil
	}
	g.Refusal, g.Referral = s.redact(refusal(req, answer)), answer.header.Get("Location")
	g.Refusal.Fix = ""
	if match := keystoneChallenge.FindStringSubmatch(answer.header.Get("WWW-Authenticate")); match != nil {
		g.Referral = match[1]
	}
	p.lookAround(ctx, &g)
	return g, nil
}

// refusesEmptyLogin recognises a Keystone whose gateway lets nothing but logins through.
func (p *Probe) refusesEmptyLogin(ctx context.Context) bool {
	req := request{service: Keystone, method: http.MethodPost, body: envelope{"auth", struct{}{}}}
	answer, err := p.client.send(ctx, &session{credential: p.cred}, req, p.URL()+"/auth/tokens")
	if err != nil || answer.status != http.StatusBadRequest {
		return false
	}
	_, _, own := parseFault(answer.body)
	return own
}

// lookAround reads the places on auth-url's own host and port where a version document usually is.
func (p *Probe) lookAround(ctx context.Context, g *AuthURLAnswer) {
	root, err := url.Parse(p.cred.identity.root)
	if err != nil {
		return
	}
	origin := root.Scheme + "://" + root.Host
	for _, place := range slices.Compact([]string{p.cred.identity.root, origin, origin + "/identity"}) {
		answer, err := p.client.send(ctx, &session{credential: p.cred}, request{service: Keystone, method: http.MethodGet}, place+"/")
		switch {
		case err != nil:
			return
		case keystoneVersion(answer.body).Major == 0:
			g.OtherService = g.OtherService || len(parseVersionDocument(answer.body)) > 0
		case place != p.cred.identity.root:
			g.Referral = place + "/v3"
			return
		}
	}
}

// keystoneVersion is zero for the document of any other service. Cinder has a v3 too, but lists it in a plain array.
func keystoneVersion(body []byte) Version {
	var others struct {
		Versions []json.RawMessage `json:"versions"`
	}
	if json.Unmarshal(body, &others) == nil && len(others.Versions) > 0 {
		return Version{}
	}
	return parseVersionDocument(body).highest("v3")
}

// Unscoped is a user's login without a project.
type Unscoped struct {
	UserName string
	client   *Client
	session  *session
}

// LogInUnscoped proves the user's password or token alone, by one attempt. It is not for application credentials.
func (p *Probe) LogInUnscoped(ctx context.Context) (*Unscoped, error) {
	cred := *p.cred
	g := &cred.global
	if g.Method() == config.MethodTrust {
		g.UserID, g.Password, g.Token = cmp.Or(g.TrusteeID, g.UserID), cmp.Or(g.TrusteePassword, g.Password), ""
	}
	g.TrustID, g.TenantID, g.TenantName = "", "", ""
	s, err := p.client.login(ctx, &cred)
	if s == nil { // beside a session, the error only says that no controller could work with it
		return nil, err
	}
	return &Unscoped{s.UserName, p.client, s}, nil
}

// Project is a Keystone project.
type Project struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	DomainID string `json:"domain_id"`
	Enabled  bool   `json:"enabled"`
}

// Projects returns those in which the user has a role.
func (u *Unscoped) Projects(ctx context.Context) ([]Project, error) {
	req := request{service: Keystone, method: http.MethodGet, path: []string{"auth", "projects"}, action: "list the user's projects"}
	answer, err := u.client.sendToService(ctx, u.session, req)
	if err != nil {
		return nil, err
	}
	var body map[string]json.RawMessage
	if err := json.Unmarshal(answer.body, &body); err != nil {
		return nil, unreadable(req, err)
	}
	var projects []Project
	err = unwrap(req, body, "projects", &projects)
	return projects, err
}

type purposeKey struct{}

// WithPurpose adds a comment to the User-Agent of the requests made under ctx, so that an access log tells them apart.
func WithPurpose(ctx context.Context, purpose string) context.Context {
	return context.WithValue(ctx, purposeKey{}, " ("+purpose+")")
}

func purposeOf(ctx context.Context) string {
	comment, _ := ctx.Value(purposeKey{}).(string)
	return comment
}

// Reach makes a small read of the kind that the programs make, which needs a service to accept the token and its roles.
func (c *Client) Reach(ctx context.Context, service Service) error {
	req, ok := smallRead(service)
	if !ok {
		return errors.New("the " + string(service) + " service is not looked up in the catalog")
	}
	var body map[string]json.RawMessage
	if err := c.do(ctx, req, &body); err != nil {
		return err
	}
	return unwrap(req, body, listKeyOf(req), new([]json.RawMessage))
}

// smallRead returns a list of hardly any items, for those services that the controller and the driver use.
func smallRead(service Service) (request, bool) {
	path, ok := map[Service][]string{
		Nova: {"servers", "detail"}, Neutron: {"networks"}, Octavia: {"lbaas", "loadbalancers"},
		Cinder: {"volumes", "detail"}, Barbican: {"secrets"},
	}[service]
	if !ok {
		return request{}, false
	}
	req := request{service: service, method: http.MethodGet, path: path, query: url.Values{"limit": {"1"}}}
	if service == Octavia { // with a negative pagination_max_limit, Octavia hands its database that number for any limit
		req.query = url.Values{"name": {"cleat-reach"}}
	}
	req.action = "list " + listKeyOf(req)
	return req, true
}

// listKeyOf names what the answer to a smallRead holds.
func listKeyOf(req request) string {
	if req.service == Octavia {
		return req.path[1]
	}
	return req.path[0]
}
