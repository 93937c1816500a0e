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

// checkUser proves the secret apart from the project. Keystone counts only wrong secrets towards a lock-out, and
// no further login follows one.
func (c *Cloud) checkUser(ctx context.Context, r *Result) {
	g := c.Config.Global
	var err error
	switch {
	case c.inProgram: // the program has had the one attempt
		err = c.loginErr
	case g.Method() == config.MethodApplicationCredential:
		c.Client, c.loginErr = openstack.Connect(ctx, c.Config, c.options)
		err = c.loginErr
	default:
		c.user, err = c.probe.LogInUnscoped(ctx)
	}

	failure, isRequest := errors.AsType[*openstack.Error](err)
	switch {
	case openstack.Is(err, openstack.Unauthorized):
		r.Fail(c.explainRefusedSecret(failure))
	case isOutage(err):
		r.Fail(c.explain(err))
	case c.user != nil && g.Method() == config.MethodTrust:
		r.Passf("the password of user %q is accepted", c.user.UserName)
	case c.user != nil:
		r.Passf("the %s of user %q is accepted", g.Method(), c.user.UserName)
	case isRequest:
		r.Passf("not told apart from the project, since Keystone answers %d", failure.Status)
	default:
		r.Passf("the %s is accepted", g.Method())
	}
}

func (c *Cloud) explainRefusedSecret(failure *openstack.Error) Finding {
	method := c.Config.Global.Method()
	var f Finding
	switch method {
	case config.MethodApplicationCredential:
		f = c.explainRefusedApplicationCredential(failure)
	case config.MethodToken:
		f = Finding{
			Problem: "Keystone refuses the token, which has expired or is wrong",
			Setting: c.global("token"),
			Fix:     "replace [Global] token, best with an application credential, which does not expire within hours",
		}
	default:
		f = c.explainRefusedPassword(failure)
	}

	f.Problem += quoteAnswer(failure)
	if c.inProgram && method != config.MethodApplicationCredential {
		f.Fix += "; the project or trust may be the cause too, which cleat doctor tells apart"
	}
	// A warning about the secret's own line, such as of a # that starts a comment, is the likeliest cause.
	for _, warning := range c.exam.Warnings {
		if at, rest, ok := config.CutOrigin(warning); ok && at == f.Setting.Origin {
			f.Fix = "look first at how the value is written (" + rest.Error() + "); or else " + f.Fix
		}
	}
	return f
}

func (c *Cloud) explainRefusedPassword(failure *openstack.Error) Finding {
	f := Finding{Setting: c.global("trustee-password", "password")}
	said := strings.ToLower(failure.Message)
	if strings.Contains(said, "password is expired") {
		f.Problem = "the password has expired"
		f.Fix = "change it (openstack user password set) and write the new one here"
		return f
	}
	if strings.Contains(said, "account is locked") || strings.Contains(said, "account is disabled") {
		f.Problem = "the user's account is locked or disabled"
		f.Fix = "ask the cloud's operator to enable it"
		return f
	}

	f.Problem = "Keystone refuses the password of " + c.userName() +
		"; it answers alike for an unknown, locked or disabled user or domain"
	f.Fix = "correct [Global] password; if that is right, the user's name or domain"
	if s, nameKey := c.nameAsID(); s != nil {
		f.Fix = fmt.Sprintf("%s is %q, which does not look like an ID: if it is a name, write it as [Global] %s; or else %s",
			s.Name, s.Value, nameKey, f.Fix)
	}
	global := c.Config.Global
	if !norm.NFC.IsNormalString(c.userName() + global.Password.Reveal() + global.TrusteePassword.Reveal()) {
		f.Fix = "retype the user's name and password: a letter outside ASCII is saved apart from its accent; or else " + f.Fix
	}
	return f
}

// keystoneID is the form of the IDs that Keystone makes, also for users of a directory.
var keystoneID = regexp.MustCompile(`^(default|[[:xdigit:]-]{32,64})$`)

// nameAsID returns an ID of the user or their domain that seems to be a name, and the key that takes a name.
func (c *Cloud) nameAsID() (s *Setting, nameKey string) {
	for _, keys := range []struct{ id, name string }{
		{id: "user-id", name: "username"},
		{id: "domain-id", name: "domain-name"},
		{id: "user-domain-id", name: "user-domain-name"},
	} {
		if s := c.global(keys.id); s.Value != "" && !keystoneID.MatchString(s.Value) {
			return s, keys.name
		}
	}
	return nil, ""
}

