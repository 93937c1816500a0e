package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"cleat/internal/openstack"
)

func (c *Cloud) fileChecks() []Check {
	return []Check{
		{ID: IDSyntax, Run: func(_ context.Context, r *Result) {
			r.Passf("read %s", cmp.Or(strings.Join(c.Config.Files, ", "), "the environment"))
			for _, err := range c.exam.Syntax {
				f := FromError(err)
				if f.Fix == lastResort {
					f.Fix = "give --cloud-config the path of a readable cloud.conf, clouds.yaml or openrc file"
				}
				r.Fail(f)
			}
		}},
		{ID: "file.settings", Needs: []string{IDSyntax}, Run: func(_ context.Context, r *Result) {
			r.Passf("every key is known, and has a valid value")
			addAll(r, Failed, c.exam.Values)
			addAll(r, Warning, c.exam.Warnings)
		}},
		{ID: idCredential, Needs: []string{IDSyntax}, Run: func(_ context.Context, r *Result) {
			r.Passf("complete, for a login by %s", c.Config.Global.Method())
			addAll(r, Failed, c.exam.Credential)
		}},
	}
}

func addAll(r *Result, weight Status, faults []error) {
	for _, err := range faults {
		r.Add(weight, FromError(err))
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
	if c.probe, err = openstack.NewProbe(c.Config, c.options); err != nil {
		faults := []error{err}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			faults = joined.Unwrap()
		}
		for _, err := range faults {
			f := c.explain(err)
			if errors.As(err, new(*fs.PathError)) {
				f.Fix = "give the path of a readable file; a pod has it only if it is mounted there, and a relative path starts at the working directory"
			}
			r.Fail(f)
		}
		return
	}
	g := c.Config.Global
	r.Passf("the system's CAs are trusted")
	if g.CAFile != "" || g.CAFileContents != "" {
		r.Passf("the CAs in %s are trusted", cmp.Or(g.CAFile, "cafilecontents"))
	}
}
