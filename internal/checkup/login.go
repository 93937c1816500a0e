package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/unicode/norm"

	"cleat/internal/config"
	"cleat/internal/openstack"
)

func refused(err error) bool { return openstack.Is(err, openstack.Unauthorized) }

// checkUser proves the secret apart from the project. Keystone counts only wrong secrets towards a lock-out, and
// no further login follows one.
func (c *Cloud) checkUser(ctx context.Context, r *Result) {
	g := c.Config.Global
	var err error
	switch {
	case c.started: // the program has had the one attempt
		err = c.loginErr
	case g.Method() == config.MethodApplicationCredential:
		c.Client, c.loginErr = openstack.Connect(ctx, c.Config, c.options)
		err = c.loginErr
	default:
		c.user, err = c.probe.LogInUnscoped(ctx)
	}
	failure, isRequest := errors.AsType[*openstack.Error](err)
	switch {
	case refused(err):
		r.Fail(c.refusedSecret(failure))
	case isRequest && (failure.Kind == openstack.Unavailable || failure.Kind == openstack.Throttled):
		r.Fail(c.explain(err))
	case c.user != nil:
		r.Passf("the %s of user %q is accepted", strings.ReplaceAll(string(g.Method()), "trust", "password"), c.user.UserName)
	case isRequest:
		r.Passf("not told apart from the project, since Keystone answers %d", failure.Status)
	default:
		r.Passf("the %s is accepted", g.Method())
	}
}

func (c *Cloud) refusedSecret(failure *openstack.Error) Finding {
	g, said := c.Config.Global, strings.ToLower(failure.Message)
	f := Finding{Setting: c.global("trustee-password", "password")}
	switch {
	case g.Method() == config.MethodApplicationCredential:
		f = c.refusedApplicationCredential(failure)
	case g.Method() == config.MethodToken:
		f = Finding{
			Problem: "Keystone refuses the token, which has expired or is wrong", Setting: c.global("token"),
			Fix: "replace [Global] token, best with an application credential, which does not expire within hours",
		}
	case strings.Contains(said, "password is expired"):
		f.Problem, f.Fix = "the password has expired", "change it (openstack user password set) and write the new one here"
	case strings.Contains(said, "account is locked") || strings.Contains(said, "account is disabled"):
		f.Problem, f.Fix = "the user's account is locked or disabled", "ask the cloud's operator to enable it"
	default:
		f.Problem = "Keystone refuses the password of " + c.userName() + "; it answers alike for an unknown, locked or disabled user or domain"
		f.Fix = "correct [Global] password; if that is right, the user's name or domain"
		if s, nameKey := c.nameAsID(); s != nil {
			f.Fix = fmt.Sprintf("%s is %q, which does not look like an ID: if it is a name, write it as [Global] %s; or else %s", s.Name, s.Value, nameKey, f.Fix)
		}
		if !norm.NFC.IsNormalString(c.userName() + g.Password.Reveal() + g.TrusteePassword.Reveal()) {
			f.Fix = "retype the user's name and password: a letter outside ASCII is saved apart from its accent; or else " + f.Fix
		}
	}
	if c.started && g.Method() != config.MethodApplicationCredential {
		f.Fix += "; the project or trust may be the cause too, which cleat doctor tells apart"
	}
	f.Problem += answered(failure)
	for _, warning := range c.exam.Warnings {
		if at, rest, ok := config.CutOrigin(warning); ok && at == f.Setting.Origin {
			f.Fix = "look first at how the value is written (" + rest.Error() + "); or else " + f.Fix
		}
	}
	return f
}

// keystoneID is the form of the IDs that Keystone makes, also for users of a directory.
var keystoneID = regexp.MustCompile(`^(default|[[:xdigit:]-]{32,64})$`)

// nameAsID returns an ID of the user or their domain that seems to be a name, and the key that takes a name.
func (c *Cloud) nameAsID() (s *Setting, nameKey string) {
	for _, keys := range [][2]string{{"user-id", "username"}, {"domain-id", "domain-name"}, {"user-domain-id", "user-domain-name"}} {
		if s := c.global(keys[0]); s.Value != "" && !keystoneID.MatchString(s.Value) {
			return s, keys[1]
		}
	}
	return nil, ""
}

