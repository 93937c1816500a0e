package openstack

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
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
	client *Client // has no session and no tokenRenewer
	cred   *credential
}

// NewProbe reads the certificates that the settings name. It does not contact the cloud.
func NewProbe(settings *config.Config, options Options) (*Probe, error) {
	options.Metrics = nil // its failures are provoked, and must not count among a program's
	c := newClient(settings, options)
	cred, err := c.readCredential(settings.Global)
	if err != nil {
		return nil, err
	}
	return &Probe{client: c, cred: cred}, nil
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
	var certificate atomic.Pointer[x509.Certificate]
	keepCertificate := func(state tls.ConnectionState, _ error) {
		if len(state.PeerCertificates) > 0 && strings.HasPrefix(p.URL(), "https:") { // otherwise it is a proxy's
			certificate.Store(state.PeerCertificates[0])
		}
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeDone: keepCertificate})

	s := &session{credential: p.cred}
	req := request{service: Keystone, method: http.MethodGet, action: "read " + p.URL()}
	answer, err := p.client.sendWithRetries(ctx, s, req, p.URL())
	if err != nil {
		return AuthURLAnswer{}, err
	}

	found := AuthURLAnswer{Version: keystoneVersion(answer.body), Certificate: certificate.Load()}
	if date, err := http.ParseTime(answer.header.Get("Date")); err == nil {
		found.Skew, found.Dated = time.Until(date), true
	}
	found.Keystone = found.Version.Major > 0
	if !found.Keystone {
		found.Keystone = p.refusesEmptyLogin(ctx)
	}
	if found.Keystone {
		return found, nil
	}

	found.Refusal = s.redact(refusal(req, answer))
	found.Refusal.Fix = ""
	found.Referral = answer.header.Get("Location")
	if match := keystoneChallenge.FindStringSubmatch(answer.header.Get("WWW-Authenticate")); match != nil {
		found.Referral = match[1]
	}
	p.searchHost(ctx, &found)
	return found, nil
}

// searchHost reads the places on auth-url's own host and port where a version document usually is.
// It notes in found whether another service answers there, and where Keystone does.
func (p *Probe) searchHost(ctx context.Context, found *AuthURLAnswer) {
	root, err := url.Parse(p.cred.identity.root)
	if err != nil {
		return
	}
	origin := root.Scheme + "://" + root.Host
	req := request{service: Keystone, method: http.MethodGet}

	for _, place := range slices.Compact([]string{p.cred.identity.root, origin, origin + "/identity"}) {
		answer, err := p.client.send(ctx, &session{credential: p.cred}, req, place+"/")
		switch {
		case err != nil:
			return
		case keystoneVersion(answer.body).Major == 0:
			found.OtherService = found.OtherService || len(parseVersionDocument(answer.body)) > 0
		case place != p.cred.identity.root:
			found.Referral = place + "/v3"
			return
		}
	}
}

// refusesEmptyLogin recognises a Keystone whose gateway lets nothing but logins through.
func (p *Probe) refusesEmptyLogin(ctx context.Context) bool {
	req := request{service: Keystone, method: http.MethodPost, body: wrap("auth", struct{}{})}
	answer, err := p.client.send(ctx, &session{credential: p.cred}, req, p.URL()+"/auth/tokens")
	if err != nil || answer.status != http.StatusBadRequest {
		return false
	}
	_, _, own := parseFault(answer.body)
	return own
}

// keystoneVersion is zero for the document of any other service. Cinder has a v3 too, but lists it in a plain array.
func keystoneVersion(body []byte) Version {
	var others struct {
		Versions []json.RawMessage `json:"versions"`
	}
	if err := json.Unmarshal(body, &others); err == nil && len(others.Versions) > 0 {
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
	if s == nil { // an error that comes with a session only says that it has no project, which is intended here
		return nil, err
	}
	return &Unscoped{UserName: s.UserName, client: p.client, session: s}, nil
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
	req := request{
		service: Keystone, method: http.MethodGet, path: []string{"auth", "projects"}, action: "list the user's projects",
	}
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
