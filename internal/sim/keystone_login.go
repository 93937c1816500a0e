package sim

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

type loginRequest struct {
	Identity struct {
		Methods  []string `json:"methods"`
		Password struct {
			User *reference `json:"user"`
		} `json:"password"`
		Token      *reference `json:"token"`
		Credential *reference `json:"application_credential"`
	} `json:"identity"`
	Scope json.RawMessage `json:"scope"`
}

// reference refers to a user, project, domain, token or credential in a login.
type reference struct {
	ID       string     `json:"id"`
	Name     string     `json:"name"`
	Domain   *reference `json:"domain"`
	User     *reference `json:"user"`
	Password string     `json:"password"`
	Secret   string     `json:"secret"`
}

func missingInRequest(attribute, target string) error {
	return refuse(http.StatusBadRequest, "Expecting to find %s in %s. The server could not comply with the request "+
		"since it is either malformed or otherwise incorrect. The client is assumed to be in error.", attribute, target)
}

// validate checks that n is an ID, or a name with its domain.
func (n *reference) validate(target string) error {
	switch {
	case n == nil:
		return missingInRequest("id or name", target)
	case n.ID != "":
		return nil
	case n.Name == "":
		return missingInRequest("id or name", target)
	case n.Domain == nil:
		return missingInRequest("domain", target)
	case !n.Domain.refersTo("default", "Default"):
		return unauthorized()
	}
	return nil
}

// refersTo reports whether n means the thing with this ID and name. A name counts only if n has no ID.
func (n *reference) refersTo(id, name string) bool {
	if n.ID != "" {
		return n.ID == id
	}
	return strings.EqualFold(n.Name, name)
}

func (c *Cloud) login(r *call) (reply, error) {
	request, ok := unwrap[loginRequest](r, "auth")
	if !ok || len(request.Identity.Methods) == 0 {
		return reply{}, refuse(http.StatusBadRequest, "Invalid input for field identity: 'methods' is a required property")
	}

	t, err := c.authenticate(request)
	if err != nil {
		return reply{}, err
	}
	if err := c.scope(t, request.Scope); err != nil {
		return reply{}, err
	}

	c.issue(t)
	body := c.tokenBody(r, t)
	return reply{status: http.StatusCreated, body: body}, nil
}

func (c *Cloud) authenticate(request loginRequest) (*token, error) {
	identity := request.Identity
	switch method := identity.Methods[0]; {
	case method == "password":
		user, err := c.findUser(identity.Password.User)
		if err != nil {
			return nil, err
		}
		if user.Password != identity.Password.User.Password {
			return nil, unauthorized()
		}
		return &token{userID: user.ID, method: method}, nil
	case method == "token" && identity.Token != nil:
		return c.authenticateToken(identity.Token.ID)
	case method == "application_credential" && identity.Credential != nil:
		return c.authenticateCredential(identity.Credential)
	case method == "token", method == "application_credential":
		return nil, missingInRequest(method, "identity")
	}
	return nil, refuse(http.StatusUnauthorized, "Attempted to authenticate with an unsupported method.")
}

func (c *Cloud) findUser(n *reference) (*User, error) {
	if err := n.validate("user"); err != nil {
		return nil, err
	}
	if user := c.keystone.users.first(func(u *User) bool { return n.refersTo(u.ID, u.Name) }); user != nil {
		return user, nil
	}
	return nil, unauthorized()
}

// authenticateToken trades one token for another, which lives no longer.
func (c *Cloud) authenticateToken(id string) (*token, error) {
	old := c.validToken(id)
	switch {
	case old == nil:
		return nil, refuse(http.StatusNotFound, "Failed to validate token")
	case old.trust != nil:
		return nil, refuse(http.StatusForbidden, "You are not authorized to perform the requested action: "+
			"Using a trust-scoped token to create another token is not allowed. Create a new trust-scoped token instead.")
	}
	return &token{userID: old.userID, method: "token", expires: old.expires}, nil
}

func (c *Cloud) scope(t *token, raw json.RawMessage) error {
	var scope struct {
		Project *reference `json:"project"`
		Trust   *reference `json:"OS-TRUST:trust"`
	}
	switch {
	case raw == nil || string(raw) == `"unscoped"`:
		return nil
	case t.credential != nil:
		return refuse(http.StatusUnauthorized,
			"Error authenticating with application credential: Application credentials cannot request a scope.")
	case json.Unmarshal(raw, &scope) != nil, scope.Project != nil && scope.Trust != nil:
		return missingInRequest("project, OS-TRUST:trust, domain, system or unscoped", "scope")
	case scope.Trust != nil:
		return c.scopeToTrust(t, scope.Trust.ID)
	case scope.Project != nil:
		return c.scopeToProject(t, scope.Project)
	}
	return unauthorized() // nobody has a role on a domain or on the system
}

func (c *Cloud) scopeToProject(t *token, n *reference) error {
	if err := n.validate("project"); err != nil {
		return err
	}
	project := c.keystone.projects.first(func(p *Project) bool { return n.refersTo(p.ID, p.Name) })
	if project == nil || !slices.Contains(c.keystone.users.mustGet(t.userID).ProjectIDs, project.ID) {
		return unauthorized()
	}
	t.projectID = project.ID
	return nil
}

func (c *Cloud) scopeToTrust(t *token, id string) error {
	trust := c.keystone.trusts.get(id)
	switch {
	case trust == nil:
		return unauthorized()
	case trust.TrusteeID != t.userID:
		return refuse(http.StatusForbidden, "User is not a trustee.")
	}
	t.trust, t.userID, t.projectID = trust, trust.TrustorID, trust.ProjectID
	return nil
}