// answered keeps the cloud's own words.
func answered(failure *openstack.Error) string {
	text := fmt.Sprintf(" (%d: %s", failure.Status, strings.TrimSuffix(failure.Message, "."))
	if failure.RequestID != "" {
		text += "; request " + failure.RequestID
	}
	return text + ")"
}

func (c *Cloud) userName() string {
	g := c.Config.Global
	id := g.UserID
	if g.Method() == config.MethodTrust {
		id = cmp.Or(g.TrusteeID, id)
	}
	if id != "" {
		return "user " + id
	}
	return fmt.Sprintf("user %q in domain %q", g.Username, cmp.Or(g.UserDomainID, g.UserDomainName, g.DomainID, g.DomainName))
}

func (c *Cloud) refusedApplicationCredential(failure *openstack.Error) Finding {
	const create = "create another (openstack application credential create) and write its ID and secret here"
	g, id := c.Config.Global, c.global("application-credential-id", "application-credential-name")
	switch {
	case g.OddCredentialID():
		id.Value = masked
		return Finding{
			Problem: "application-credential-id is not an ID, which has 32 hexadecimal digits", Setting: id,
			Fix: "check that the ID and the secret are not swapped",
		}
	case failure.Status == http.StatusNotFound:
		return Finding{Problem: "the application credential does not exist: it was deleted, or its ID is wrong", Setting: id, Fix: create}
	case g.ApplicationCredentialID == "":
		return Finding{
			Problem: fmt.Sprintf("Keystone refuses the application credential %q of %s: it is deleted or expired, or the secret is wrong", g.ApplicationCredentialName, c.userName()),
			Setting: id, Fix: "correct its name, its user and [Global] application-credential-secret, or " + create,
		}
	}
	return Finding{
		Problem: "the application credential exists, but its secret is wrong or it has expired", Setting: c.global("application-credential-secret"),
		Fix: "correct [Global] application-credential-secret, or " + create,
	}
}

func (c *Cloud) checkProject(ctx context.Context, r *Result) {
	g := c.Config.Global
	if !c.started && g.Method() != config.MethodApplicationCredential {
		c.Client, c.loginErr = openstack.Connect(ctx, c.Config, c.options)
	}
	failure, _ := errors.AsType[*openstack.Error](c.loginErr)
	switch err := c.loginErr; {
	case err == nil:
		login := c.Client.Login()
		r.Passf("project %s", Choice(login.ProjectID, login.ProjectName))
	case isRegionError(err) || errors.Is(err, openstack.ErrNoCatalog):
		r.Passf("the project is accepted")
	case errors.Is(err, openstack.ErrNoProject):
		f := c.explain(err)
		f.Choices, _ = c.projects(ctx)
		r.Fail(f)
	case g.Method() == config.MethodTrust && (refused(err) || openstack.Is(err, openstack.Denied)):
		r.Fail(Finding{
			Problem: "the trust is deleted, has expired or is for another trustee" + answered(failure), Setting: c.global("trust-id"),
			Fix: "set [Global] trust-id to a trust for " + c.userName() + " (openstack trust list)",
		})
	case refused(err) && c.user != nil:
		f := c.refusedProject(ctx)
		f.Problem += answered(failure)
		r.Fail(f)
	default:
		r.Fail(c.explain(err))
	}
}

// projects gives the user's enabled projects as choices, and all of them. Both are nil if they are not known.
func (c *Cloud) projects(ctx context.Context) (choices []string, all []openstack.Project) {
	if c.user == nil {
		return nil, nil
	}
	all, _ = c.user.Projects(ctx) // they only add to a finding
	for _, p := range all {
		if p.Enabled {
			choices = append(choices, Choice(p.ID, p.Name+", in domain "+p.DomainID))
		}
	}
	return choices, all
}

