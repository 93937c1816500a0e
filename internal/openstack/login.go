package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// Login describes the token in use.
type Login struct {
	ProjectID, ProjectName string
	UserID, UserName       string
	Roles                  []string
	Catalog                Catalog
	// IssuedAt and ExpiresAt are read from Keystone's clock.
	IssuedAt, ExpiresAt time.Time
	// Faults are those of the settings that did not stop the login. Warnings states the problem of each.
	Faults   []error
	Warnings []string
}

// session is a credential with the token and catalog that it gave. It is replaced whole, and only its
// catalog is ever brought up to date.
type session struct {
	*credential
	Login
	token            config.Secret
	secretInfo       secretInfo
	renewAt, staleAt time.Time
	// laterCatalog, once set, is newer than the catalog that came with the token.
	laterCatalog atomic.Pointer[Catalog]
}

// secretInfo is what Keystone says of the secret for which it gave a token.
type secretInfo struct {
	passwordExpiresAt time.Time
	// appCredentialID is empty for a login by other means.
	appCredentialID string
	restricted      bool
}

// ErrNoProject marks a login that worked but gave no project scope.
var ErrNoProject = errors.New("the login is not scoped to a project")

// ErrNoCatalog marks a login that worked but gave no endpoints.
var ErrNoCatalog = errors.New("came without a service catalog")

// redact makes a failure fit for a log or an Event.
func (s *session) redact(failure *Error, more ...string) *Error {
	secrets := append(append(s.global.Secrets(), s.token.Reveal()), more...)
	failure.Message = printable(failure.Message, secrets)
	failure.Fix = printable(failure.Fix, secrets)
	return failure
}

type named struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

type tokenBody struct {
	Token struct {
		IssuedAt  time.Time `json:"issued_at"`
		ExpiresAt time.Time `json:"expires_at"`
		Project   named     `json:"project"`
		Roles     []named   `json:"roles"`
		Catalog   Catalog   `json:"catalog"`
		User      struct {
			named
			PasswordExpiresAt Time `json:"password_expires_at"`
		} `json:"user"`
		AppCredential struct {
			ID         string `json:"id"`
			Restricted bool   `json:"restricted"`
		} `json:"application_credential"`
	} `json:"token"`
}

// login asks for a token, always at auth-url and always with the configured scope.
func (c *Client) login(ctx context.Context, cred *credential) (*session, error) {
	s := &session{credential: cred}
	body, err := loginBody(cred.global)
	if err != nil {
		return nil, err
	}
	req := request{service: Keystone, method: http.MethodPost, body: body, action: "log in at " + cred.identity.String()}
	start := time.Now()
	answer, err := c.sendWithRetries(ctx, s, req, cred.identity.String()+"/auth/tokens")
	if err == nil {
		err = s.accept(req, answer, start)
	}
	c.metrics.observeLogin(err)
	if err != nil {
		return nil, err
	}
	return s, s.check()
}

// accept fills the session from Keystone's answer to a login that was sent at start.
func (s *session) accept(req request, answer *response, start time.Time) error {
	var body tokenBody
	s.token = config.Secret(answer.header.Get("X-Subject-Token"))
	if !answer.ok() {
		return s.redact(explainLogin(refusal(req, answer), s.global))
	}
	if err := json.Unmarshal(answer.body, &body); err != nil || s.token == "" {
		return &Error{
			Kind: Unavailable, Action: req.action, Service: Keystone, Status: answer.status,
			Message: "without a token", Setting: settingAuthURL, Fix: checkAuthURL,
		}
	}

	token := body.Token
	s.Login = Login{
		ProjectID: token.Project.ID, ProjectName: token.Project.Name, UserID: token.User.ID, UserName: token.User.Name,
		Catalog: token.Catalog, IssuedAt: cmp.Or(token.IssuedAt, start), ExpiresAt: token.ExpiresAt,
	}
	s.secretInfo = secretInfo{
		passwordExpiresAt: token.User.PasswordExpiresAt.Time,
		appCredentialID:   token.AppCredential.ID,
		restricted:        token.AppCredential.Restricted,
	}
	for _, role := range token.Roles {
		s.Roles = append(s.Roles, role.Name)
	}
	// The token's life is measured on Keystone's clock and spent on ours, so skew between them does no harm.
	life := max(s.ExpiresAt.Sub(s.IssuedAt), 2*time.Second)
	s.renewAt, s.staleAt = start.Add(life*3/4), start.Add(life)
	return nil
}

