package cli

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"cleat/internal/cluster/spec"
	"cleat/internal/cluster/state"
)

// sealingOptions reads from the environment how states are sealed.
func (t *target) sealingOptions() (options state.Options, err error) {
	options.Passphrase = os.Getenv(state.PassphraseVariable)
	options.WorkFactor = t.overrides.workFactor
	options.Warn = func(err error) { t.notef("warning: %v", err) }
	if root, err := os.UserConfigDir(); err == nil {
		options.Notes = filepath.Join(root, "cleat", "sealed")
	}

	if value := os.Getenv(state.RequireSealedVariable); value != "" {
		options.RequireSealed, err = strconv.ParseBool(value)
		if err != nil {
			return options, usagef("%s is %q", state.RequireSealedVariable, value).withFix("use true or false")
		}
	}
	return options, nil
}

// warnOrSeal says what a plain state exposes, and seals it for a command with --yes. Saving a spec seals it too.
func (t *target) warnOrSeal(ctx context.Context, c *state.Cluster) error {
	if t.deletes {
		return nil
	}
	t.warnIfUnsealed(c)
	if !t.isSet("yes") {
		return nil
	}
	return c.Seal(ctx)
}

// warnIfUnsealed warns of a state that is not sealed, if a passphrase is set or others can reach the store.
func (t *target) warnIfUnsealed(c *state.Cluster) {
	switch {
	case c.Sealed():
	case t.store.HasPassphrase():
		t.notef("The state of %s is not sealed yet; "+
			"update --yes, rolling-update --yes, edit and replace seal it as it is.\n"+
			"If it was sealed before, someone has replaced it. It gives the servers:\n  %s",
			c.Name, strings.Join(trustedInputs(c.Spec), "\n  "))
	case t.store.Shared():
		t.notef("warning: the state of %s is not sealed, "+
			"so every member and credential of the project can read and change it: set %s and run\n  %s --yes",
			c.Name, state.PassphraseVariable, t.commandFor("update", c.Name))
	}
}

// trustedInputs lists the fields by which a forged spec would take a cluster over, without their secrets.
func trustedInputs(c *spec.Cluster) (lines []string) {
	if c == nil {
		return []string{"nothing, since its spec is not valid"}
	}
	add := func(field string, values ...string) {
		if value := strings.Join(values, ", "); value != "" {
			lines = append(lines, fmt.Sprintf("%s: %.300q", field, value))
		}
	}

	add("cleatImage", c.CleatImage)
	for _, group := range c.Groups {
		add("image of group "+group.Name, group.Image)
	}

	add("api.access", c.API.Access...)
	if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(c.SSH.PublicKey)); err == nil {
		add("ssh.publicKey", ssh.FingerprintSHA256(key))
	}

	boot := c.Bootstrap
	add("bootstrap.imageRegistry", boot.ImageRegistry)
	add("bootstrap.packageRepository", hostOf(boot.PackageRepository))
	add("bootstrap.proxy", hostOf(boot.Proxy))
	if boot.PackageKey != "" {
		add("bootstrap.packageKey", "set")
	}
	if boot.ExtraCA != "" {
		add("bootstrap.extraCA", "set")
	}

	for _, file := range boot.Files {
		add("bootstrap.files", file.Path)
	}
	return lines
}

func hostOf(address string) string {
	parsed, err := url.Parse(strings.ReplaceAll(address, "{minor}", "MINOR"))
	if err != nil {
		return "not a URL"
	}
	return parsed.Host
}
