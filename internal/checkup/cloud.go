package checkup

import (
	"context"
	"slices"
	"sync"
	"time"

	"cleat/internal/config"
	"cleat/internal/openstack"
)

// IDSyntax is the check that passes when the settings outside [Global] are known.
const IDSyntax = "file.syntax"

// The IDs of the checks that others need.
const (
	idCredential   = "file.credential" //nolint:gosec // the name of a check
	idCertificates = "file.certificates"
	idReach        = "connection.reach"
	idTLS          = "connection.tls"
	idKeystone     = "connection.keystone"
	idUser         = "login.user"
	idProject      = "login.project"
	idRegion       = "catalog.region"
)

// ServiceID is the check that passes when a service can be used.
func ServiceID(service openstack.Service) string { return "catalog." + string(service) }

// Cloud holds what the checks of one cloud learn. Each field is written by one check, and read by those after it.
type Cloud struct {
	Config *config.Config
	// Region is the configured one, or the one that must have been meant.
	Region string
	// Client is nil until the catalog is checked, and stays so if no login works.
	Client *openstack.Client

	exam    *config.Examination
	options openstack.Options
	// inProgram is set at the start of the controller or the driver. These have made the login, with loginErr as outcome.
	inProgram bool
	loginErr  error

	probe      *openstack.Probe
	authAnswer openstack.AuthURLAnswer
	authErr    error
	user       *openstack.Unscoped
	versions   sync.Map // openstack.Service to openstack.Version, for those that work

	networks  func() ([]openstack.Network, error)
	subnets   func() ([]openstack.Subnet, error)
	routers   func() ([]openstack.Router, error)
	providers func() ([]openstack.Offer, error)
}

// NewCloud does not contact the cloud. The reads that checks share run under ctx, each for at most limit.
func NewCloud(ctx context.Context, limit time.Duration, exam *config.Examination, options openstack.Options) *Cloud {
	c := &Cloud{Config: exam.Config, Region: exam.Config.Global.Region, exam: exam, options: options}

	// These are closures, since Client is not set yet.
	c.networks = Once(ctx, limit, func(ctx context.Context) ([]openstack.Network, error) {
		return c.Client.Networks(ctx)
	})
	c.subnets = Once(ctx, limit, func(ctx context.Context) ([]openstack.Subnet, error) {
		return c.Client.Subnets(ctx)
	})
	c.routers = Once(ctx, limit, func(ctx context.Context) ([]openstack.Router, error) {
		return c.Client.Routers(ctx)
	})
	c.providers = Once(ctx, limit, func(ctx context.Context) ([]openstack.Offer, error) {
		return c.Client.LoadBalancerProviders(ctx)
	})
	return c
}

// Once makes a read that several checks share. It starts when the first of them asks.
func Once[T any](ctx context.Context, limit time.Duration, read func(context.Context) (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return read(ctx)
	})
}

// Close ends the connections that the checks opened.
func (c *Cloud) Close() {
	if c.probe != nil {
		c.probe.Close()
	}
	if c.Client != nil && !c.inProgram {
		c.Client.Close()
	}
}

// Works reports whether a service passed its check. It is for the checks that come after that one.
func (c *Cloud) Works(service openstack.Service) bool {
	_, works := c.versions.Load(service)
	return works
}

func (c *Cloud) version(service openstack.Service) openstack.Version {
	value, _ := c.versions.Load(service)
	version, _ := value.(openstack.Version)
	return version
}

// Checks returns every check of the settings and the cloud.
func (c *Cloud) Checks() []Check {
	return slices.Concat(c.fileChecks(), c.accessChecks(), c.catalogChecks(openstack.Services()),
		[]Check{c.featureCheck()}, c.referenceChecks(), c.networkQuotaChecks(), c.volumeQuotaChecks())
}

// accessChecks go from the files that [Global] names to a token for the project.
func (c *Cloud) accessChecks() []Check {
	return []Check{
		{ID: "file.permissions", Needs: []string{IDSyntax}, Run: c.checkPermissions},
		{ID: idCertificates, Needs: []string{idCredential}, Run: c.checkCertificates},
		{ID: idReach, Needs: []string{idCertificates}, Run: c.checkReach},
		{ID: idTLS, Needs: []string{idReach}, Run: c.checkTLS},
		{ID: idKeystone, Needs: []string{idTLS}, Run: c.checkKeystone},
		{ID: "connection.clock", Needs: []string{idTLS}, Run: c.checkClock},
		{ID: idUser, Needs: []string{idKeystone}, Run: c.checkUser},
		{ID: idProject, Needs: []string{idUser}, Run: c.checkProject},
		{ID: "login.roles", Needs: []string{idRegion}, Run: c.checkRoles},
		{ID: "login.expiry", Needs: []string{idRegion}, Run: c.checkExpiry},
	}
}
