package config

import (
	"os/user"
	"path/filepath"
	"strings"
)

// expandHome replaces a leading ~ or ~NAME by that home folder, as the openstack client does. If there is none, the
// path stays as it is written, and the error about the missing file shows it so.
func (r *reader) expandHome(path string) string {
	afterTilde, hasTilde := strings.CutPrefix(path, "~")
	if !hasTilde {
		return path
	}
	name, rest, _ := strings.Cut(afterTilde, "/")
	home := r.homeFolder(name)
	if home == "" {
		return path
	}
	return filepath.Join(home, rest)
}

// homeFolder returns a user's home folder, or "". An empty name stands for the user of this process.
func (r *reader) homeFolder(name string) string {
	if home := r.getenv("HOME"); name == "" && home != "" {
		return home
	}

	var account *user.User
	var err error
	if name == "" {
		account, err = user.Current()
	} else {
		account, err = user.Lookup(name)
	}
	if err != nil {
		return ""
	}
	return account.HomeDir
}
