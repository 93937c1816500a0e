package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/config"
	"cleat/internal/openstack"
)

func (c *Cloud) checkProject(ctx context.Context, r *Result) {
	method := c.Config.Global.Method()
	// A program has logged in already, and so has checkUser with an application credential.
	if !c.inProgram && method != config.MethodApplicationCredential {
		c.Client, c.loginErr = openstack.Connect(ctx, c.Config, c.options)
	}

	err := c.loginErr
	failure, _ := errors.AsType[*openstack.Error](err)
	unauthorized := openstack.Is(err, openstack.Unauthorized)
	refused := unauthorized || openstack.Is(err, openstack.Denied)
	switch {
	case err == nil:
		login := c.Client.Login()
		r.Passf("project %s", Choice(login.ProjectID, login.ProjectName))
	case errors.As(err, new(*openstack.RegionError)) || errors.Is(err, openstack.ErrNoCatalog):
		r.Passf("the project is accepted") // checkRegion reports the error
	case errors.Is(err, openstack.ErrNoProject):
		f := c.explain(err)
		f.Choices = projectChoices(c.projects(ctx))
		r.Fail(f)
	case refused && method == config.MethodTrust:
		r.Fail(Finding{
			Problem: "the trust is deleted, has expired or is for another trustee" + quoteAnswer(failure),
			Setting: c.global("trust-id"),
			Fix:     "set [Global] trust-id to a trust for " + c.userName() + " (openstack trust list)",
		})
	case unauthorized && c.user != nil:
		projects := c.projects(ctx)
		f := c.explainRefusedProject(projects)
		f.Problem += quoteAnswer(failure)
		r.Fail(f)
	default:
		r.Fail(c.explain(err))
	}
}

// projects returns those in which the user has a role. It is nil, as opposed to empty, if they are not known.
func (c *Cloud) projects(ctx context.Context) []openstack.Project {
	if c.user == nil {
		return nil
	}
	all, _ := c.user.Projects(ctx) // they only add to a finding
	return all
}

func projectChoices(projects []openstack.Project) []string {
	var choices []string
	for _, p := range projects {
		if p.Enabled {
			choices = append(choices, Choice(p.ID, p.Name+", in domain "+p.DomainID))
		}
	}
	return choices
}

// explainRefusedProject compares the configured project with those of the user, whom Keystone has accepted.
func (c *Cloud) explainRefusedProject(projects []openstack.Project) Finding {
	global := c.Config.Global
	asked := cmp.Or(global.TenantID, global.TenantName)
	f := Finding{
		Problem: fmt.Sprintf("user %q is accepted, but has no role in a project %q", c.user.UserName, asked),
		Setting: c.global("tenant-id", "tenant-name"),
		Fix:     "name one of the user's projects, or ask the cloud's operator for the role member in this one",
		Choices: projectChoices(projects),
	}
	if global.TenantID == "" {
		f.Setting = c.global("tenant-name")
	}
	if projects != nil && len(projects) == 0 {
		f.Problem = fmt.Sprintf("user %q is accepted, but has no role in any project", c.user.UserName)
		f.Fix = "ask the cloud's operator for the role member in the project"
		return f
	}

	resembles := func(p openstack.Project) bool { return p.ID == asked || strings.EqualFold(p.Name, asked) }
	i := slices.IndexFunc(projects, resembles)
	if i < 0 {
		return f
	}

	switch meant := projects[i]; {
	case !meant.Enabled:
		f.Problem = fmt.Sprintf("project %q is disabled", meant.Name)
		f.Fix = "ask the cloud's operator to enable it"
	case global.TenantID == meant.ID:
		f.Problem = fmt.Sprintf("Keystone lists project %s for the user, but refuses it", asked)
		f.Fix = "ask the cloud's operator whether its domain is disabled"
	case global.TenantID != "":
		f.Problem = fmt.Sprintf("%q is the project's name, and not its ID", asked)
		f.Fix = "set [Global] tenant-id to " + meant.ID
	case asked == meant.ID:
		f.Problem = fmt.Sprintf("%q is the project's ID, and not its name", asked)
		f.Fix = "write it as [Global] tenant-id"
	case asked != meant.Name:
		f.Fix = fmt.Sprintf("set [Global] tenant-name to %q, in the domain with the ID %q", meant.Name, meant.DomainID)
	default:
		f.Setting = c.global("tenant-domain-id", "tenant-domain-name", "domain-id", "domain-name")
		f.Problem = fmt.Sprintf("project %q is not in the domain %q", asked, f.Setting.Value)
		f.Fix = fmt.Sprintf("set [Global] tenant-domain-id to %q, or tenant-id to %s", meant.DomainID, meant.ID)
	}
	return f
}
