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
		timeout: cmp.Or(settings.Metadata.RequestTimeout, time.Minute), gates: map[Service]*gate{Identity: newGate()},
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

// Greeting is what auth-url says to a caller without a credential.
type Greeting struct {
	Status int
	// Version is that of Keystone's API, or zero if the answer is not Keystone's version document.
	Version Version
	// OtherService is set if the version document of another service was found.
	OtherService bool
	// Referral is the URL that the answer gives instead: a redirect's target, or the Keystone of another service.
	Referral string
	// Date is the server's time, or zero if it gave none.
	Date time.Time
	// Certificate is nil without TLS.
	Certificate *x509.Certificate
}

var keystoneChallenge = regexp.MustCompile(`(?i)^Keystone uri=["']([^"']+)`)

// Greet reads the version document at auth-url. It sends no secret, and fails only if no answer comes.
func (p *Probe) Greet(ctx context.Context) (Greeting, error) {
	var peer atomic.Pointer[x509.Certificate]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeDone: func(state tls.ConnectionState, _ error) {
		if len(state.PeerCertificates) > 0 && strings.HasPrefix(p.URL(), "https:") { // otherwise it is a proxy's
			peer.Store(state.PeerCertificates[0])
		}
	}})
	s := &session{credential: p.cred}
	req := request{service: Identity, method: http.MethodGet, action: "read " + p.URL()}
	answer, err := p.client.sendWithRetries(ctx, s, req, p.URL())
	if err != nil {
		return Greeting{}, err
	}
	g := Greeting{Status: answer.status, Version: keystoneVersion(answer.body), Referral: answer.header.Get("Location"), Certificate: peer.Load()}
	g.Date, _ = http.ParseTime(answer.header.Get("Date"))
	if match := keystoneChallenge.FindStringSubmatch(answer.header.Get("WWW-Authenticate")); match != nil {
		g.Referral = match[1]
	}
	if g.Version.Major == 0 {
		if root, err := p.client.send(ctx, s, req, p.cred.identity.root+"/"); err == nil {
			g.Version = keystoneVersion(root.body)
			g.OtherService = g.Version.Major == 0 && len(parseVersionDocument(root.body)) > 0
		}
	}
	return g, nil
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
	req := request{service: Identity, method: http.MethodGet, path: []string{"auth", "projects"}, action: "list the user's projects"}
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

// CheckRegion fails, in the words of Connect, for a region that the catalog does not have at all.
func (c Catalog) CheckRegion(region string) error { return c.checkRegion(region) }

// Reach makes the cheapest read that needs a service to accept the token and its roles.
func (c *Client) Reach(ctx context.Context, service Service) error {
	path := map[Service][]string{
		Compute: {"servers"}, Network: {"networks"}, LoadBalancer: {"lbaas", "loadbalancers"}, BlockStorage: {"volumes"}, KeyManager: {"secrets"},
	}[service]
	if path == nil {
		return errors.New("the " + string(service) + " service is not looked up in the catalog")
	}
	key := path[len(path)-1]
	req := request{service: service, method: http.MethodGet, path: path, query: url.Values{"limit": {"1"}}, action: "list " + key}
	var body map[string]json.RawMessage
	if err := c.do(ctx, req, &body); err != nil {
		return err
	}
	return unwrap(req, body, key, new([]json.RawMessage))
}
