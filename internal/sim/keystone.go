package sim

import (
	"cmp"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Project is a Keystone project. All projects and users are in the domain Default.
type Project struct{ ID, Name string }

// User is a Keystone user.
type User struct {
	ID, Name, Password string
	// ProjectIDs are the projects that the user is a member of.
	ProjectIDs []string
	// Admin lets the user see and change the resources of every project.
	Admin bool
	// Roles are those that the user has beside admin. nil means member, reader, load-balancer_member and creator.
	Roles []string
}

// Trust lets the trustee act in a project in the trustor's name.
type Trust struct{ ID, TrustorID, TrusteeID, ProjectID string }

type keystoneState struct {
	projects    table[Project]
	users       table[User]
	trusts      table[Trust]
	credentials table[ApplicationCredential]
	tokens      table[token]
}

type token struct {
	id, userID, projectID string
	method                string
	admin                 bool
	roles                 []string
	credential            *ApplicationCredential
	trust                 *Trust
	issued, expires       time.Time
}

const keystoneTime = "2006-01-02T15:04:05.000000Z"

func (c *Cloud) keystoneService() *service {
	s := &service{name: Keystone, project: "keystone", endpoint: "/v3", errorBody: keystoneError}
	s.open("GET /{$}", func(r *call) (reply, error) {
		return reply{
			status: http.StatusMultipleChoices,
			body:   object{"versions": object{"values": []object{keystoneVersion(r)}}},
		}, nil
	})

	s.open("GET /v3", func(r *call) (reply, error) { return okay(object{"version": keystoneVersion(r)}) })
	s.open("POST /v3/auth/tokens", c.login)
	s.handle("GET /v3/auth/tokens", c.showToken)
	s.handle("DELETE /v3/auth/tokens", c.revokeToken)
	s.handle("GET /v3/auth/projects", c.listOwnProjects)
	s.handle("GET /v3/auth/catalog", c.showCatalog)
	s.handle("POST /v3/users/{user}/application_credentials", c.createCredential)
	s.handle("GET /v3/users/{user}/application_credentials", c.listCredentials)
	s.handle("GET /v3/users/{user}/application_credentials/{id}", c.showCredential)
	s.handle("DELETE /v3/users/{user}/application_credentials/{id}", c.deleteCredential)
	return s
}

func keystoneError(r *refusal) any {
	return object{"error": object{"code": r.status, "title": http.StatusText(r.status), "message": r.message}}
}

func unauthorized() error {
	return refuse(http.StatusUnauthorized, "The request you have made requires authentication.")
}

func keystoneVersion(r *call) object {
	return object{
		"id": "v3.14", "status": "stable", "updated": "2020-04-07T00:00:00Z",
		"links":       selfLink(r.self + "/v3/"),
		"media-types": []object{{"base": "application/json", "type": "application/vnd.openstack.identity-v3+json"}},
	}
}

// validToken returns nil for a token that is unknown or has expired.
func (c *Cloud) validToken(id string) *token {
	if t := c.keystone.tokens.get(id); t != nil && c.now.Before(t.expires) {
		return t
	}
	return nil
}

// issue completes a token and stores it.
func (c *Cloud) issue(t *token) *token {
	t.id, t.issued = "gAAAAA"+rand.Text(), c.timestamp()
	end := c.now.Add(c.opts.TokenLife).UTC()
	if t.expires.IsZero() || end.Before(t.expires) {
		t.expires = end
	}
	t.roles = c.keystone.users.mustGet(t.userID).roles()
	if t.credential != nil && len(t.credential.Roles) > 0 {
		t.roles = each(t.credential.Roles, func(role Role) string { return role.Name })
	}
	t.admin = slices.Contains(t.roles, "admin")
	return c.keystone.tokens.add(t.id, t)
}

// memberToken makes up the token of a member of a project, by default the seeded one.
func (c *Cloud) memberToken(projectID string) *token {
	project := c.keystone.projects.mustGet(cmp.Or(projectID, c.seed.ProjectID))
	return &token{userID: c.seed.UserID, projectID: project.ID, roles: memberRoles()}
}

// callerIn makes up a request by a member of a project, by default the seeded one. The set-up methods act with it.
func (c *Cloud) callerIn(projectID string) *call {
	return &call{token: c.memberToken(projectID), arrival: c.writes}
}

func (c *Cloud) subjectToken(r *call) (*token, error) {
	if t := c.validToken(r.Header.Get("X-Subject-Token")); t != nil {
		return t, nil
	}
	return nil, refuse(http.StatusNotFound, "Failed to validate token")
}

func (c *Cloud) showToken(r *call) (reply, error) {
	t, err := c.subjectToken(r)
	if err != nil {
		return reply{}, err
	}
	return okay(c.tokenBody(r, t))
}

func (c *Cloud) revokeToken(r *call) (reply, error) {
	t, err := c.subjectToken(r)
	if err != nil {
		return reply{}, err
	}
	c.keystone.tokens.remove(t.id)
	return noContent()
}

func (c *Cloud) tokenBody(r *call, t *token) object {
	r.header.Set("X-Subject-Token", t.id)
	domain := object{"id": "default", "name": "Default"}
	body := object{
		"methods":    []string{t.method},
		"issued_at":  t.issued.Format(keystoneTime),
		"expires_at": t.expires.Format(keystoneTime),
		"user": object{
			"id":                  t.userID,
			"name":                c.keystone.users.mustGet(t.userID).Name,
			"domain":              domain,
			"password_expires_at": nil,
		},
	}
	if t.projectID == "" {
		return object{"token": body}
	}

	body["project"] = object{"id": t.projectID, "name": c.keystone.projects.mustGet(t.projectID).Name, "domain": domain}
	body["is_domain"], body["roles"] = false, each(t.roles, showRole)
	if !r.URL.Query().Has("nocatalog") {
		body["catalog"] = c.catalog(r.base, t.projectID)
	}
	if cred := t.credential; cred != nil {
		body["application_credential"] = object{"id": cred.ID, "name": cred.Name, "restricted": !cred.Unrestricted}
	}

	if trust := t.trust; trust != nil {
		body["OS-TRUST:trust"] = object{
			"id": trust.ID, "impersonation": true,
			"trustor_user": object{"id": trust.TrustorID}, "trustee_user": object{"id": trust.TrusteeID},
		}
	}
	return object{"token": body}
}

func memberRoles() []string { return []string{"member", "reader", roleLoadBalancerMember, "creator"} }

func (u *User) roles() []string {
	names := slices.Clone(u.Roles)
	if names == nil {
		names = memberRoles()
	}
	if u.Admin {
		names = append(names, "admin")
	}
	return names
}

// roleIDPrefix and a role's name make up its ID.
const roleIDPrefix = "role-"

func showRole(name string) object { return object{"id": roleIDPrefix + name, "name": name} }

const roleLoadBalancerMember = "load-balancer_member"

// checkOctaviaRole is Octavia's default policy up to 2024.2, under which the role member is not enough.
func checkOctaviaRole(r *call) error {
	guarded := r.token != nil && strings.HasPrefix(r.URL.Path, "/v2/lbaas/")
	if guarded && !r.token.admin && !slices.Contains(r.token.roles, roleLoadBalancerMember) {
		return forbidden()
	}
	return nil
}

func (c *Cloud) listOwnProjects(r *call) (reply, error) {
	projects := []object{}
	for _, id := range c.keystone.users.mustGet(r.token.userID).ProjectIDs {
		projects = append(projects, object{
			"id": id, "name": c.keystone.projects.mustGet(id).Name, "domain_id": "default", "parent_id": "default",
			"description": "", "enabled": true, "is_domain": false,
		})
	}
	return okay(object{"projects": projects, "links": keystoneListLinks(r)})
}

// keystoneListLinks are the links of a list, which in Keystone has only one page.
func keystoneListLinks(r *call) object {
	return object{"self": r.self + r.URL.Path, "previous": nil, "next": nil}
}

// AddProject adds a project, which has its default security group and nothing else.
func (c *Cloud) AddProject(name string) Project {
	defer c.lock()()
	project := Project{ID: c.newHexID(), Name: name}
	c.keystone.projects.add(project.ID, &project)
	c.addDefaultGroup(project.ID)
	return project
}

// AddUser adds a user and returns it with its ID.
func (c *Cloud) AddUser(user User) User {
	defer c.lock()()
	user.ID = c.newHexID()
	user.ProjectIDs = slices.Clone(user.ProjectIDs)
	c.keystone.users.add(user.ID, &user)
	return clone(user)
}

// SetRoles changes the roles that a user's later tokens have beside admin.
func (c *Cloud) SetRoles(userID string, roles ...string) {
	defer c.lock()()
	c.keystone.users.mustGet(userID).Roles = slices.Clone(roles)
}

// SetPassword changes a user's password, which also revokes the user's tokens.
func (c *Cloud) SetPassword(userID, password string) {
	defer c.lock()()
	c.keystone.users.mustGet(userID).Password = password
	c.revoke(func(t *token) bool { return t.userID == userID })
}

// AddTrust lets a user act as the seeded user in the seeded project.
func (c *Cloud) AddTrust(trusteeID string) Trust {
	defer c.lock()()
	trust := Trust{
		ID:        c.newHexID(),
		TrustorID: c.seed.UserID,
		TrusteeID: c.keystone.users.mustGet(trusteeID).ID,
		ProjectID: c.seed.ProjectID,
	}
	return *c.keystone.trusts.add(trust.ID, &trust)
}

// Token issues a token to the seeded user, scoped to the seeded project.
func (c *Cloud) Token() string {
	defer c.lock()()
	return c.issue(&token{userID: c.seed.UserID, projectID: c.seed.ProjectID, method: "password"}).id
}

// ExpireTokens ends every token now, earlier than its holder was told.
func (c *Cloud) ExpireTokens() {
	defer c.lock()()
	c.keystone.tokens = table[token]{}
}

// revoke ends tokens once the services' caches have forgotten them.
func (c *Cloud) revoke(match func(*token) bool) {
	for _, t := range c.keystone.tokens.where(match) {
		c.after(c.opts.TokenCache, func() { c.keystone.tokens.remove(t.id) })
	}
}
