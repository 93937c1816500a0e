package openstack

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"cleat/internal/config"
	"cleat/internal/fault"
)

// reloadPeriod is how often the files are compared by content; a mounted Secret changes by symlink.
const reloadPeriod = 5 * time.Second

// renewal asks the tokenRenewer to replace a session that has expired or was refused.
type renewal struct {
	stale *session
	done  chan error
}

// renewed returns a session newer than stale. Callers that bring the same one share a login.
func (c *Client) renewed(ctx context.Context, stale *session) (*session, error) {
	if s := c.current.Load(); s != stale {
		return s, nil
	}
	ask := renewal{stale: stale, done: make(chan error, 1)}
	select {
	case c.renewals <- ask:
	case <-c.stopped:
		return nil, errors.New("the cloud client is closed")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case err := <-ask.done:
		return c.current.Load(), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// tokenRenewer is the one goroutine that logs in after the start.
type tokenRenewer struct {
	*Client
	started *config.Config
	ticks   <-chan time.Time // when to look at the files

	inUse       attempts // logins with the credential in use
	replacement attempts // logins with candidate
	candidate   fingerprint
	reported    string   // the fault of the files that was last logged
	needRestart []string // the settings that were last logged as such
}

// attempts spaces out failed logins, so that a wrong password does not lock the account.
type attempts struct {
	err  error
	wait time.Duration
	next time.Time
}

func (a *attempts) due() bool { return !time.Now().Before(a.next) }

func (a *attempts) failed(err error) {
	least, most := 30*time.Second, 15*time.Minute
	if Is(err, Unavailable) || Is(err, Throttled) { // these do not count against the account
		least, most = time.Second, 20*time.Second
	}
	a.err, a.wait = err, min(max(2*a.wait, least), most)
	a.next = time.Now().Add(a.wait)
}

func (r *tokenRenewer) run(ctx context.Context) {
	defer close(r.stopped)
	reload := time.NewTicker(reloadPeriod)
	defer reload.Stop()
	r.ticks = reload.C
	for {
		s := r.current.Load()
		select {
		case <-ctx.Done():
			return
		case <-r.ticks:
			r.reload(ctx)
		case <-time.After(max(time.Until(s.renewAt), time.Until(r.inUse.next))):
			_ = r.renew(ctx, s) // logged there; the token in use still serves
		case ask := <-r.renewals:
			ask.done <- r.renew(ctx, ask.stale)
		}
	}
}

// renew replaces a stale session. Any step that reads the files may already do that, with a changed credential.
func (r *tokenRenewer) renew(ctx context.Context, stale *session) error {
	if r.current.Load() == stale && r.inUse.due() {
		r.reload(ctx) // the old credential may be revoked, and its replacement on disk already
	}
	if r.current.Load() != stale {
		return nil
	}
	if !r.inUse.due() {
		return r.inUse.err
	}
	next, err := r.loginAgain(ctx, stale)
	if Is(err, Unauthorized) && !Is(r.inUse.err, Unauthorized) {
		// A new password may have reached the file before Keystone. Now is when it starts to work.
		r.replacement.next = time.Time{}
		r.reload(ctx)
	}
	if r.current.Load() != stale {
		return nil
	}
	if err != nil {
		r.inUse.failed(err)
		if ctx.Err() == nil {
			r.metrics.credentialValid.Set(0)
			r.log.Error("Could not renew the cloud token", "err", err, "retryIn", r.inUse.wait)
		}
		return err
	}
	r.inUse = attempts{}
	r.use(next)
	return nil
}

// loginAgain goes on watching the files meanwhile, so that a silent Keystone cannot hold up its own replacement.
func (r *tokenRenewer) loginAgain(ctx context.Context, stale *session) (next *session, err error) {
	loginCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		next, err = r.loginToSameProject(loginCtx, stale.credential)
	}()
	for {
		select {
		case <-done:
			return next, err
		case <-r.ticks:
			r.reload(ctx)
			if r.current.Load() != stale {
				cancel()
			}
		}
	}
}

// loginToSameProject refuses a token for another project, where every server of the cluster would seem deleted.
func (r *tokenRenewer) loginToSameProject(ctx context.Context, cred *credential) (*session, error) {
	next, err := r.login(ctx, cred)
	if err != nil {
		return nil, err
	}
	if old := r.current.Load(); next.ProjectID != old.ProjectID {
		return nil, fault.Errorf("the credential is for project %q (%s), but this process manages %q (%s)",
			next.ProjectName, next.ProjectID, old.ProjectName, old.ProjectID).WithFix("use a credential of that project")
	}
	return next, nil
}

// reload looks at the files, and logs each new reason to refuse them once.
func (r *tokenRenewer) reload(ctx context.Context) {
	if r.options.Reload == nil {
		return
	}
	err := r.adoptFiles(ctx)
	if err == nil {
		r.reported = ""
		r.metrics.reloadOK.Set(1)
		return
	}

	r.metrics.reloadOK.Set(0)
	// A refusal that differs from the last one only in its request ID is no news.
	reason := err.Error()
	if failure, ok := errors.AsType[*Error](err); ok {
		reason = strings.ReplaceAll(reason, failure.RequestID, "")
	}
	if reason != r.reported && ctx.Err() == nil {
		r.reported = reason
		r.log.Error("Refused the changed cloud configuration; the previous credential stays in use", "err", err)
	}
}

// adoptFiles switches to the credential on disk, if that has changed and works.
func (r *tokenRenewer) adoptFiles(ctx context.Context) error {
	settings, err := r.options.Reload()
	if err != nil {
		return err
	}
	r.reportRestart(settings)
	global := settings.Global
	global.Region = r.started.Global.Region // Nodes and load balancers belong to the region of the start
	files, err := readPEMFiles(global)
	if err != nil {
		return err
	}
	found := files.fingerprint(global)
	if found == r.current.Load().fingerprint {
		return nil
	}
	if found != r.candidate {
		r.candidate, r.replacement, r.reported = found, attempts{}, ""
	}
	if !r.replacement.due() {
		return r.replacement.err
	}
	next, err := r.verifyReplacement(ctx, global, files)
	if err != nil {
		r.replacement.failed(err)
		return err
	}
	r.inUse, r.replacement = attempts{}, attempts{}
	r.use(next)
	r.metrics.rotations.Inc()
	r.log.Info("Switched to the changed cloud credential", "user", next.UserName, "project", next.ProjectName)
	return nil
}

func (r *tokenRenewer) reportRestart(settings *config.Config) {
	changed := slices.DeleteFunc(config.Changed(r.started, settings), func(name string) bool {
		return strings.HasPrefix(name, "[Global") && !strings.HasSuffix(name, "] region")
	})
	r.metrics.restartNeeded.Set(float64(len(changed)))
	if len(changed) > 0 && !slices.Equal(changed, r.needRestart) {
		r.log.Warn("Changed settings take effect only after a restart", "settings", strings.Join(changed, ", "))
	}
	r.needRestart = changed
}
