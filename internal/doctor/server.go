package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/metadata"
	"cleat/internal/openstack"
)

const (
	idDrive   = "server.config-drive"
	idService = "server.metadata-service"
)

// server checks the machine that the doctor runs on.
type server struct {
	cloud          *checkup.Cloud
	drive, service metadata.Identity
}

func serverChecks(cloud *checkup.Cloud) []checkup.Check {
	s, settings := &server{cloud: cloud}, []string{checkup.IDSyntax}
	return []checkup.Check{
		{ID: idDrive, Needs: settings, Run: func(ctx context.Context, r *checkup.Result) {
			s.drive = s.ask(ctx, r, metadata.SourceConfigDrive, "config-drive")
		}},
		{ID: idService, Needs: settings, Run: func(ctx context.Context, r *checkup.Result) {
			s.service = s.ask(ctx, r, metadata.SourceService, "service-url")
		}},
		{ID: "server.identity", Needs: settings, After: []string{idDrive, idService, checkup.ServiceID(openstack.Nova)}, Run: s.checkIdentity},
	}
}

// ask only warns, since one source is enough.
func (s *server) ask(ctx context.Context, r *checkup.Result, source, key string) metadata.Identity {
	settings := s.cloud.Config.Metadata
	if !slices.ContainsFunc(strings.Split(settings.SearchOrder, ","), func(name string) bool { return strings.TrimSpace(name) == source }) {
		r.Skip("[Metadata] search-order leaves it out")
		return metadata.Identity{}
	}
	settings.SearchOrder = source
	identity, err := metadata.Read(ctx, settings)
	if err == nil {
		r.Passf("server %s in zone %q", checkup.Choice(identity.UUID, identity.Name), identity.AvailabilityZone)
		return identity
	}
	f := checkup.FromError(err)
	if _, reason, found := strings.Cut(f.Problem, source+": "); found {
		f.Problem = reason
	}
	if setting := checkup.SettingOf(s.cloud.Config, "[Metadata] "+key); setting.File != "" {
		f.Setting = setting
	}
	f.Fix += "; or leave " + source + " out of [Metadata] search-order"
	r.Warn(f)
	return identity
}

func (s *server) checkIdentity(ctx context.Context, r *checkup.Result) {
	identity := s.drive
	if identity.UUID == "" {
		identity = s.service
	}
	switch {
	case identity.UUID == "":
		r.Fail(checkup.Finding{
			Problem: "no source gave this server's identity, so the volume driver cannot register its Node",
			Setting: checkup.SettingOf(s.cloud.Config, "[Metadata] search-order"),
			Fix:     "make one of the two sources work: create the server with a config drive, or open the way to the metadata service",
		})
		return
	case s.service.UUID != "" && s.service.UUID != identity.UUID:
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("the config drive says that this is server %s, and the metadata service says %s", identity.UUID, s.service.UUID),
			Setting: checkup.SettingOf(s.cloud.Config, "[Metadata] search-order"),
			Fix:     "name only the source that is right; a drive may be a copy of another server's, and behind a proxy the service describes the proxy",
		})
		return
	case !s.cloud.Works(openstack.Nova):
		r.Passf("server %s; Nova could not be asked about it", identity.UUID)
		return
	}
	found, err := s.cloud.Client.Server(ctx, identity.UUID)
	switch {
	case openstack.Is(err, openstack.NotFound) || openstack.Is(err, openstack.Denied) || err == nil && found.ProjectID != s.cloud.Client.ProjectID():
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("this is server %s, which is not in project %s", identity.UUID, s.cloud.Client.ProjectID()),
			Fix:     "use a credential and [Global] region of the server's own project",
		})
	case !r.Unread(err):
		r.Passf("Nova has server %s in the project", checkup.Choice(found.ID, found.Name))
	}
}