func (c *Cloud) refusedProject(ctx context.Context) Finding {
	g := c.Config.Global
	asked := cmp.Or(g.TenantID, g.TenantName)
	choices, all := c.projects(ctx)
	f := Finding{
		Problem: fmt.Sprintf("user %q is accepted, but has no role in a project %q", c.user.UserName, asked), Setting: c.global("tenant-id", "tenant-name"),
		Fix: "name one of the user's projects, or ask the cloud's operator for the role member in this one", Choices: choices,
	}
	if g.TenantID == "" {
		f.Setting = c.global("tenant-name")
	}
	i := slices.IndexFunc(all, func(p openstack.Project) bool { return p.ID == asked || strings.EqualFold(p.Name, asked) })
	switch {
	case all != nil && len(all) == 0:
		f.Problem = fmt.Sprintf("user %q is accepted, but has no role in any project", c.user.UserName)
		f.Fix = "ask the cloud's operator for the role member in the project"
	case i < 0:
	case !all[i].Enabled:
		f.Problem, f.Fix = fmt.Sprintf("project %q is disabled", all[i].Name), "ask the cloud's operator to enable it"
	case g.TenantID == all[i].ID:
		f.Problem, f.Fix = fmt.Sprintf("Keystone lists project %s for the user, but refuses it", asked), "ask the cloud's operator whether its domain is disabled"
	case g.TenantID != "":
		f.Problem, f.Fix = fmt.Sprintf("%q is the project's name, and not its ID", asked), "set [Global] tenant-id to "+all[i].ID
	case asked == all[i].ID:
		f.Problem, f.Fix = fmt.Sprintf("%q is the project's ID, and not its name", asked), "write it as [Global] tenant-id"
	case asked != all[i].Name:
		f.Fix = fmt.Sprintf("set [Global] tenant-name to %q, in the domain with the ID %q", all[i].Name, all[i].DomainID)
	default:
		f.Setting = c.global("tenant-domain-id", "tenant-domain-name", "domain-id", "domain-name")
		f.Problem = fmt.Sprintf("project %q is not in the domain %q", asked, f.Setting.Value)
		f.Fix = fmt.Sprintf("set [Global] tenant-domain-id to %q, or tenant-id to %s", all[i].DomainID, all[i].ID)
	}
	return f
}

// checkRoles only warns: a cloud may give its roles any name, and its policy cannot be read.
func (c *Cloud) checkRoles(_ context.Context, r *Result) {
	roles := slices.Sorted(slices.Values(c.Client.Login().Roles))
	r.Passf("%s", strings.Join(roles, ", "))
	writes := func(role string) bool {
		return slices.Contains([]string{"member", "_member_", "manager", "admin"}, strings.ToLower(role))
	}
	if !slices.ContainsFunc(roles, writes) {
		r.Warn(Finding{
			Problem: fmt.Sprintf("the credential has the roles %q but not member, so it may be unable to create or change anything", roles),
			Fix:     "ask the cloud's operator for the role member; an application credential must then be created again",
		})
	}
}

func (c *Cloud) checkExpiry(ctx context.Context, r *Result) {
	method := c.Config.Global.Method()
	if method == config.MethodTrust {
		r.Skip("Keystone does not show the end of a trust")
		return
	}
	switch end, err := c.Client.CredentialExpiry(ctx); {
	case err != nil && !timedOut(err):
		r.Skip("Keystone does not show it: " + FromError(err).Problem)
	case r.Unread(err):
	case end.IsZero():
		r.Passf("the %s does not expire", method)
	case time.Until(end) >= notice:
		r.Passf("the %s is valid until %s", method, date(end))
	default:
		key := map[config.Method]string{config.MethodPassword: "password", config.MethodToken: "token"}[method]
		r.Warn(Finding{
			Problem: fmt.Sprintf("the %s expires on %s", method, date(end)), Setting: c.global(cmp.Or(key, "application-credential-secret")),
			Fix: "replace it before then; a running cleat takes up the new one without a restart",
		})
	}
}
