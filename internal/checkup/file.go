package checkup

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"cleat/internal/fault"
	"cleat/internal/openstack"
)

func (c *Cloud) fileChecks() []Check {
	return []Check{
		{ID: IDSyntax, Run: c.checkSyntax},
		{ID: "file.settings", Needs: []string{IDSyntax}, Run: c.checkSettings},
		{ID: idCredential, Needs: []string{IDSyntax}, Run: c.checkCredential},
	}
}

func (c *Cloud) checkSyntax(_ context.Context, r *Result) {
	r.Passf("read %s", cmp.Or(strings.Join(c.Config.Files, ", "), "the environment"))
	for _, err := range c.exam.Syntax {
		r.Fail(FromErrorOr(err, "give --cloud-config the path of a readable cloud.conf, clouds.yaml or openrc file"))
	}
}

func (c *Cloud) checkSettings(_ context.Context, r *Result) {
	r.Passf("every key is known, and has a valid value")
	addAll(r, Failed, c.exam.Values)
	addAll(r, Warning, c.exam.Warnings)
}

func (c *Cloud) checkCredential(_ context.Context, r *Result) {
	r.Passf("complete, for a login by %s", c.Config.Global.Method())
	addAll(r, Failed, c.exam.Credential)
}

func addAll(r *Result, severity Status, faults []error) {
	for _, err := range faults {
		r.Add(severity, FromError(err))
	}
}

func (c *Cloud) checkPermissions(_ context.Context, r *Result) {
	r.Passf("no secret is open to other users")
	for _, path := range c.Config.SecretFiles() {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() || info.Mode().Perm()&0o066 == 0 || mountedInPod(path) {
			continue
		}
		r.Warn(Finding{
			Problem: fmt.Sprintf("%s holds a secret, and its mode %04o opens it to other users", path, info.Mode().Perm()),
			Fix:     "run: chmod 600 " + shellWord(path),
		})
	}
}

// mountedInPod recognises a Secret's volume. Its files are readable by all, but only within the pod.
func mountedInPod(path string) bool {
	target, err := os.Readlink(path)
	return err == nil && strings.HasPrefix(filepath.Clean(target), "..data/")
}

var plainPath = regexp.MustCompile(`^[\w./-]+$`)

// shellWord quotes a path so that a shell passes it on as one operand.
func shellWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainPath.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

func (c *Cloud) checkCertificates(_ context.Context, r *Result) {
	var err error
	c.probe, err = openstack.NewProbe(c.Config, c.options)
	if err != nil {
		for _, failure := range fault.Split(err) {
			r.Fail(c.explain(failure))
		}
		return
	}

	global := c.Config.Global
	if global.CAFile == "" && global.CAFileContents == "" {
		r.Passf("the system's CAs are trusted")
		return
	}
	r.Passf("the CAs in %s are trusted", cmp.Or(global.CAFile, "cafilecontents"))
}
