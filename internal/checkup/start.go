package checkup

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"cleat/internal/config"
	"cleat/internal/inventory"
	"cleat/internal/openstack"
)

// Purpose is the comment in the User-Agent of the requests that a program's checks make.
const Purpose = "checks"

const (
	startLimit = time.Minute
	// failureLimit is how long a program that cannot log in may take to find out why.
	failureLimit = 3 * time.Second
)

// Start is what a program knows after its first login. The program has logged the settings' own warnings.
type Start struct {
	Config  *config.Config
	Options openstack.Options
	Log     *slog.Logger
}

// Controller logs what "cleat doctor" would find in the parts of the cloud that the controller uses.
// It takes its time, so call it in a goroutine. It ends when ctx does.
func (s Start) Controller(
	ctx context.Context, client *openstack.Client, network *inventory.Network, withServices bool,
) {
	settings := *s.Config
	settings.LoadBalancer.Enabled = settings.LoadBalancer.Enabled && withServices
	s.Config = &settings
	s.run(ctx, startLimit, client, nil, func(c *Cloud) []Check {
		c.subnets = Once(ctx, startLimit, func(ctx context.Context) ([]openstack.Subnet, error) {
			return network.Subnets(ctx) // the controller's work on Services needs the same list
		})
		services := []openstack.Service{openstack.Nova, openstack.Neutron, openstack.Octavia}
		if c.needs(openstack.Barbican) {
			services = append(services, openstack.Barbican)
		}
		return slices.Concat(c.catalogChecks(services), c.referenceChecks(), c.networkQuotaChecks())
	})
}

// Driver is Controller for the volume driver.
func (s Start) Driver(ctx context.Context, client *openstack.Client) {
	s.run(ctx, startLimit, client, nil, func(c *Cloud) []Check {
		return slices.Concat(c.catalogChecks([]openstack.Service{openstack.Nova, openstack.Cinder}), c.volumeQuotaChecks())
	})
}

// Failure logs why the first login failed with err. It makes no second one.
func (s Start) Failure(ctx context.Context, err error) {
	limited, cancel := context.WithTimeout(ctx, failureLimit+time.Second)
	defer cancel()
	s.run(limited, failureLimit, nil, err, func(c *Cloud) []Check { return c.catalogChecks(nil) })
}

// run makes the checks of access and those that more gives, and logs what they find. Either client or loginErr is set.
func (s Start) run(
	ctx context.Context, limit time.Duration, client *openstack.Client, loginErr error, more func(*Cloud) []Check,
) {
	if !s.Log.Enabled(ctx, slog.LevelWarn) {
		return
	}
	ctx = openstack.WithPurpose(ctx, Purpose)
	c := NewCloud(ctx, limit, &config.Examination{Config: s.Config}, s.Options)
	defer c.Close()
	c.inProgram, c.Client, c.loginErr = true, client, loginErr
	results := Run(ctx, limit, append(c.accessChecks(), more(c)...))
	if ctx.Err() != nil {
		return
	}

	Respell(s.Config, results)
	NewMask(s.Config.Secrets()...).Apply(results)
	found := 0
	for _, r := range results {
		for _, f := range r.Findings {
			found++
			s.log(ctx, r.ID, f)
		}
	}
	if loginErr == nil {
		s.Log.Info("Checked the settings and the cloud", "findings", found)
	}
}

func (s Start) log(ctx context.Context, id string, f Finding) {
	attributes := []any{"check", id, "found", f.Problem}
	if f.Setting != nil {
		attributes = append(attributes, "line", f.Setting.String())
	}
	attributes = append(attributes, "fix", f.Fix)
	if len(f.Choices) > 0 {
		attributes = append(attributes, "choices", strings.Join(f.Choices, ", "))
	}
	level := slog.LevelWarn
	if f.Status == Failed {
		level = slog.LevelError
	}
	s.Log.Log(ctx, level, "A check found a fault", attributes...)
}
