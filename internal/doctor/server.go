package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cleat/internal/checkup"
	"cleat/internal/fault"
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
	sourcesAndNova := []string{idDrive, idService, checkup.ServiceID(openstack.Nova)}
	return []checkup.Check{
		{ID: idDrive, Needs: settings, Run: func(ctx context.Context, r *checkup.Result) {
			s.drive = s.checkSource(ctx, r, metadata.SourceConfigDrive, "[Metadata] config-drive")
		}},
		{ID: idService, Needs: settings, Run: func(ctx context.Context, r *checkup.Result) {
			s.service = s.checkSource(ctx, r, metadata.SourceService, "[Metadata] service-url")
		}},
		{ID: "server.identity", Needs: settings, After: sourcesAndNova, Run: s.checkIdentity},
	}
}

// checkSource reads the server's identity from one source. It only warns of a failure, since one source is enough.
func (s *server) checkSource(ctx context.Context, r *checkup.Result, source, settingName string) metadata.Identity {
	settings := s.cloud.Config.Metadata
	isSource := func(name string) bool { return strings.TrimSpace(name) == source }
	if !slices.ContainsFunc(strings.Split(settings.SearchOrder, ","), isSource) {
		r.Skip("[Metadata] search-order leaves it out")
		return metadata.Identity{}
	}

	settings.SearchOrder = source
	identity, err := metadata.Read(ctx, settings)
	if err == nil {
		r.Passf("server %s in zone %q", checkup.Choice(identity.UUID, identity.Name), identity.AvailabilityZone)
		return identity
	}

	f := checkup.FromError(failureOfSource(err))
	if setting := checkup.SettingOf(s.cloud.Config, settingName); setting.File != "" {
		f.Setting = setting
	}
	f.Fix += "; or leave " + source + " out of [Metadata] search-order"
	r.Warn(f)
	return identity
}

// failureOfSource returns the error of the only source that metadata.Read has tried. Read joins one error for each
// source, and wraps each in the source's name, which the check's ID gives already.
func failureOfSource(err error) error {
	if named := fault.Split(errors.Unwrap(err)); len(named) == 1 {
		return cmp.Or(errors.Unwrap(named[0]), err)
	}
	return err
}

func (s *server) checkIdentity(ctx context.Context, r *checkup.Result) {
	id := cmp.Or(s.drive.UUID, s.service.UUID)
	searchOrder := checkup.SettingOf(s.cloud.Config, "[Metadata] search-order")
	switch {
	case id == "":
		r.Fail(checkup.Finding{
			Problem: "no source gave this server's identity, so the volume driver cannot register its Node",
			Setting: searchOrder,
			Fix: "make one of the two sources work: " +
				"create the server with a config drive, or open the way to the metadata service",
		})
	case s.service.UUID != "" && s.service.UUID != id:
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("the config drive says that this is server %s, and the metadata service says %s",
				id, s.service.UUID),
			Setting: searchOrder,
			Fix: "name only the source that is right; " +
				"a drive may be a copy of another server's, and behind a proxy the service describes the proxy",
		})
	case !s.cloud.Works(openstack.Nova):
		r.Passf("server %s; Nova could not be asked about it", id)
	default:
		s.checkInProject(ctx, r, id)
	}
}

func (s *server) checkInProject(ctx context.Context, r *checkup.Result, id string) {
	projectID := s.cloud.Client.ProjectID()
	found, err := s.cloud.Client.Server(ctx, id)
	hidden := openstack.Is(err, openstack.NotFound) || openstack.Is(err, openstack.Denied)
	ofOtherProject := err == nil && found.ProjectID != projectID // an administrator sees those too

	switch {
	case hidden || ofOtherProject:
		r.Fail(checkup.Finding{
			Problem: fmt.Sprintf("this is server %s, which is not in project %s", id, projectID),
			Fix:     "use a credential and [Global] region of the server's own project",
		})
	case err != nil:
		r.ReadFailed(err)
	default:
		r.Passf("Nova has server %s in the project", checkup.Choice(found.ID, found.Name))
	}
}
