package cli

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"cleat/internal/cluster/state"
	"cleat/internal/config"
	"cleat/internal/fault"
	"cleat/internal/openstack"
)

// loginNote says where the credentials were that created a cluster. It is a stored format, and holds no secret.
// It is kept on this machine, since a store in Swift cannot be read without it.
type loginNote struct {
	Version     int    `json:"version"`
	Store       string `json:"store"`
	CloudConfig string `json:"cloudConfig,omitempty"`
	OSCloud     string `json:"osCloud,omitempty"`
}

const loginNoteVersion = 1

func loginFolder(store *state.Store) (string, error) {
	root, err := os.UserConfigDir()
	sum := sha256.Sum256([]byte(store.String()))
	return filepath.Join(root, "cleat", "logins", hex.EncodeToString(sum[:8])), err
}

// rememberLogin notes where a cluster's credentials are, so that later commands need no --cloud-config.
func rememberLogin(store *state.Store, name string, source config.Source) (err error) {
	fromEnvironment := source.Path == "" && source.Cloud == ""
	if fromEnvironment || isPipe(source.Path) {
		forgetLogin(store, name) // neither can be read again
		return nil
	}

	note := loginNote{Version: loginNoteVersion, Store: store.String(), OSCloud: source.Cloud}
	if source.Path != "" {
		note.CloudConfig, err = filepath.Abs(source.Path)
		if err != nil {
			return err
		}
	}

	folder, err := loginFolder(store)
	if err == nil {
		err = os.MkdirAll(folder, 0o700)
	}
	if err != nil {
		return err
	}
	text, _ := json.Marshal(note) // plain data
	return renameio.WriteFile(filepath.Join(folder, name+".json"), text, 0o600)
}

// recallLogin returns empty values if there is no note. With no name it answers if all notes of the store agree.
func recallLogin(store *state.Store, name string) (path, cloud string) {
	folder, err := loginFolder(store)
	if err != nil {
		return "", ""
	}

	files, _ := os.ReadDir(folder)
	var found loginNote
	for _, file := range files {
		if name != "" && file.Name() != name+".json" {
			continue
		}
		var note loginNote
		text, _ := config.ReadFile(filepath.Join(folder, file.Name()))
		if err := json.Unmarshal(text, &note); err != nil || note.Version != loginNoteVersion {
			continue
		}
		if found.Version != 0 && found != note {
			return "", ""
		}
		found = note
	}
	return found.CloudConfig, found.OSCloud
}

func forgetLogin(store *state.Store, name string) {
	if folder, err := loginFolder(store); err == nil {
		_ = os.Remove(filepath.Join(folder, name+".json")) // the next create replaces one that stays
		_ = os.Remove(folder)
	}
}

// clusterCredentialError is about the file of --cluster-cloud-config, and so names no setting of the operator's login.
type clusterCredentialError struct{ error }

func (e clusterCredentialError) Unwrap() error { return e.error }

// clusterCredential reads and proves the application credential that the operator has made for a cluster.
func (t *target) clusterCredential(
	ctx context.Context, path string, operator *openstack.Client,
) (*config.Global, error) {
	settings, err := config.Load(config.Source{Path: expandHome(path)})
	if err != nil {
		return nil, fmt.Errorf("--cluster-cloud-config: %w", err)
	}

	for _, warning := range settings.Warnings {
		t.notef("Warning: --cluster-cloud-config: %s", warning)
	}
	if method := settings.Global.Method(); method != config.MethodApplicationCredential {
		return nil, fault.Errorf("--cluster-cloud-config %s logs in by %s, which cleat gives to no cluster", path, method).
			WithFix("put an application credential there")
	}

	cloud, err := t.logIn(ctx, settings)
	if err != nil {
		return nil, fmt.Errorf("--cluster-cloud-config: %w", err)
	}
	defer cloud.Close()

	if cloud.ProjectID() != operator.ProjectID() {
		return nil, fault.Errorf("--cluster-cloud-config %s is for project %s, but the cluster is in %s",
			path, cloud.Login().ProjectName, operator.Login().ProjectName).WithFix("make the credential there")
	}
	settings.Global.UserID = cloud.Login().UserID
	return &settings.Global, nil
}