// quoteAnswer gives the cloud's own words, to append to a problem.
func quoteAnswer(failure *openstack.Error) string {
	text := fmt.Sprintf(" (%d: %s", failure.Status, strings.TrimSuffix(failure.Message, "."))
	if failure.RequestID != "" {
		text += "; request " + failure.RequestID
	}
	return text + ")"
}

// userName describes the user who logs in, for a message.
func (c *Cloud) userName() string {
	g := c.Config.Global
	id := g.UserID
	if g.Method() == config.MethodTrust {
		id = cmp.Or(g.TrusteeID, id)
	}
	if id != "" {
		return "user " + id
	}
	domain := cmp.Or(g.UserDomainID, g.UserDomainName, g.DomainID, g.DomainName)
	return fmt.Sprintf("user %q in domain %q", g.Username, domain)
}

func (c *Cloud) explainRefusedApplicationCredential(failure *openstack.Error) Finding {
	const create = "create another (openstack application credential create) and write its ID and secret here"
	g, id := c.Config.Global, c.global("application-credential-id", "application-credential-name")
	switch {
	case g.OddCredentialID():
		id.Value = masked
		return Finding{
			Problem: "application-credential-id is not an ID, which has 32 hexadecimal digits",
			Setting: id,
			Fix:     "check that the ID and the secret are not swapped",
		}
	case failure.Status == http.StatusNotFound:
		return Finding{
			Problem: "the application credential does not exist: it was deleted, or its ID is wrong",
			Setting: id,
			Fix:     create,
		}
	case g.ApplicationCredentialID == "":
		return Finding{
			Problem: fmt.Sprintf("Keystone refuses the application credential %q of %s: "+
				"it is deleted or expired, or the secret is wrong", g.ApplicationCredentialName, c.userName()),
			Setting: id,
			Fix:     "correct its name, its user and [Global] application-credential-secret, or " + create,
		}
	}
	return Finding{
		Problem: "the application credential exists, but its secret is wrong or it has expired",
		Setting: c.global("application-credential-secret"),
		Fix:     "correct [Global] application-credential-secret, or " + create,
	}
}

// checkRoles only warns: a cloud may give its roles any name, and its policy cannot be read.
func (c *Cloud) checkRoles(_ context.Context, r *Result) {
	roles := slices.Sorted(slices.Values(c.Client.Login().Roles))
	r.Passf("%s", strings.Join(roles, ", "))

	mayWrite := func(role string) bool {
		return slices.Contains([]string{"member", "_member_", "manager", "admin"}, strings.ToLower(role))
	}
	if !slices.ContainsFunc(roles, mayWrite) {
		r.Warn(Finding{
			Problem: fmt.Sprintf("the credential has the roles %q but not member, "+
				"so it may be unable to create or change anything", roles),
			Fix: "ask the cloud's operator for the role member; an application credential must then be created again",
		})
	}
}

func (c *Cloud) checkExpiry(ctx context.Context, r *Result) {
	method := c.Config.Global.Method()
	if method == config.MethodTrust {
		r.Skip("Keystone does not show the end of a trust")
		return
	}

	end, err := c.Client.CredentialExpiry(ctx)
	switch {
	case timedOut(err):
		r.ReadFailed(err)
	case err != nil:
		r.Skip("Keystone does not show it: " + FromError(err).Problem)
	case end.IsZero():
		r.Passf("the %s does not expire", method)
	case time.Until(end) >= expiryNotice:
		r.Passf("the %s is valid until %s", method, date(end))
	default:
		r.Warn(Finding{
			Problem: fmt.Sprintf("the %s expires on %s", method, date(end)),
			Setting: c.global(secretKey(method)),
			Fix:     "replace it before then; a running cleat takes up the new one without a restart",
		})
	}
}

// secretKey names the key of [Global] that holds the secret of a login method.
func secretKey(method config.Method) string {
	switch method {
	case config.MethodPassword:
		return "password"
	case config.MethodToken:
		return "token"
	default:
		return "application-credential-secret"
	}
}