// check refuses a token that no controller could work with.
func (s *session) check() error {
	if s.ProjectID == "" {
		return fault.Wrap(ErrNoProject).WithSetting("[Global] tenant-id").
			WithFix("set [Global] tenant-id, or tenant-name and its domain")
	}
	if len(s.Catalog) == 0 && s.global.Overrides == (config.EndpointOverrides{}) {
		return fault.Errorf("the token for project %s %w", s.ProjectID, ErrNoCatalog).
			WithFix("ask the cloud's operator to give the project endpoints")
	}

	if s.namesV2 {
		s.warn(fault.Errorf("%s names Keystone v2.0, which is retired; the v3 API beside it is used", settingAuthURL).
			WithSetting(settingAuthURL).WithFix("end %s in /v3", settingAuthURL))
	}
	if s.global.Region != "" && len(s.Catalog) > 0 {
		return s.Catalog.checkRegion(s.global.Region)
	}
	if regions := s.Catalog.Regions(); len(regions) > 1 {
		const problem = "%s is not set and the catalog has %s; each service's first endpoint is used"
		s.warn(fault.Errorf(problem, settingRegion, quoted(regions)).WithSetting(settingRegion).
			WithChoices(regions...).WithFix("set %s to that of the cluster's servers", settingRegion))
	}
	return nil
}

func (s *session) warn(err error) {
	s.Faults = append(s.Faults, err)
	s.Warnings = append(s.Warnings, fault.Problem(err))
}

const checkAuthURL = "check that [Global] auth-url is Keystone's URL"

// explainLogin gives a refused login the fix that suits its status.
func explainLogin(failure *Error, global config.Global) *Error {
	if failure.Kind == NotFound { // Keystone's answer to a deleted application credential or trust
		failure.Kind = Unauthorized
	}

	isRedirect := failure.Status < http.StatusBadRequest
	unlikeKeystone := failure.Status > http.StatusBadRequest && failure.Status < http.StatusInternalServerError &&
		failure.Kind != Throttled
	switch {
	case failure.Kind == Unauthorized || failure.Kind == Denied:
		key, others := credentialKeys(global)
		failure.Setting = "[Global] " + key
		failure.Fix = "check " + failure.Setting + others
	case isRedirect: // the fix so far names its target, which is likely the right URL
		failure.Setting, failure.Fix = settingAuthURL, failure.Fix+"; "+checkAuthURL
	case unlikeKeystone:
		failure.Setting, failure.Fix = settingAuthURL, checkAuthURL
	}
	return failure
}

// credentialKeys returns the first key to check after a refused login, and the words that name the others.
func credentialKeys(global config.Global) (key, others string) {
	switch global.Method() {
	case config.MethodTrust:
		return "trust-id", " and the trustee's user and password"
	case config.MethodToken:
		return "token", ", which may have expired, and the project"
	case config.MethodApplicationCredential:
		return "application-credential-id",
			" (or its name and user) and application-credential-secret; the credential may be deleted or expired"
	default:
		return "username", ", password, tenant-name and their domains"
	}
}

func loginBody(g config.Global) (json.RawMessage, error) {
	options := authOptions(g)
	scope, err := options.ToTokenV3ScopeMap()
	if err != nil {
		return nil, fmt.Errorf("the project in [Global] is incomplete: %w", err)
	}
	body, err := options.ToTokenV3CreateMap(scope)
	if err != nil {
		return nil, fmt.Errorf("the credential in [Global] is incomplete: %w", err)
	}
	return json.Marshal(body)
}

// authOptions passes on only what the method needs, an ID before a name, since the library refuses any surplus.
func authOptions(g config.Global) *gophercloud.AuthOptions {
	options := &gophercloud.AuthOptions{Scope: &gophercloud.AuthScope{}}
	setUser := func(id string) {
		options.UserID = id
		if id == "" {
			options.Username = g.Username
			options.DomainID, options.DomainName = domain(g.UserDomainID, g.UserDomainName, g)
		}
	}
	switch g.Method() {
	case config.MethodTrust:
		setUser(cmp.Or(g.TrusteeID, g.UserID))
		options.Password = cmp.Or(g.TrusteePassword, g.Password).Reveal()
		options.Scope.TrustID = g.TrustID
	case config.MethodToken:
		options.TokenID, options.Scope = g.Token.Reveal(), projectScope(g)
	case config.MethodApplicationCredential:
		options.ApplicationCredentialSecret = g.ApplicationCredentialSecret.Reveal()
		options.ApplicationCredentialID = g.ApplicationCredentialID
		if g.ApplicationCredentialID == "" {
			options.ApplicationCredentialName = g.ApplicationCredentialName
			setUser(g.UserID)
		}
	default:
		setUser(g.UserID)
		options.Password, options.Scope = g.Password.Reveal(), projectScope(g)
	}
	return options
}

func projectScope(g config.Global) *gophercloud.AuthScope {
	scope := &gophercloud.AuthScope{ProjectID: g.TenantID}
	if g.TenantID == "" && g.TenantName != "" {
		scope.ProjectName = g.TenantName
		scope.DomainID, scope.DomainName = domain(g.TenantDomainID, g.TenantDomainName, g)
	}
	return scope
}

// domain returns one of ID and name; domain-id and domain-name stand in where neither is set.
func domain(id, name string, g config.Global) (string, string) {
	if id == "" && name == "" {
		id, name = g.DomainID, g.DomainName
	}
	if id != "" {
		return id, ""
	}
	return "", name
}
